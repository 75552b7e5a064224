"""Image files as arrays: upright, at full depth, and in the file's own units."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mca_mpi.data.files import first_bytes, reading
from mca_mpi.data.images import netpbm, pillow, tiff
from mca_mpi.data.images.pages import Pages
from mca_mpi.errors import InputError
from mca_mpi.parallel import spans

_VAN_HATEREN = (".iml", ".imc")
SUFFIXES = frozenset([*_VAN_HATEREN, *tiff.SUFFIXES, *netpbm.SUFFIXES, *pillow.SUFFIXES])
_RED, _BLUE = 0.2126, 0.0722  # Rec. 709 luma; green has the rest


@contextmanager
def _open_van_hateren(path: Path) -> Iterator[Pages]:
    """Big-endian 16-bit pixels with no header."""
    height, width = shape = 1024, 1536
    size, expected = path.stat().st_size, 2 * height * width
    if size != expected:
        raise InputError(
            f"{path} has {size:,} bytes, but a van Hateren image has {expected:,} "
            f"({height} × {width} pixels of 16 bits)"
        )
    yield Pages([shape], ["L"], lambda _: np.fromfile(path, ">u2").reshape(shape), filler=2)


@contextmanager
def open_image(path: str | Path) -> Iterator[Pages]:
    """A file's pages, with their sizes checked and their pixels not yet decoded."""
    # By content, since files are often misnamed. Only van Hateren's have no signature.
    head = first_bytes(path := Path(path))
    if path.suffix.lower() in _VAN_HATEREN:
        opener = _open_van_hateren
    elif head.startswith(tiff.SIGNATURES):
        opener = tiff.open_pages
    elif head.startswith(netpbm.SIGNATURES):
        opener = netpbm.open_pages
    else:
        opener = pillow.open_pages
    # Decoders warn of metadata that is not used here.
    with reading(path), warnings.catch_warnings(action="ignore"), opener(path) as pages:
        yield pages


def to_grey(channels: np.ndarray, name: object) -> np.ndarray:
    """(H, W, 1 or 3) as finite float32 (H, W). Three equal channels give that very value."""
    grey: np.ndarray = np.empty(channels.shape[:2], np.float32)
    for part in spans(*grey.shape):
        block, out = channels[part], grey[part]
        with np.errstate(over="ignore", invalid="ignore"):
            if block.shape[2] == 1:
                out[:] = block[..., 0]
            else:
                red, green, blue = (block[..., c].astype(np.float64) for c in range(3))
                out[:] = green + _RED * (red - green) + _BLUE * (blue - green)
        if not np.isfinite(out).all():
            row, column = np.argwhere(~np.isfinite(out))[0] + (part.start + 1, 1)
            raise InputError(
                f"{name}: the pixel at row {row}, column {column} (counting from 1) is NaN, "
                "infinite or too large for float32"
            )
    return grey


def peak_value(channels: np.ndarray) -> float | None:
    """White in the units of a file: 255 or 65535, say. None for a float image."""
    return float(np.iinfo(channels.dtype).max) if channels.dtype.kind in "iu" else None
