"""PNG, JPEG, BMP, GIF, WebP and JPEG 2000, through Pillow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mca_mpi.data.files import first_bytes, quiet_logger
from mca_mpi.data.images.pages import LUT_NOTE, Pages, is_display_lut, upright, upright_shape
from mca_mpi.data.limits import MAX_PIXELS, check_image_size
from mca_mpi.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = {".png", ".bmp", ".gif", ".webp", ".pbm"}
SUFFIXES |= {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k"}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")
_ORIENTATION = 0x0112


def _orientation(image: Image.Image) -> object:
    from PIL import Image

    try:
        # Not the PNG class's own method, which decodes every pixel to look for a late tag.
        return Image.Image.getexif(image).get(_ORIENTATION)
    except Exception:  # broken metadata says nothing against the pixels
        return None


def _display_lut(image: Image.Image) -> np.ndarray | None:
    if image.mode != "P" or image.palette is None:
        return None
    from PIL import Image

    swatch = Image.new("P", (1, 1))  # `image.getpalette` would decode every pixel
    swatch.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
    palette = np.reshape(swatch.getpalette() or [], (-1, 3))
    return palette if is_display_lut(palette) else None


def _levels(image: Image.Image, lut: np.ndarray, path: Path) -> np.ndarray:
    """The values under a display LUT. Pillow hands a GIF's later frames over in colour."""
    if image.mode == "P":
        return np.asarray(image)
    keys, known = (np.asarray(it) @ (1 << 16, 1 << 8, 1) for it in (image.convert("RGB"), lut))
    colours, first = np.unique(known, return_index=True)
    if not np.isin(keys, colours).all():
        raise InputError(f"{path} changes its colour table between frames: save it as TIFF")
    return first[np.searchsorted(colours, keys)].astype(np.uint8)


def _pixels(image: Image.Image, path: Path) -> np.ndarray:
    # Pillow keeps only the upper 8 bits of deep colour, and stretches grey JPEG 2000 to 8 or 16.
    is_jpeg2000 = image.format == "JPEG2000" and image.mode not in ("P", "PA", "CMYK")
    is_colour_png = image.format == "PNG" and image.mode in ("LA", "RGB", "RGBA")
    if is_jpeg2000 or (is_colour_png and first_bytes(path)[24] == 16):
        from imagecodecs import jpeg2k_decode, png_decode

        with quiet_logger("imagecodecs"):
            return (jpeg2k_decode if is_jpeg2000 else png_decode)(path.read_bytes())
    if image.mode in ("L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("L" if image.mode == "1" else "RGB"))


def _bands(image: Image.Image, path: Path) -> str:
    """Those of `_pixels`."""
    if image.format == "PNG" and first_bytes(path)[25] == 4:  # at 16 bits Pillow calls it RGBA
        return "LA"
    if image.mode in ("LA", "RGBA"):
        return image.mode
    return "L" if image.mode in ("1", "L", "F") or image.mode.startswith("I") else "RGB"


@contextmanager
def open_pages(path: Path) -> Iterator[Pages]:
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise InputError(f"{path} claims more pixels than the limit of {MAX_PIXELS:,}") from None
    except UnidentifiedImageError:
        raise InputError(
            f"cannot read {path}: it is damaged, or is not a PNG, JPEG, TIFF, PGM, PPM, BMP, GIF, "
            "WebP or JPEG 2000 image"
        ) from None
    with image:
        check_image_size(path, image.height, image.width)
        orientation = _orientation(image)
        n_frames, lut = getattr(image, "n_frames", 1), _display_lut(image)
        note = "" if lut is None else LUT_NOTE
        if image.format == "MPO":  # a camera's JPEG may carry previews and depth maps
            kinds = [entry["Attribute"]["MPType"] for entry in image.mpinfo[0xB002]]  # type: ignore
            if views := sum(kind.startswith("Multi-Frame") for kind in kinds[1:]):
                note = f"holds {views + 1} views, of which only the first is read"
            n_frames = 1

        def stored(page: int) -> np.ndarray:
            if image.format == "PNG" and page == 0:
                with Image.open(path) as again:
                    again.verify()  # decoding alone does not compare the pixels' checksums
            if page != image.tell():
                image.seek(page)
            pixels = _pixels(image, path) if lut is None else _levels(image, lut, path)
            return upright(pixels, orientation)

        shape = upright_shape(image.height, image.width, orientation)
        bands = _bands(image, path) if lut is None else "L"
        yield Pages([shape] * n_frames, [bands] * n_frames, stored, note=note)
