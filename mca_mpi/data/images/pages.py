"""What an image format provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class Pages:
    """The images in one open file."""

    shapes: Sequence[tuple[int, int]]
    """Each page's height and width, upright."""
    bands: Sequence[str]
    """A letter for each stored channel of each page, as in "RGBA"."""
    stored: Callable[[int], np.ndarray]
    """A page with all those channels, upright."""
    converted: Callable[[int], np.ndarray] | None = None
    """A page as grey or RGB, where that takes more than leaving out alpha."""
    filler: int = 0
    """The columns on each side that are no part of the scene."""
    channel_warning: str = ""
    """Why its channels may be no colours. It completes a sentence that starts with the name."""
    note: str = ""
    """Likewise, what else the user should know of how it is read."""

    def read(self, page: int) -> np.ndarray:
        """A page as (height, width, 1 or 3), upright."""
        pixels = np.atleast_3d((self.converted or self.stored)(page))
        return pixels[..., : 3 if pixels.shape[2] >= 3 else 1]

    def as_frames(self) -> "Pages":
        """With each stored channel as a page of its own."""
        frames = [(at, k) for at, bands in enumerate(self.bands) for k in range(len(bands))]
        stored = lru_cache(1)(self.stored)

        def frame(index: int) -> np.ndarray:
            page, channel = frames[index]
            return np.atleast_3d(stored(page))[..., channel]

        shapes = [self.shapes[page] for page, _ in frames]
        return Pages(shapes, ["L"] * len(frames), frame, filler=self.filler, note=self.note)


LUT_NOTE = "has a display LUT, which is ignored: the stored values are read"


def is_display_lut(palette: np.ndarray) -> bool:
    """Whether 8-bit colours (n, 3) are a smooth ramp, such as Fire or viridis.

    The palette of a colour picture jumps from entry to entry, even when it is sorted.
    """
    colours = palette.astype(int)
    if len(np.unique(colours, axis=0)) < 128 or not np.ptp(colours, axis=1).any():
        return False
    # That of a tinted photograph does not: it is a straight line, like the LUT Green, but uneven.
    centred = colours - colours.mean(axis=0)
    if np.linalg.svd(centred, compute_uv=False)[1] < np.sqrt(len(colours)):
        return bool(np.abs(colours - np.linspace(0, colours[-1], len(colours))).max() < 1.5)
    steps, bends = (np.abs(np.diff(colours, order, axis=0)).max(axis=1) for order in (1, 2))
    return bool((steps <= 16).mean() > 0.98 and (bends <= 2).mean() > 0.8)


def upright_shape(height: int, width: int, orientation: object) -> tuple[int, int]:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Undo an EXIF orientation. Anything but 2 to 8 changes nothing."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
