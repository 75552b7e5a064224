"""TIFF of any depth and any number of pages, through tifffile."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.files import quiet_logger
from mca_mpi.data.images.pages import Pages, upright, upright_shape
from mca_mpi.data.limits import check_image_size
from mca_mpi.errors import InputError

SUFFIXES = (".tif", ".tiff", ".btf")
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_JPEG = (6, 7)
_ORIENTATION, _PHOTOMETRIC = 274, 262


def _colours(pixels: np.ndarray, page: Any, path: Path) -> np.ndarray:
    """Samples (H, W, S) as grey or RGB."""
    kind = page.photometric if _PHOTOMETRIC in page.tags else _BLACK_IS_ZERO
    if kind == _PALETTE:
        palette = page.colormap.T
        if not (palette % 257).any() or not (palette % 256).any():  # 8-bit colours, stretched
            palette = (palette >> 8).astype(np.uint8)
        return palette[pixels[..., 0].astype(np.uint16)]
    white = 2**page.bitspersample - 1 if pixels.dtype.kind == "u" else 1
    if pixels.dtype == bool:
        pixels, white = pixels * np.uint8(255), 255
    if kind == _BLACK_IS_ZERO:
        if pixels.shape[2] > 1 and not {1, 2} & set(page.extrasamples[:1]):  # 1 and 2 are alpha
            raise InputError(
                f"{path} has {pixels.shape[2]} channels that are not colours: save them as pages"
            )
        return pixels[..., :1]
    if kind == _WHITE_IS_ZERO:
        return white - pixels[..., :1]
    if kind == _RGB or (kind == _YCBCR and page.compression in _JPEG):
        return pixels[..., :3]
    if kind == _CMYK:
        light = (white - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(white))
        return (light if pixels.dtype.kind == "f" else np.rint(light)).astype(pixels.dtype)
    if kind == _YCBCR and page.bitspersample == 8:
        from PIL import Image

        picture = Image.frombytes("YCbCr", pixels.shape[1::-1], pixels[..., :3].tobytes())
        return np.asarray(picture.convert("RGB"))
    raise InputError(
        f"{path} is in the colour space {getattr(kind, 'name', kind)}: save it as grey or RGB"
    )


def _check(page: Any, path: Path, file_size: int) -> None:
    check_image_size(path, page.imagelength * page.imagedepth, page.imagewidth)
    if page.imagedepth > 1 or page.dtype is None or page.dtype.kind not in "buif":
        raise InputError(f"{path} holds a volume or complex numbers: save plain pages")
    if page.samplesperpixel < {_RGB: 3, _YCBCR: 3, _CMYK: 4}.get(page.photometric, 1):
        raise ValueError("it has too few channels for its colour space")
    pieces = zip(page.dataoffsets, page.databytecounts, strict=True)
    if max(start + count for start, count in pieces) > file_size:
        raise ValueError("its pixels reach beyond the end of the file")


@contextmanager
def open_pages(path: Path) -> Iterator[Pages]:
    import tifffile

    with quiet_logger("tifffile") as log, tifffile.TiffFile(path) as file:
        pages: list[Any] = [page.aspage() for page in file.pages]
        # Thumbnails, pyramid levels and masks are not images of their own.
        pages = [page for page in pages if not page.is_reduced and not page.is_mask] or pages
        # tifffile only logs a broken chain of pages, and would return the first few.
        for message in (record.getMessage() for record in log):
            if "TiffPages" in message:
                raise ValueError(message.rpartition("> ")[2])
        promised = (file.imagej_metadata or {}).get("images", 1)
        if len(pages) < promised and pages and pages[0].samplesperpixel == 1:
            raise InputError(
                f"{path} lists {len(pages)} of its {promised} ImageJ images: it is truncated, or "
                "is a stack above 4 GB, which must be saved as BigTIFF"
            )
        if not pages:
            raise ValueError("it holds no image")
        for page in pages:
            _check(page, path, file.filehandle.size)

        def read(index: int) -> np.ndarray:
            page = pages[index]
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, samples)
            pixels = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
            return upright(_colours(pixels, page, path), page.tags.valueof(_ORIENTATION))

        shapes = [
            upright_shape(page.imagelength, page.imagewidth, page.tags.valueof(_ORIENTATION))
            for page in pages
        ]
        yield Pages(shapes, read)
