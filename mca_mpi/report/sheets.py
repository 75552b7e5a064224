"""Units as a Matplotlib figure, for programs and notebooks."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mca_mpi.analysis.features import strongest
from mca_mpi.errors import InputError
from mca_mpi.report.causes import figures
from mca_mpi.report.causes.drawing import draw_profile, is_series
from mca_mpi.report.pca_plots import draw_bars
from mca_mpi.report.points.figures import amplitudes, traces_or_maps
from mca_mpi.report.points.groups import Cloud
from mca_mpi.store.model import Model
from mca_mpi.store.mosaic import coloured, tiles_of
from mca_mpi.store.points import Points

_INCHES = 9.0
_LABEL_INCHES, _LETTER_INCHES = 0.15, 0.07
_TOP = 10


class Sheet(Figure):
    def _ipython_display_(self) -> None:
        """As the value of a notebook's cell it is shown once, and not again by pyplot."""
        from IPython.display import display_png
        from matplotlib import pyplot

        self.savefig(png := io.BytesIO(), format="png")
        pyplot.close(self)
        display_png(png.getvalue(), raw=True)


def _new(width: float, height: float, **how: Any) -> Figure:
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), FigureClass=Sheet, **how)


def plot_tiles(fields: np.ndarray, labels: Sequence[str], columns: int | None, ax: Any) -> Figure:
    """Pictures or vectors under their labels, as one image, which is quick for thousands."""
    tiles = tiles_of(fields)
    tiles = tiles.repeat(zoom := math.ceil(24 / tiles.shape[2]), axis=1).repeat(zoom, axis=2)
    count, height, width = tiles.shape
    square = math.ceil(math.sqrt(1.6 * count * height / width))
    columns = min(count, columns or (count if count <= 8 and width <= height else square))
    rows, gap = math.ceil(count / columns), math.ceil(width / 16)
    across, letters = width + gap, _LETTER_INCHES * (max(map(len, labels)) + 0.5)
    inches = max(min(_INCHES / columns, 1.1 * math.sqrt(width / height)), letters)
    if ax is not None:
        wide, high = np.divide(ax.get_window_extent().size, ax.figure.dpi)
        inches = min(wide / columns, high / rows * across / (height + 0.2 * width))
    shrink = min(1, inches / letters)
    strip = math.ceil(shrink * _LABEL_INCHES * across / inches)
    down = height + strip
    canvas = np.full((rows * down + gap, columns * across + gap), np.nan)
    if ax is None:
        ax = _new(*np.multiply(canvas.shape[::-1], inches / across)).add_axes((0, 0, 1, 1))
    for index, (tile, label) in enumerate(zip(tiles, labels, strict=True)):
        top, left = index // columns * down + strip, index % columns * across + gap
        canvas[top : top + height, left : left + width] = tile
        ax.text(left, top - 0.2 * strip, label, size=7.5 * shrink, color="#1d2630", in_layout=False)
    extent = (0, canvas.shape[1], canvas.shape[0], 0)
    ax.imshow(coloured(canvas).convert("RGB"), extent=extent, interpolation="antialiased")
    ax.set_axis_off()
    return ax.figure


def _laid_out(width: float, height: float) -> Figure:
    return _new(width, height, layout="constrained")


def _check_one_unit(ax: Any, count: int) -> None:
    if ax is not None and count > 1:
        raise InputError("with named features, ax takes one unit: pass units=[number]")


def plot_causes(model: Model, units: np.ndarray, columns: int | None, ax: Any) -> Figure:
    """A chart of each unit that is no picture."""
    _check_one_unit(ax, len(units))
    if ax is None:
        return figures.fields(model, units.tolist(), columns, _laid_out)
    if is_series(names := model.description.feature_names):
        draw_profile(ax, model.params.weights[units[0]], names)
    else:
        figures.draw_top_features([ax], model, units.tolist())
    return ax.figure


def plot_points(model: Model, points: Points, labels: np.ndarray | None) -> Figure:
    cloud = Cloud(model, points, figures.titles(model), labels)
    figure = traces_or_maps(cloud, _laid_out) if labels is None else None
    if (figure := figure or amplitudes(cloud, _laid_out)) is None:
        raise InputError("no unit is in use, so there are no amplitudes to draw")
    return figure


def plot_names(
    strengths: np.ndarray,
    titles: Sequence[str],
    names: Sequence[str],
    measure: str,
    columns: int | None,
    ax: Any,
) -> Figure:
    """A chart of each unit's top names."""
    _check_one_unit(ax, len(strengths))
    columns = min(len(strengths), columns or 4)
    rows = math.ceil(len(strengths) / columns)
    figure = ax.figure if ax else _laid_out(2.8 * columns, 2.3 * rows)
    for index, (unit, title) in enumerate(zip(strengths, titles, strict=True)):
        axes = ax or figure.add_subplot(rows, columns, index + 1)
        shown = strongest(unit, _TOP)
        draw_bars(axes, unit[shown], [names[at] for at in shown])
        axes.set_title(title, size=9.5)
        axes.set_xlabel(measure, size=8)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
