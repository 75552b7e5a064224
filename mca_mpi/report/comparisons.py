"""The charts that hold every study of a report. Each gives None where there is nothing to show."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from mca_mpi.analysis.fits.shapes import KINDS
from mca_mpi.analysis.study import Study
from mca_mpi.report.charts import COLOURS, NAMES

_LONGEST = 36


def _label(position: int, study: Study) -> str:
    name = study.name if len(study.name) <= _LONGEST else "…" + study.name[1 - _LONGEST :]
    return f"{position + 1}. {name}"


def learning_curves(studies: Sequence[Study]) -> Figure | None:
    runs = {i: s.model for i, s in enumerate(studies) if s.model and s.model.state.history}
    if not runs:
        return None
    figure = Figure((11, 2.9 + 0.2 * ((len(runs) + 2) // 3)), layout="constrained")
    titles = ["free energy (nats a point)", "σ", "πH", "points used (%)"]
    if all(np.isnan(model.params.noise.level) for model in runs.values()):
        titles.remove("σ")
    panels = figure.subplots(1, len(titles))
    for position, model in runs.items():
        history = model.state.history
        steps = np.arange(1, len(history) + 1)
        colour = colormaps["tab10" if len(runs) <= 10 else "tab20"](position % 20)
        marker = "." if len(history) < 10 else ""
        curves = {
            titles[0]: [step.free_energy for step in history],
            "σ": [step.noise_level for step in history],
            "πH": [step.probability * model.params.n_units for step in history],
            titles[-1]: [100 * step.n_used / model.n_points for step in history],
        }
        for axes, title in zip(panels, titles, strict=True):
            label = _label(position, studies[position]) if axes is panels[0] else None
            axes.plot(steps, curves[title], color=colour, marker=marker, label=label)
        held_out = np.array([step.validation_free_energy for step in history])
        known = np.isfinite(held_out)
        panels[0].plot(steps[known], held_out[known], "--", color=colour, marker=marker)
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlabel="iteration")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    figure.legend(ncols=3, loc="outside lower center")
    return figure


def shares(studies: Sequence[Study]) -> Figure | None:
    fitted = {_label(i, study): study for i, study in enumerate(studies) if study.shapes}
    if not fitted:
        return None
    figure = Figure((11, 1.2 + 0.3 * len(fitted)), layout="constrained")
    sides = {
        "receptive fields": [study.shapes for study in fitted.values()],
        "raw fields": [study.raw_shapes for study in fitted.values()],
    }
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (title, sets) in zip(panels, sides.items(), strict=True):
        left = np.zeros(len(sets))
        for kind in KINDS:
            share = [100 * np.mean([shape.kind == kind for shape in shapes]) for shapes in sets]
            label = NAMES.get(kind, kind) if axes is panels[0] else None
            axes.barh(range(len(sets)), share, left=left, color=COLOURS[kind], label=label)
            left += share
        axes.set(title=title, xlabel="% of all units", xlim=(0, 100))
    panels[0].set_yticks(range(len(fitted)), list(fitted))
    panels[0].invert_yaxis()
    figure.legend(ncols=len(KINDS), loc="outside lower center")
    return figure


def held_out(studies: Sequence[Study]) -> Figure | None:
    scores = {
        _label(i, study): study.held_out
        for i, study in enumerate(studies)
        if study.held_out and np.isfinite(study.held_out.behind_best)
    }
    if not scores:
        return None
    figure = Figure((11, 0.9 + 0.3 * len(scores)), layout="constrained")
    axes = figure.subplots()
    behind = [-score.behind_best for score in scores.values()]
    errors = np.nan_to_num([score.behind_best_error for score in scores.values()])
    axes.errorbar(behind, range(len(scores)), xerr=errors, fmt="o", color=COLOURS["gabor"])
    axes.axvline(0, color="#BBBBBB", lw=0.6, zorder=0)
    axes.set_yticks(range(len(scores)), list(scores))
    axes.set(ylim=(len(scores) - 0.5, -0.5))
    axes.set_xlabel(
        "held-out free energy, less that of the best run on the same points (nats a point)"
    )
    return figure
