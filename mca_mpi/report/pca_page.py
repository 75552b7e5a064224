"""The report on a result of sparse PCA: its figures, and the page that `pca.html` lays out."""

import base64
import json
import math
from collections.abc import Callable
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mca_mpi import __version__
from mca_mpi.pca import tables
from mca_mpi.pca.model import STABLE
from mca_mpi.report.pca_plots import COLOURS, Curves, draw_curves, draw_picture, shortened
from mca_mpi.report.rendering import house_style, render, templates
from mca_mpi.store.pca import PcaResult

_MOST_PANELS, _MOST_PICTURES, _MOST_POINTS, _MOST_CLASSES = 12, 64, 20_000, 18


class Subject(NamedTuple):
    name: str
    result: PcaResult
    scores: np.ndarray | None
    labels: np.ndarray | None


def _panels(
    count: int, across: int = 3, width: float = 3.6, height: float = 2.8
) -> tuple[Figure, list[Axes]]:
    across = min(count, across)
    down = math.ceil(count / across)
    figure = Figure((width * across, height * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, n + 1) for n in range(count)]


def _variance(subject: Subject) -> Figure:
    shares = subject.result.components.variance_ratio
    numbers = np.arange(1, len(shares) + 1)
    figure, (own, so_far) = _panels(2)
    for axes, values, title in (own, shares, "Each"), (so_far, shares.cumsum(), "So far"):
        axes.bar(numbers, 100 * values, 0.7, color=COLOURS[0])
        axes.set(title=title, xlabel="component", ylabel="% of the variance")
        axes.set_xticks(numbers[:: 1 + len(numbers) // 13])
    return figure


def _loadings(subject: Subject) -> Figure | None:
    layout = subject.result.description.layout
    if not layout.shape:
        return None
    pictures = layout.recombine(subject.result.components.loadings[:_MOST_PICTURES])
    figure, panels = _panels(len(pictures), 6, 1.6, 1.8)
    for unit, (axes, picture) in enumerate(zip(panels, pictures, strict=True)):
        draw_picture(axes, picture)
        axes.set_title(tables.title(unit))
    return figure


def _numbers(labels: np.ndarray) -> np.ndarray | None:
    """The labels as a quantity, if they are numbers and too many for classes."""
    with suppress(ValueError):
        if len(set(labels)) > _MOST_CLASSES:
            return np.where(np.isin(labels, ["", "NA"]), "nan", labels).astype(float)
    return None


def _classes(labels: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """The commonest by name, each with a mask of its rows; then all the others."""
    names, counts = np.unique(labels, return_counts=True)
    shown = np.sort(names[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]])
    found = [(shortened(name) or "no label", labels == name) for name in shown]
    others = [(f"{len(names) - len(shown):,} others", ~np.isin(labels, shown))]
    return found + others * (len(names) > len(shown))


def _scores(subject: Subject) -> Figure | None:
    if subject.scores is None:
        return None
    rows = np.random.default_rng(0).permutation(len(subject.scores))[:_MOST_POINTS]
    labels = np.full(len(rows), "") if subject.labels is None else subject.labels[rows]
    # A single component is drawn against the number of the row.
    values = np.c_[subject.scores[rows, :3], rows + 1]
    titles = [*map(tables.title, range(values.shape[1] - 1)), "row"]
    pairs = list(combinations(range(len(titles) - 1), 2)) or [(1, 0)]
    figure, panels = _panels(len(pairs), height=3.3, width=3.6 if len(pairs) > 1 else 5.5)
    how = {"s": np.clip(6000 / len(rows), 2, 22), "linewidths": 0, "rasterized": len(rows) > 2000}
    numbers = _numbers(labels)
    classes = _classes(labels) if numbers is None else []
    styles: list[Any] = [
        {"color": colour, "marker": marker} for marker in "o^sD" for colour in COLOURS
    ]
    for axes, (x, y) in zip(panels, pairs, strict=True):
        axes.set(xlabel=titles[x], ylabel=titles[y])
        for (_, mask), style in zip(classes, styles, strict=False):
            axes.scatter(values[mask, x], values[mask, y], alpha=0.8, **style, **how)
        if numbers is not None:
            points = axes.scatter(values[:, x], values[:, y], c=numbers, **how)
    if numbers is not None:
        figure.colorbar(points, ax=panels, label="label")
    elif subject.labels is not None:
        marks = [Line2D([], [], ls="", **style) for style in styles[: len(classes)]]
        figure.legend(marks, [name for name, _ in classes], loc="outside right upper")
    return figure


def _path(subject: Subject) -> Figure | None:
    if not (path := subject.result.path):
        return None
    figure, (axes,) = _panels(1, width=4.8)
    sizes, lines = path.cardinalities.tolist(), {"": path.variances.tolist()}
    draw_curves(axes, Curves("PC1", "cardinality K", "variance", sizes, lines))
    return figure


def _validation(subject: Subject) -> Figure | None:
    if (table := subject.result.components.validation) is None:
        return None
    figure, panels = _panels(min(table["component"].max() + 1, _MOST_PANELS))
    for unit, axes in enumerate(panels):
        rows = table[table["component"] == unit]
        sizes, (chosen,) = rows["cardinality"].tolist(), rows["cardinality"][rows["chosen"]]
        title, lines = f"{tables.title(unit)}: K = {chosen:,}", {"": rows["variance"].tolist()}
        draw_curves(axes, Curves(title, "cardinality K", "held-out variance", sizes, lines))
        axes.errorbar(sizes, rows["variance"], rows["error"], ls="", color=COLOURS[0], lw=1)
        axes.axvline(chosen, color=COLOURS[1], lw=1)
    return figure


def _stability(subject: Subject) -> Figure | None:
    found = subject.result.components
    if found.selection_frequency is None or found.stability is None:
        return None
    figure, panels = _panels(min(len(found.loadings), _MOST_PANELS))
    for unit, axes in enumerate(panels):
        used, frequency = found.loadings[unit] != 0, found.selection_frequency[unit]
        order = np.lexsort((~used, -frequency))
        shown = order[used[order] | (np.arange(len(order)) < 2 * used.sum() + 5)]
        for mask, colour, name in (~used, "#BBBBBB", "others"), (used, COLOURS[0], "its features"):
            places = np.flatnonzero(mask[shown])
            axes.plot(places + 1, frequency[shown[places]], "o", ms=3, color=colour, label=name)
        axes.set(ylim=(-0.04, 1.04), xlabel="features, in order", ylabel="selection frequency")
        axes.set_title(f"{tables.title(unit)}: stability {found.stability[unit]:.2f}")
        axes.locator_params("x", integer=True)
    panels[0].legend()
    return figure


_DRAWN: dict[str, Callable[[Subject], Figure | None]] = {
    "variance": _variance,
    "loadings": _loadings,
    "scores": _scores,
    "path": _path,
    "validation": _validation,
    "stability": _stability,
}
FIGURES = tuple(f"{name}.pdf" for name in _DRAWN)


def compose(subject: Subject, with_figures: bool) -> tuple[str, dict[str, bytes]]:
    """One self-contained page, and its figures by file name."""
    pictures, files = {}, {}
    with house_style():
        for name, draw in _DRAWN.items() if with_figures else ():
            if figure := draw(subject):
                png, files[f"{name}.pdf"] = render(figure)
                pictures[name] = base64.b64encode(png).decode()
    found, names = subject.result.components, subject.result.names
    pages = templates()
    pages.globals.update(tables=tables, json=json, stable=STABLE, version=__version__)
    page = pages.get_template("pca.html").render(
        subject=subject, found=found, names=names, pictures=pictures, most_points=_MOST_POINTS
    )
    return page.strip(), files
