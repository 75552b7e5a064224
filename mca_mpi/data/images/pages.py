"""What an image format provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Pages:
    """The images in one open file."""

    shapes: Sequence[tuple[int, int]]
    """Each page's height and width, upright."""
    read: Callable[[int], np.ndarray]
    """A page as (height, width, 1 or 3), upright."""
    filler: int = 0
    """The columns on each side that are no part of the scene."""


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


def without_alpha(pixels: np.ndarray) -> np.ndarray:
    """Grey or RGB pixels, with or without alpha, as (height, width, 1 or 3)."""
    pixels = np.atleast_3d(pixels)
    return pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
