"""Figures of sparse PCA."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from mca_mpi.data.dataset import Description, Layout
from mca_mpi.pca.tables import strongest
from mca_mpi.report.rendering import house_style
from mca_mpi.store.files import write_bytes

MAX_PICTURES, MAX_BAR_CHARTS = 64, 12
_MAX_BARS, _MAX_NAME = 15, 28
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#555555")


@dataclass(frozen=True)
class Curves:
    """One panel: named curves over the same positive whole numbers."""

    title: str
    x_label: str
    y_label: str
    x: Sequence[int]
    lines: Mapping[str, Sequence[float]]


@contextmanager
def _figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """A figure that is written as a PNG when the block ends."""
    content = io.BytesIO()
    with house_style():
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(content, format="png", dpi=130)
    write_bytes(path, content.getbuffer())


def draw_curves(axes: Axes, panel: Curves) -> None:
    styles = zip(panel.lines.items(), cycle(COLOURS), cycle("os^vDx"))
    for (name, values), colour, marker in styles:
        axes.plot(panel.x, values, color=colour, marker=marker, ms=4, mfc="none", label=name)
    if max(panel.x) >= 30 * min(panel.x) and np.median(panel.x) < max(panel.x) / 4:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    if len(panel.lines) > 1:
        axes.legend()


def write_curves(path: Path, panels: Sequence[Curves]) -> None:
    with _figure(path, 4.8 * len(panels), 3.8) as figure:
        for index, panel in enumerate(panels):
            draw_curves(figure.add_subplot(1, len(panels), index + 1), panel)


def draw_picture(axes: Axes, picture: np.ndarray) -> None:
    peak = np.abs(picture).max() or 1.0
    axes.imshow(picture, cmap="RdBu_r", vmin=-peak, vmax=peak, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#BBBBBB")


def shortened(name: str) -> str:
    text = " ".join(name.split())
    return text if len(text) <= _MAX_NAME else text[: _MAX_NAME - 1] + "…"


def draw_bars(axes: Axes, values: np.ndarray, names: Sequence[str]) -> None:
    labels = list(map(shortened, names))
    colours = [COLOURS[1] if value > 0 else COLOURS[0] for value in values]
    axes.barh(range(len(values)), values, color=colours)
    axes.set_yticks(range(len(values)), labels, parse_math=False)
    axes.invert_yaxis()


def _bars(axes: Axes, loading: np.ndarray, names: Sequence[str] | None) -> None:
    used = np.count_nonzero(loading)
    shown = strongest(loading, _MAX_BARS)
    draw_bars(axes, loading[shown], [names[i] if names else f"column {i + 1}" for i in shown])
    note = f" (the largest {len(shown)} of {used:,})" if used > len(shown) else ""
    axes.set_xlabel(f"loading{note}")


def write_loadings(
    path: Path, loadings: np.ndarray, shares: np.ndarray, description: Description
) -> None:
    """The first components as pictures where rows are pictures, and otherwise as bar charts."""
    layout = description.layout
    count = min(len(loadings), MAX_PICTURES if layout.shape else MAX_BAR_CHARTS)
    columns = min(count, 8 if layout.shape else 3)
    rows = math.ceil(count / columns)
    width, height = (1.9, 2.1) if layout.shape else (4.2, 3.2)
    with _figure(path, width * columns, height * rows) as figure:
        for index in range(count):
            axes = figure.add_subplot(rows, columns, index + 1)
            axes.set_title(f"PC{index + 1}: {shares[index]:.1%} of variance")
            if layout.shape:
                draw_picture(axes, layout.recombine(loadings[index : index + 1])[0])
            else:
                _bars(axes, loadings[index], description.feature_names)


def write_parts(path: Path, groups: Mapping[str, np.ndarray], layout: Layout) -> None:
    """One row of pictures for each named set of loadings."""
    columns = max(map(len, groups.values()))
    with _figure(path, 1.5 * columns, 1.75 * len(groups)) as figure:
        strips = figure.subfigures(len(groups), squeeze=False)[:, 0]
        for strip, (name, loadings) in zip(strips, groups.items(), strict=True):
            strip.suptitle(name, size="medium")
            for index, picture in enumerate(layout.recombine(loadings)):
                draw_picture(strip.add_subplot(1, columns, index + 1), picture)
