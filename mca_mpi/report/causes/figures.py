"""Causes that are no pictures, with names and axes; and the path of their number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mca_mpi.analysis.study import Study
from mca_mpi.report.causes.drawing import (
    MOST_PANELS,
    NewFigure,
    draw_profile,
    fix_margins,
    is_series,
    new_figure,
    panels,
)
from mca_mpi.report.causes.features import rank_features
from mca_mpi.report.causes.naming import Naming
from mca_mpi.report.pca_plots import COLOURS, draw_bars, shortened
from mca_mpi.store.causes import cause_names
from mca_mpi.store.model import Model

_TOP = 10


def titles(model: Model, naming: Naming | None = None) -> list[str]:
    """Each cause's name, with that of its reference."""
    names = cause_names(model)
    if naming is None:
        return list(names)
    return [f"{own}: {shortened(it.name)}" for own, it in zip(names, naming.matches, strict=True)]


def profiles(
    rows: np.ndarray,
    headings: Sequence[str],
    names: Sequence[str] | None,
    measure: str,
    beside: np.ndarray | None = None,
    columns: int = 3,
    new: NewFigure = new_figure,
) -> Figure:
    """Each row over all features."""
    figure, grid = panels(len(rows), columns, (3.9, 1.5), new)
    if is_series(names):
        fix_margins(figure, grid)
    for at, axes in enumerate(grid):
        draw_profile(axes, rows[at], names, None if beside is None else beside[at])
        axes.set_title(headings[at], size=9, parse_math=False)
    figure.supxlabel("feature", size=9)
    figure.supylabel(measure, size=9)
    return figure


def draw_top_features(grid: Sequence[Any], model: Model, units: Sequence[int]) -> None:
    """For counts, with a standard error to each side."""
    columns, ratios, errors = rank_features(model, _TOP)
    names, headings = model.description.feature_names or (), titles(model)
    values = model.params.weights if ratios is None else ratios
    for axes, unit in zip(grid, units, strict=True):
        shown = columns[unit]
        draw_bars(axes, values[unit, shown], [names[at] for at in shown])
        if errors is not None and len(shown):
            middle, error = values[unit, shown], errors[unit, shown]
            axes.hlines(range(len(shown)), middle - error, middle + error, "k", lw=0.8)
        axes.set_title(headings[unit] + ": unused" * (not len(shown)), size=9.5, parse_math=False)
        axes.set_xlabel("weight" if ratios is None else "log2 ratio to the rest", size=8)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)


def fields(
    model: Model, units: Sequence[int], columns: int | None = None, new: NewFigure = new_figure
) -> Figure:
    """Spectra, signatures and unnamed features as profiles; others by their top names."""
    about = model.description
    if about.layout.on_off and not about.feature_names:
        rows = about.layout.recombine(model.params.weights)
    elif is_series(about.feature_names):
        rows = model.params.weights
    else:
        figure, grid = panels(len(units), columns or 4, (2.8, 2.3), new)
        draw_top_features(grid, model, units)
        return figure
    headings = np.take(titles(model), units).tolist()
    return profiles(
        rows[list(units)], headings, about.feature_names, "weight", None, columns or 3, new
    )


def beside_references(study: Study, naming: Naming | None) -> Figure | None:
    units = [unit for unit in study.by_usage if not study.dead[unit]][:MOST_PANELS]
    if not (naming and study.model and units):
        return None
    matches, headings = naming.matches, titles(study.model, naming)
    closest = [np.fmax(it.cosine, it.mixture_cosine) for it in matches]
    headings = [f"{headings[unit]} ({closest[unit]:.3f})" for unit in units]
    names = study.model.description.feature_names
    return profiles(study.weights[units], headings, names, "weight", naming.fields[units])


def path(study: Study) -> Figure | None:
    if not (study.model and (levels := study.model.state.path)):
        return None
    figure = new_figure(5.2, 3.2)
    axes, counts = figure.subplots(), [level.params.n_units for level in levels]
    axes.plot(counts, [it.evidence for it in levels], ".--", color=COLOURS[5], label="evidence")
    axes.plot(
        counts, scores := [it.score for it in levels], "o-", color=COLOURS[0], label="score", ms=4
    )
    axes.axvline(counts[int(np.argmax(scores))], color="#BBBBBB", lw=0.8, zorder=0)
    axes.set(xlabel="number of causes", ylabel="nats a point")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.legend(loc="lower right")
    return figure
