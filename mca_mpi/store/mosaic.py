"""Many fields as one picture."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mca_mpi.data.dataset import Layout
from mca_mpi.store.files import write_bytes

# Blue, white, red: ColorBrewer's RdBu, which colour-blind readers can tell apart.
_COLOURS = np.array([(5, 48, 97), (67, 147, 195), (255, 255, 255), (214, 96, 77), (103, 0, 31)])
_BACKGROUND = (200, 203, 208)
_TARGET_PIXELS = 1400
_PROFILE_SHAPE = (48, 192)
_GAP = 2
_NUMBER_PIXELS = 26


def _palette() -> bytes:
    """Colours 0 to 254 span -1 to 1, and 255 is the background."""
    stops = np.linspace(0, 254, len(_COLOURS))
    channels = [np.interp(np.arange(255), stops, channel) for channel in _COLOURS.T]
    return np.rint(np.vstack([np.transpose(channels), _BACKGROUND])).astype(np.uint8).tobytes()


def _profiles(vectors: np.ndarray) -> np.ndarray:
    """Vectors (n, D) in [-1, 1] as bar charts, since they have no picture of their own."""
    height, width = _PROFILE_SHAPE
    # Where features share a pixel, it shows their extremes, so that no single peak is lost.
    starts = np.arange(width) * vectors.shape[1] // width
    high = np.maximum.reduceat(vectors, starts, axis=1)[:, None, :]
    low = np.minimum.reduceat(vectors, starts, axis=1)[:, None, :]
    bottom = -1 if vectors.min(initial=0) < 0 else 0
    level = 1 - (np.arange(height)[:, None] + 0.5) / height * (1 - bottom)
    return 0.7 * (1.0 * ((level > 0) & (level <= high)) - ((level < 0) & (level >= low)))


def tiles_of(fields: np.ndarray, own_scale: bool = True) -> np.ndarray:
    """Signed pictures (n, height, width) or vectors (n, D) as pictures within [-1, 1]."""
    fields = np.nan_to_num(np.asarray(fields, np.float64), posinf=0, neginf=0)
    axes = tuple(range(1, fields.ndim)) if own_scale else None
    peak = np.abs(fields).max(axis=axes, keepdims=True, initial=0)
    fields = fields / np.where(peak > 0, peak, 1)
    return _profiles(fields) if fields.ndim == 2 else fields


def coloured(values: np.ndarray) -> Image.Image:
    """A picture within [-1, 1]. NaN is the background."""
    return _painted(_colour_numbers(values))


def _colour_numbers(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.rint(127 * (values + 1)), nan=255).astype(np.uint8)


def _painted(canvas: np.ndarray) -> Image.Image:
    image = Image.fromarray(canvas)
    image.putpalette(_palette())
    return image


def mosaic(
    fields: np.ndarray,
    columns: int | None = None,
    own_scale: bool = True,
    halves: bool = False,
    numbers: Sequence[int] | np.ndarray | None = None,
) -> Image.Image:
    """Signed pictures (n, height, width) or vectors (n, D) as one image.

    Red is positive and blue negative. Each field fills the colour range, unless `own_scale` is off.
    `halves` sets the left half of the columns apart from the right. `numbers` stand above the
    fields.
    """
    tiles = tiles_of(fields, own_scale)
    count, height, width = tiles.shape
    if columns is None:
        columns = max(1, min(count, math.ceil(math.sqrt(count * height / width))))
    n_rows = max(1, math.ceil(count / columns))
    zoom = min(round(_TARGET_PIXELS / max(columns * width, n_rows * height)), 128 // width)
    zoom = max(1, zoom if numbers is None else max(zoom, math.ceil(_NUMBER_PIXELS / width)))
    strip = 0 if numbers is None else min(26, max(13, width * zoom // 4))
    down, across = strip + height * zoom + _GAP, width * zoom + _GAP
    canvas = np.full((n_rows * down + _GAP, columns * across + _GAP), 255, np.uint8)
    full_rows, rest = divmod(count, columns)
    canvas[full_rows * down + _GAP * (full_rows > 0) :, rest * across + _GAP :] = 127  # no tile
    for index, tile in enumerate(tiles):
        top, left = index // columns * down, index % columns * across
        pixels = _colour_numbers(tile).repeat(zoom, axis=0).repeat(zoom, axis=1)
        canvas[top + strip + _GAP : top + down, left + _GAP : left + across] = pixels
    if halves:
        canvas = np.insert(canvas, [columns // 2 * across] * (across // 4), 255, axis=1)
    if numbers is None:
        return _painted(canvas)
    from PIL import ImageDraw, ImageFont

    image = _painted(canvas).convert("RGB")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(strip - 2)
    for index, number in enumerate(numbers):
        place = index % columns * across + _GAP + 1, index // columns * down + 1
        pen.text(place, str(number), "#1d2630", font)
    return image


def write_fields(
    path: str | Path,
    weights: np.ndarray,
    layout: Layout,
    order: Sequence[int] | np.ndarray | None = None,
) -> None:
    """Write fields as one PNG mosaic: red is positive, blue negative, and each has its own scale.

    Parameters
    ----------
    path : str or Path
        The file, which is replaced if it is there.
    weights : ndarray of shape (H, D)
        A field a row.
    layout : Layout
        How each is drawn.
    order : sequence of int, optional
        The fields to draw, row by row; by default all.
    """
    chosen = weights if order is None else weights[np.asarray(order, np.intp)]
    content = io.BytesIO()
    mosaic(layout.recombine(chosen)).save(content, "PNG")
    write_bytes(Path(path), content.getbuffer())
