"""The charts of one study. Each function gives None where the study has nothing to show."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mca_mpi.analysis.comparison.overlay import Overlay
from mca_mpi.analysis.fits.shapes import ELONGATION, Shape, orientation_statistics
from mca_mpi.analysis.physiology.tuning import RESPONSIVE
from mca_mpi.analysis.study import Study
from mca_mpi.analysis.summary import recovered_shapes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "globular": "#E69F00",
    "elongated": "#009E73",
    "gabor": "#0072B2",
    "poor": "#999999",
    "dead": "#000000",
}
NAMES = {"gabor": "other Gabor", "poor": "poor fit"}
_IN_VIVO = "#C0392B"
_DOTS: dict[str, Any] = {"s": 11, "linewidths": 0, "alpha": 0.8}
_LEGEND: dict[str, Any] = {"loc": "lower center", "handletextpad": 0.1}


def _figure(width: float, height: float, legend: bool = True, **spacing: float) -> Figure:
    """With fixed margins: an automatic layout would take longer than all of the drawing."""
    figure = Figure((width, height))
    bottom = (0.8 if legend else 0.5) / height
    figure.subplots_adjust(0.7 / width, bottom, 1 - 0.15 / width, 1 - 0.22 / height, **spacing)
    return figure


def _scatter_kinds(axes: Axes, shapes: Sequence[Shape], points: np.ndarray) -> None:
    kinds = np.array([shape.kind for shape in shapes])
    for kind in ("poor", "gabor", "elongated", "globular"):
        x, y = points[kinds == kind].T
        axes.scatter(x, y, color=COLOURS[kind], label=NAMES.get(kind, kind), **_DOTS)


def angle_frequency(study: Study, limit: float) -> Figure | None:
    if not study.shapes:
        return None
    figure = _figure(4.8, 4.2, hspace=0.08)
    top, axes = figure.subplots(2, sharex=True, height_ratios=(1, 3))
    points = np.array([(np.degrees(s.gabor.angle), s.gabor.frequency) for s in study.shapes])
    _scatter_kinds(axes, study.shapes, points)
    axes.set(xlabel="angle of the wave vector (degrees)", ylabel="frequency (cycles a pixel)")
    axes.set(xlim=(0, 180), xticks=range(0, 181, 45), ylim=(0, limit))
    angles = [shape.gabor.angle for shape in study.shapes if shape.oriented]
    counts = orientation_statistics(angles)["histogram"]
    # The bin about 0° is also the bin about 180°.
    top.bar(np.linspace(0, 180, len(counts) + 1), [*counts, counts[0]], 14, color="#7F8FA0")
    top.set(ylabel="oriented\nfields", ylim=(0, None))
    top.locator_params(axis="y", integer=True, nbins=3)
    figure.legend(ncols=4, **_LEGEND)
    return figure


def _draw_overlay(axes: Axes, overlay: Overlay) -> None:
    if overlay.counts is None:
        x, y = overlay.places.T
        axes.scatter(x, y, 16, "none", marker="^", edgecolors=_IN_VIVO, label="in vivo", lw=0.7)
        return
    for (left, right, bottom, top), count in zip(overlay.places, overlay.counts, strict=True):
        if count > 0:
            shade = 0.06 + 0.4 * count / overlay.counts.max()
            box = Rectangle((left, bottom), right - left, top - bottom, lw=0, zorder=0)
            box.set(facecolor=_IN_VIVO, alpha=shade)
            axes.add_patch(box)
    axes.scatter([], [], 40, _IN_VIVO, marker="s", alpha=0.4, lw=0, label="in vivo")


def _limit(values: np.ndarray, least: float) -> float:
    """The end of an axis that holds nearly all of the values."""
    values = values[np.isfinite(values)]
    return max(least, 1.1 * float(np.percentile(values, 98))) if len(values) else least


def common_limits(studies: Sequence[Study], overlay: Overlay | None) -> tuple[float, float]:
    """The ends of the frequency axis and of the nx/ny axes, so that runs can be compared."""
    fits = [shape.gabor for study in studies for shape in study.shapes if not shape.dead]
    frequencies = np.array([fit.frequency for fit in fits])
    widths = np.array([max(fit.nx, fit.ny) for fit in fits])
    highest = 1.05 * np.nanmax(frequencies, initial=0.1)
    return highest, _limit(widths, max(1.0, 1.02 * overlay.reach if overlay else 0))


def _shape_plane(axes: Axes, points: np.ndarray, limit: float) -> None:
    """Square axes. Points beyond them are counted, not dropped silently."""
    reach = points.max(axis=1)
    axes.set(xlim=(0, limit), ylim=(0, limit), xlabel="nx", ylabel="ny", aspect="equal")
    if beyond := int((reach > limit).sum()):
        note = f"{beyond} beyond the axes"
        axes.text(0.98, 0.02, note, ha="right", size=7.5, transform=axes.transAxes)


def shape_plane(study: Study, overlay: Overlay | None, limit: float, raw: bool) -> Figure | None:
    shapes = study.raw_shapes if raw else study.shapes
    if not shapes or (raw and shapes is study.shapes):
        return None
    figure = _figure(4.6, 4.75)
    axes = figure.subplots()
    points = np.array([(shape.gabor.nx, shape.gabor.ny) for shape in shapes])
    _scatter_kinds(axes, shapes, points)
    if overlay is not None:
        _draw_overlay(axes, overlay)
    for slope in (1, ELONGATION):
        axes.axline((0, 0), slope=slope, color="#BBBBBB", lw=0.6, zorder=0)
    _shape_plane(axes, points[~study.dead], limit)
    figure.legend(ncols=5, columnspacing=0.6, **_LEGEND)
    return figure


def recovery(study: Study) -> Figure | None:
    truth, matching = study.truth, study.matching
    if truth is None or truth.shapes is None or matching is None or not study.raw_shapes:
        return None
    figure = _figure(4.6, 4.75)
    axes = figure.subplots()
    recovered = recovered_shapes(study)
    for points, colour, label in (
        (truth.shapes, COLOURS["elongated"], "generating"),
        (recovered[matching.matched], COLOURS["gabor"], "recovered: matched"),
        (recovered[~matching.matched], "#D55E00", "recovered: outlier"),
    ):
        axes.scatter(*points.T, color=colour, label=label, **_DOTS)
    _shape_plane(axes, recovered, _limit(recovered.max(axis=1), 1.05 * truth.shapes.max()))
    figure.legend(ncols=3, **_LEGEND)
    return figure


def usage(study: Study) -> Figure | None:
    if study.model is None or not study.model.state.history:
        return None
    figure = _figure(4.8, 2.5, legend=False)
    axes = figure.subplots()
    share = 100 * study.usage[study.by_usage] / study.model.n_points
    axes.stairs(share, np.arange(len(share) + 1), fill=True, color=COLOURS["gabor"])
    if dead := int(study.dead.sum()):
        axes.axvspan(len(share) - dead, len(share), color="#DDDDDD", lw=0, label=f"{dead} dead")
        axes.legend(loc="upper center")
    axes.set(xlabel="units, the most used first", ylabel="on in % of the points")
    axes.set(xlim=(0, len(share)))
    axes.locator_params(axis="x", integer=True)
    return figure


def tuning(study: Study) -> Figure | None:
    """Every responsive unit's curves about its preferred grating, and the mean of each kind."""
    if study.tuning is None:
        return None
    figure = _figure(5.8, 4.2, wspace=0.08, hspace=0.08)
    grid = figure.subplots(2, 3, sharex="col", sharey="row")
    kinds = np.array([shape.kind for shape in study.shapes])
    responsive = (study.tuning.peak_response >= RESPONSIVE) & ~study.dead
    for (top, bottom), (name, curves) in zip(grid.T, study.tuning.curves.items(), strict=True):
        values = curves.values[0]
        preferred = values[len(values) // 2]
        is_ratio = name == "frequency"
        steps = np.log2(values / preferred) if is_ratio else np.degrees(values - preferred)
        for axes, table in ((top, curves.response), (bottom, curves.drive)):
            for kind in ("gabor", "elongated", "globular", "poor"):
                if (chosen := responsive & (kinds == kind)).any():
                    mean = np.ma.masked_invalid(table[chosen]).mean(axis=0)
                    label = NAMES.get(kind, kind) if axes is grid[0, 0] else None
                    axes.plot(steps, mean, ".-", color=COLOURS[kind], label=label, ms=4)
        bottom.set_xlabel(f"{name} ({'octaves' if is_ratio else 'degrees'})")
    grid[0, 0].set(ylabel="mean response q(s = 1)", ylim=(-0.03, 1.03))
    grid[1, 0].set(ylabel="mean drive (nats)")
    if responsive.any():
        figure.legend(ncols=4, loc="lower center")
    else:
        grid[0, 1].set_title("no unit responds")
    return figure


def tuning_examples(study: Study) -> Figure | None:
    """The best-fitted responsive unit of each kind: its receptive field and its three curves."""
    if study.tuning is None:
        return None
    answers = study.tuning.peak_response >= RESPONSIVE
    quality = [max(shape.gabor.r2, shape.dog.r2) for shape in study.shapes]
    examples = {study.shapes[h].kind: h for h in np.argsort(quality) if answers[h]}
    units = [examples[kind] for kind in ("gabor", "elongated", "globular") if kind in examples]
    if not units:
        return None
    figure = _figure(5.8, 0.5 + 1.2 * len(units), legend=False, wspace=0.25, hspace=0.45)
    figure.subplots_adjust(left=0.03)
    grid = figure.subplots(len(units), 4, squeeze=False, width_ratios=(2, 3, 3, 3))
    for (picture, *panels), unit in zip(grid, units, strict=True):
        field, kind = study.receptive[unit], study.shapes[unit].kind
        peak = np.abs(field).max()
        picture.imshow(field, cmap="RdBu_r", vmin=-peak, vmax=peak, interpolation="nearest")
        picture.set_title(f"{unit}: {NAMES.get(kind, kind)}", size=8)
        picture.set_axis_off()
        for axes, (name, curves) in zip(panels, study.tuning.curves.items(), strict=True):
            values = curves.values[unit] if name == "frequency" else np.degrees(curves.values[unit])
            axes.plot(values, curves.response[unit], ".-", color=COLOURS[kind], ms=4)
            axes.axvline(values[len(values) // 2], color="#BBBBBB", lw=0.6, zorder=0)
            axes.set(ylim=(-0.05, 1.05), yticks=(0, 1))
            if unit == units[-1]:
                axes.set_xlabel("cycles a pixel" if name == "frequency" else f"{name} (degrees)")
    return figure
