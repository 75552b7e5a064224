"""Image files as arrays: upright, at full depth, and in the file's own units."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from mca_mpi.data.files import first_bytes, reading
from mca_mpi.data.images import netpbm, pillow, tiff, vanhateren
from mca_mpi.data.images.pages import Pages
from mca_mpi.errors import InputError
from mca_mpi.parallel import spans

SUFFIXES = frozenset(vanhateren.SUFFIXES + tiff.SUFFIXES + netpbm.SUFFIXES + pillow.SUFFIXES)
_RED, _BLUE = 0.2126, 0.0722  # Rec. 709 luma; green has the rest


def _opener(path: Path) -> AbstractContextManager[Pages]:
    """By content, since files are often misnamed. Only van Hateren's have no signature."""
    head = first_bytes(path)
    if path.suffix.lower() in vanhateren.SUFFIXES:
        return vanhateren.open_pages(path)
    if head.startswith(tiff.SIGNATURES):
        return tiff.open_pages(path)
    if head.startswith(netpbm.SIGNATURES):
        return netpbm.open_pages(path)
    return pillow.open_pages(path)


@contextmanager
def open_image(path: str | Path) -> Iterator[Pages]:
    """A file's pages, with their sizes checked and their pixels not yet decoded."""
    with reading(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # decoders warn of metadata that is not used here
        with _opener(Path(path)) as pages:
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


def read_channels(path: str | Path, page: int | None = None) -> np.ndarray:
    """(H, W, 1) grey or (H, W, 3) RGB values in the file's dtype. Alpha is left out.

    A file of several pages needs `page`, counted from 0.
    """
    with open_image(path) as pages:
        if page is None and len(pages.shapes) > 1:
            raise InputError(f"{path} holds {len(pages.shapes)} images, where one is needed")
        channels = pages.read(page or 0)
        return np.require(channels, channels.dtype.newbyteorder("="), ["C", "W"])


def peak_value(channels: np.ndarray) -> float | None:
    """White in the units of `read_channels`: 255 or 65535, say. None for a float image."""
    return float(np.iinfo(channels.dtype).max) if channels.dtype.kind in "iu" else None
