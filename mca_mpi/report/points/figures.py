"""Figures of the data points. Each gives None where there is nothing to show."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from mca_mpi.report.causes.drawing import MOST_PANELS, NewFigure, fix_margins, new_figure, panels
from mca_mpi.report.pca_plots import COLOURS, shortened
from mca_mpi.report.points.cubes import factors_of, maps_and_curves
from mca_mpi.report.points.groups import Cloud
from mca_mpi.store.causes import own_fields

_MOST_COLUMNS, _MOST_DOTS, _MOST_LINES, _MOST_COLOURS = 1500, 5000, 60, 30
_PALETTE = [*colormaps["tab20"](np.r_[0:20:2, 1:20:2]), *colormaps["tab20b"](np.r_[0:20:2])]


def _spaced(rows: np.ndarray, most: int) -> np.ndarray:
    count = min(len(rows), most)
    return rows[np.arange(count) * len(rows) // max(count, 1)]


def _in_order(cloud: Cloud, units: list[int]) -> list[np.ndarray]:
    """Some rows of each group, sorted by their leading cause; frames stay in their order."""
    parts, total = [], len(cloud.points.codes)
    for rows in cloud.groups.values():
        rows = _spaced(rows, -(-_MOST_COLUMNS * len(rows) // total))
        if cloud.model.description.layout.rows != "frames":
            values = np.abs(cloud.shown(rows)[:, units])
            rows = rows[np.lexsort((-values.max(axis=1), values.argmax(axis=1)))]
        parts.append(rows)
    return parts


def _mark_groups(axes: Axes, cloud: Cloud, parts: list[np.ndarray]) -> None:
    edges, total = np.cumsum([0, *map(len, parts)]), len(cloud.points.codes)
    names = list(map(shortened, cloud.groups))
    for edge in edges[1:-1]:
        axes.axvline(edge, color="k", lw=0.8)
    turned: Any = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if len(names) > 3 else {}
    )
    axes.set_xticks((edges[1:] + edges[:-1]) / 2, names, parse_math=False, **turned)
    axes.tick_params(axis="x", bottom=cloud.labels is not None)
    some = f"{edges[-1]:,} of " * int(edges[-1] < total)
    is_sorted = cloud.model.description.layout.rows != "frames"
    axes.set(
        xlim=(0, edges[-1]), xlabel=f"{some}{total:,} points" + ", by leading cause" * is_sorted
    )


def _draw_heat(
    axes: Axes, values: np.ndarray, cloud: Cloud, units: list[int], measure: str
) -> None:
    """Of (n, units)."""
    peak = float(np.quantile(np.abs(values), 0.999)) or 1.0
    colours, low = ("RdBu_r", -peak) if values.min() < -0.1 * peak else ("Blues", 0)
    place = 0, len(values), len(units) - 0.5, -0.5
    how: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest", "extent": place}
    shown = axes.imshow(values.T, colours, vmin=low, vmax=peak, **how)
    axes.set_yticks(range(len(units)), [cloud.titles[it] for it in units], size=8, parse_math=False)
    axes.figure.colorbar(shown, ax=axes, label=measure)


def _draw_bars(axes: Axes, shares: np.ndarray, cloud: Cloud, units: list[int]) -> None:
    tops = np.cumsum(np.pad(shares, [(0, 1), (1, 0)]), axis=1).T
    bands = [
        axes.fill_between(
            range(len(low)), low, high, step="post", color=colour, lw=0, rasterized=True
        )
        for low, high, colour in zip(tops, tops[1:], _PALETTE, strict=False)
    ]
    axes.set(ylim=(0, 1), ylabel=cloud.shown_measure)
    names = [cloud.titles[unit] for unit in units]
    legend = axes.figure.legend(
        bands, names, loc="outside right upper", ncols=1 + (len(units) > 16)
    )
    for text in legend.texts:
        text.set(parse_math=False, size=8)


def amplitudes(cloud: Cloud | None, new: NewFigure = new_figure) -> Figure | None:
    """Stacked bars of shares, or else a heat map."""
    if not (cloud and (units := cloud.units[:_MOST_LINES])):
        return None
    parts = _in_order(cloud, units)
    values = cloud.shown(np.concatenate(parts))[:, units]
    has_bars = cloud.has_shares and len(units) <= _MOST_COLOURS
    figure = new(12, 4.4 if has_bars else 2 + 0.15 * len(units))
    axes = figure.subplots()
    if has_bars:
        _draw_bars(axes, values, cloud, units)
    else:
        _draw_heat(axes, values, cloud, units, cloud.shown_measure)
    _mark_groups(axes, cloud, parts)
    return figure


def by_label(cloud: Cloud | None) -> Figure | None:
    if not (cloud and cloud.labels is not None and (units := cloud.units[:_MOST_LINES])):
        return None
    names = list(map(shortened, cloud.groups))
    below = 0.07 * max(map(len, names))
    figure = new_figure(3.6 + 0.3 * len(names), max(2.2, 0.6 + 0.16 * len(units)) + below)
    axes = figure.subplots()
    _draw_heat(axes, cloud.group_means[:, units], cloud, units, f"mean {cloud.shown_measure}")
    axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90, size=8, parse_math=False)
    return figure


def traces_or_maps(cloud: Cloud | None, new: NewFigure = new_figure) -> Figure | None:
    """None too for other pixels than those of the model's own scene."""
    if not (cloud and cloud.units and (about := cloud.model.description).layout.rows):
        return None
    points, scene = cloud.points, about.layout.scene
    if scene and len(points.codes) != scene[0] * scene[1]:
        return None
    factors = factors_of(own_fields(cloud.model.params), points.codes, about, points.names)
    return maps_and_curves(factors, cloud.units, cloud.titles, new)


def _against_size(axes: Axes, cloud: Cloud, values: np.ndarray) -> None:
    sizes = cloud.points.size
    rows = _spaced(np.arange(len(sizes)), _MOST_DOTS)
    area = np.clip(3000 / len(rows), 1.5, 14)
    axes.scatter(sizes[rows], values[rows], area, COLOURS[0], alpha=0.6, lw=0, rasterized=True)
    if sizes.min() > 0 and sizes.max() > 30 * sizes.min():
        axes.set_xscale("log")
        axes.minorticks_off()
    else:
        axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if sizes.max() > 100 else "{x:g}")
    axes.tick_params(labelsize=8)


def _size_name(cloud: Cloud) -> str:
    return f"size: the row's {'total' if cloud.model.params.noise.is_positive() else 'length'}"


def fit(cloud: Cloud | None) -> Figure | None:
    if not cloud:
        return None
    figure, grid = panels(2, 2, (4, 2.9), new_figure)
    points, worst = cloud.points, cloud.worst
    measures = {"deviance a value": points.deviance, "cosine with its mean": points.cosine}
    for axes, (name, values) in zip(grid, measures.items(), strict=True):
        _against_size(axes, cloud, values)
        axes.scatter(points.size[worst], values[worst], 22, "none", edgecolors=COLOURS[1])
        axes.set(xlabel=_size_name(cloud), ylabel=name)
    return figure


def against_size(cloud: Cloud | None) -> Figure | None:
    if not (cloud and (units := cloud.units[:MOST_PANELS])):
        return None
    figure, grid = panels(len(units), 5, (2.4, 1.8), new_figure)
    fix_margins(figure, grid)
    values = cloud.shown(np.arange(len(cloud.points.codes)))
    for axes, unit in zip(grid, units, strict=True):
        _against_size(axes, cloud, values[:, unit])
        axes.set_title(cloud.titles[unit], size=8)
    figure.supxlabel(_size_name(cloud), size=9)
    figure.supylabel(cloud.shown_measure, size=9)
    return figure
