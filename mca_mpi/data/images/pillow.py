"""PNG, JPEG, BMP, GIF, WebP and JPEG 2000, through Pillow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.files import first_bytes, quiet_logger
from mca_mpi.data.images.pages import Pages, upright, upright_shape, without_alpha
from mca_mpi.data.limits import MAX_PIXELS, check_image_size
from mca_mpi.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".jp2", ".pbm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")
_ORIENTATION = 0x0112


def _orientation(image: Any) -> object:
    from PIL import Image

    try:
        # Not the PNG class's own method, which decodes every pixel to look for a late tag.
        return Image.Image.getexif(image).get(_ORIENTATION)
    except Exception:  # broken metadata says nothing against the pixels
        return None


def _pixels(image: Any, path: Path) -> np.ndarray:
    if image.mode in ("LA", "RGB", "RGBA"):
        # Pillow keeps only the upper 8 bits of these.
        head = first_bytes(path)
        if image.format == "JPEG2000" or (image.format == "PNG" and head[24] == 16):
            import imagecodecs

            if image.format == "JPEG2000":
                return imagecodecs.jpeg2k_decode(path.read_bytes())
            with quiet_logger("imagecodecs"):
                return imagecodecs.png_decode(path.read_bytes())
    if image.mode in ("L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I"):
        return np.asarray(image)
    return np.asarray(image.convert("L" if image.mode == "1" else "RGB"))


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
        # A camera's JPEG may carry previews as further frames.
        n_frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)

        def read(page: int) -> np.ndarray:
            if image.format == "PNG" and page == 0:
                with Image.open(path) as again:
                    again.verify()  # decoding alone does not compare the pixels' checksums
            if page != image.tell():
                image.seek(page)
            return upright(without_alpha(_pixels(image, path)), orientation)

        yield Pages([upright_shape(image.height, image.width, orientation)] * n_frames, read)
