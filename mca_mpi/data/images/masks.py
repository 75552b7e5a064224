"""Which pixels a mask marks, however a drawing program saved it."""

from pathlib import Path

import numpy as np

from mca_mpi.data.files import first_bytes
from mca_mpi.data.images.pixels import open_image
from mca_mpi.data.images.stack import read_stack
from mca_mpi.errors import InputError


def _alpha(path: Path) -> np.ndarray | None:
    """Of a single picture, if it is not the same everywhere."""
    if path.suffix.lower() == ".npy":
        return None
    with open_image(path) as pages:
        if len(pages.bands) != 1 or pages.bands[0] not in ("LA", "RGBA") or pages.channel_warning:
            return None
        alpha = pages.stored(0)[..., -1]
    return alpha if alpha.min() < alpha.max() else None


def _marked(levels: np.ndarray, is_jpeg: bool) -> np.ndarray:
    """Not zero. But lossy compression rings around each mark, with many low values."""
    top, distinct = levels.max(), np.unique(levels)
    low, high = (distinct > 0) & (distinct < top / 4), distinct > top * 0.75
    between = np.count_nonzero((levels >= top / 4) & (levels <= top * 0.75))
    rings = low.sum() > 3 and high.sum() > 1 and between < np.count_nonzero(levels) / 10
    return levels > top / 2 if rings or (is_jpeg and top > 32) else levels != 0


def read_mask(path: Path, invert: bool) -> tuple[np.ndarray, str]:
    """bool (n, height, width), and in a few words which pixels those are."""
    frames = read_stack(path).frames()
    if (alpha := _alpha(path)) is None:
        levels = np.nan_to_num(np.abs(frames.astype(float)), nan=1).max(axis=3)
        marked = _marked(levels, first_bytes(path).startswith(b"\xff\xd8"))
        return (~marked, "black") if invert else (marked, "not black")
    # Strokes on an empty layer, or parts erased from a picture: either way, the smaller part.
    opaque = (alpha > (float(alpha.min()) + float(alpha.max())) / 2)[None]
    if 0.4 < opaque.mean() < 0.6:
        raise InputError(
            f"--mask {path} is half transparent, so either half could be meant: "
            "save it without transparency, white where pixels are missing"
        )
    return (opaque, "opaque") if (opaque.mean() < 0.5) != invert else (~opaque, "transparent")
