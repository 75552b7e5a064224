"""What the figures of causes and of data points share."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mca_mpi.data.names import spelling
from mca_mpi.report.pca_plots import COLOURS, shortened

NewFigure = Callable[[float, float], Figure]
MOST_PANELS = 36
_MOST_BARS, _MOST_TICKS = 200, 30
# The colours in which that field always draws them.
_SUBSTITUTIONS = {"C>A": "#03BCEE", "C>G": "#010101", "C>T": "#E32926"}
_SUBSTITUTIONS |= {"T>A": "#CAC9C9", "T>C": "#A1CE63", "T>G": "#EBC6C4"}


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def panels(
    count: int, columns: int, size: tuple[float, float], new: NewFigure
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = new(size[0] * columns + 0.3, size[1] * rows + 0.3)
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def fix_margins(figure: Figure, grid: Sequence[Axes]) -> None:
    """For panels with only short ticks and a title. Laying them out takes longer than drawing."""
    places, (width, height) = grid[0].get_gridspec(), figure.get_size_inches()
    assert places
    across, down = (width - 0.3) / places.ncols, (height - 0.3) / places.nrows
    figure.set_layout_engine(None)
    edges = 0.9 / width, 0.55 / height, 1 - 0.1 / width, 1 - 0.25 / height
    figure.subplots_adjust(*edges, 0.6 / (across - 0.6), 0.5 / (down - 0.5))


def as_numbers(names: Sequence[str] | None) -> np.ndarray | None:
    """Names that are all numbers, such as wavelengths or times."""
    with suppress(ValueError):
        if names is not None and len(names) and np.isfinite(found := np.array(names, float)).all():
            return found
    return None


def substitutions(names: Sequence[str] | None) -> list[tuple[str, str]]:
    """Each feature's kind of substitution and its context; or nothing, for other features."""
    found = [re.fullmatch(r"\w+\[([CT]>[ACGT])\]\w+", spelling(name)) for name in names or ()]
    return [(it[1], it[0]) for it in found if it and it[1] in _SUBSTITUTIONS] if all(found) else []


def is_series(names: Sequence[str] | None) -> bool:
    """Whether features are best seen all together in their order, and not by their top names."""
    return not names or bool(substitutions(names)) or as_numbers(names) is not None


def draw_profile(
    axes: Axes, values: np.ndarray, names: Sequence[str] | None, beside: np.ndarray | None = None
) -> None:
    """One value for each feature, and perhaps others to compare with as a line or as dots."""
    kinds, places = substitutions(names), np.arange(len(values))
    colours: str | list[str] = COLOURS[0]
    if len(kinds) == len(values):
        places[sorted(range(len(kinds)), key=kinds.__getitem__)] = np.arange(len(kinds))
        colours, types = [_SUBSTITUTIONS[kind] for kind, _ in kinds], np.array(kinds)[:, 0]
        axes.set_xticks([places[types == it].mean() for it in np.unique(types)], np.unique(types))
    elif (numbers := as_numbers(names)) is not None:
        places = numbers
    elif names and len(names) <= _MOST_TICKS:
        axes.set_xticks(places, list(map(shortened, names)), rotation=90, parse_math=False)
    else:
        axes.locator_params(axis="x", integer=True)
    if names and len(values) <= _MOST_BARS and as_numbers(names) is None:
        axes.vlines(places, 0, values, colours, lw=min(6, 200 / len(values)))
        style = "."
    else:
        order, style = np.argsort(places, stable=True), "--"
        places, values, beside = (
            places[order],
            values[order],
            beside if beside is None else beside[order],
        )
        axes.plot(places, values, color=COLOURS[0], lw=0.9, marker="." * (len(values) < 30))
    if beside is not None:
        axes.plot(places, beside, style, color=COLOURS[4], ms=2.5, lw=0.9)
    axes.margins(x=0.01)
    axes.tick_params(labelsize=8)
