"""Writing an image at the depth of the one that it was made from."""

from pathlib import Path

import numpy as np

from mca_mpi.errors import InputError
from mca_mpi.store.files import replacing

_TIFF = (".tif", ".tiff")


def _fits_png(like: np.ndarray) -> bool:
    return like.dtype in (np.uint8, np.uint16)


def default_suffix(source: Path, like: np.ndarray) -> str:
    if source.suffix.lower() in (".npy", *_TIFF):
        return source.suffix.lower()
    return ".png" if _fits_png(like) else ".tif"


def check_format(path: Path, like: np.ndarray) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".png", ".npy", *_TIFF):
        raise InputError(f"--out {path} must end in .png, .tif or .npy")
    if suffix == ".png" and not _fits_png(like):
        raise InputError(f"--out {path}: a PNG cannot hold {like.dtype} values; use .tif or .npy")


def write_image(path: Path, values: np.ndarray, dtype: np.dtype) -> None:
    """Write (height, width, 1 or 3) values: unrounded to an .npy, otherwise as `dtype`."""
    suffix = path.suffix.lower()
    values = values[..., 0] if values.shape[2] == 1 else values
    if suffix != ".npy" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = np.clip(np.rint(values.astype(float)), limits.min, limits.max).astype(dtype)
    with replacing(path) as partial, partial.open("wb") as stream:
        if suffix == ".npy":
            np.save(stream, values)
        elif suffix == ".png":
            import imagecodecs  # Pillow cannot write 16-bit colour

            stream.write(imagecodecs.png_encode(np.ascontiguousarray(values)))
        else:
            import tifffile

            tifffile.imwrite(
                stream, values, photometric="rgb" if values.ndim == 3 else "minisblack"
            )
