"""What the report's page holds, in order. Only rank 0 imports this."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from mca_mpi.analysis import charts, comparisons, galleries
from mca_mpi.analysis import page_tables as tables
from mca_mpi.analysis.overlay import Overlay
from mca_mpi.analysis.page import Page, block
from mca_mpi.analysis.rendering import house_style
from mca_mpi.analysis.study import Study

Runs = Sequence[dict[str, Any]]


def notices(runs: Runs) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = []
    for run in runs:
        name = tables.title(run)
        if run.get("finished") is False:
            done = f"{run['iterations']} of {run['planned_iterations']} iterations"
            found.append(f"{name} is unfinished: {done}.")
        if run.get("converged") is False:
            found.append(f"{name} did not converge in {run['iterations']} iterations.")
        if run["receptive"] is None:
            found.append(f"{name}: no fits or probing; the data is not pictures of 3 × 3 or more.")
    return found


def _fields(page: Page) -> None:
    page.section(
        "Fields",
        page.each(
            "fields",
            "All fields",
            "The most used first, each on its own scale. Red is positive (ON), blue negative "
            "(OFF). Data that is not pictures is drawn as a bar for each feature.",
            galleries.all_fields,
        ),
        page.each(
            "globular",
            "Most globular",
            "Those that a difference of Gaussians fits best, relative to a Gabor.",
            galleries.most_globular,
        ),
        page.each("elongated", "Most elongated", "By ny over nx.", galleries.most_elongated),
        page.each("flagged", "Poor fits and dead units", "All, in that order.", galleries.flagged),
        page.each(
            "patches",
            "Real beside generated data",
            "Left: data. Right: draws from the model, without noise. One colour scale.",
            galleries.real_and_generated,
        ),
    )


def _shapes(page: Page, runs: Runs, overlay: Overlay | None) -> None:
    in_vivo = f" In vivo: {overlay.description}." if overlay else ""
    highest, widest = charts.common_limits(page.studies, overlay)
    page.section(
        "Shapes",
        page.together(
            "shares",
            "Kinds of field",
            "Dead: on in less than one point in all. Poor fit: r² below 0.7 for both fits. "
            "Globular: a difference of Gaussians fits better than a Gabor, and its covariance "
            "eigenvalues differ by less than a factor of 3. Elongated: otherwise, ny > 2·nx.",
            comparisons.shares,
        ),
        block(
            "Receptive fields",
            "The fields convolved with the preprocessing filter, if there was one. Shares (counts) "
            "of all units, and medians (quartiles). Frequencies are in cycles a pixel. Gabor "
            "frequency and orientation leave out globular fields. Evenness is 1 for a flat "
            "histogram of angles, and 50% would then be near horizontal or vertical.",
            tables.runs_table(runs, tables.shape_rows("receptive")),
        ),
        block(
            "Raw fields",
            "The same, without the convolution.",
            tables.runs_table(runs, tables.shape_rows("raw")),
        ),
        page.each(
            "angle-frequency",
            "Angle against frequency",
            "Of the Gabors fitted to the receptive fields.",
            partial(charts.angle_frequency, limit=highest),
        ),
        page.each(
            "nxny",
            "nx/ny of the receptive fields",
            "The envelope's width along (nx) and across (ny) the wave vector, in wavelengths. "
            "The lines are ny = nx and ny = 2·nx." + in_vivo,
            partial(charts.shape_plane, overlay=overlay, limit=widest, raw=False),
        ),
        page.each(
            "nxny-raw",
            "nx/ny of the raw fields",
            "The same, without the convolution.",
            partial(charts.shape_plane, overlay=overlay, limit=widest, raw=True),
        ),
    )


def _recovery(page: Page, runs: Runs) -> None:
    page.section(
        "Recovery",
        block(
            "",
            "A unit is matched within cosine 0.9 of a generator, and an outlier otherwise.",
            tables.runs_table(runs, tables.RECOVERY),
        ),
        page.each(
            "recovery",
            "Generating against recovered nx/ny",
            "Dead units and poor fits are left out.",
            charts.recovery,
        ),
        page.each(
            "generators",
            "Nearest generators",
            "For each unit, in the order of all fields.",
            galleries.generators,
        ),
    )


def _physiology(page: Page, runs: Runs) -> None:
    page.section(
        "Physiology",
        page.each(
            "receptive-fields",
            "All receptive fields",
            "In the order of all fields.",
            galleries.receptive_fields,
        ),
        block(
            "Reverse correlation",
            "The mean of white-noise stimuli, weighted by each unit's response.",
            tables.runs_table(runs, tables.REVERSE),
        ),
        page.each(
            "reverse-correlation",
            "Convolved above measured fields",
            "Pairs of rows, from the most responsive of the measured units to the least.",
            galleries.reverse_correlation,
        ),
        block(
            "Responses to gratings",
            "Shown through a window on each receptive field. A unit responds if q(s = 1) reaches "
            "0.5. Circular variance is 0 for a unit that answers one orientation, and 1 for one "
            "that answers all alike.",
            tables.runs_table(runs, tables.TUNING),
        ),
        page.each(
            "tuning",
            "Mean tuning curves",
            "Of the responsive units, about the grating that best fits each. The drive is the log "
            "odds of the unit alone against no unit, without competition.",
            charts.tuning,
        ),
        page.each(
            "tuning-examples",
            "Tuning of single units",
            "The response q(s = 1) of the best-fitted responsive unit of each kind.",
            charts.tuning_examples,
        ),
    )


def _learning(page: Page, runs: Runs) -> None:
    page.section(
        "Learning",
        page.together(
            "learning",
            "Learning curves",
            "Each run under its own inference setting. Dashed: held-out points.",
            comparisons.learning_curves,
        ),
        page.each("usage", "Unit usage", "Mean q(s = 1) in the last iteration.", charts.usage),
        block(
            "Held-out free energy",
            "Runs on the same kind of data are scored on the same points under one inference "
            "setting, so these figures can be compared. Higher is better. A run that did not hold "
            "out the same points may have been trained on them.",
            tables.runs_table(runs, tables.HELD_OUT),
        ),
        page.together(
            "held-out",
            "Distance from the best run",
            "With the paired standard error.",
            comparisons.held_out,
        ),
    )


def compose(
    studies: Sequence[Study], summary: dict[str, Any], overlay: Overlay | None
) -> tuple[str, dict[str, bytes]]:
    """The page, and its figures by file name."""
    page, runs = Page(studies, summary["options"]["figures"]), summary["runs"]
    page.section("Overview", tables.runs_table(runs, tables.RUN))
    with house_style():
        _fields(page)
        _shapes(page, runs, overlay)
        _recovery(page, runs)
        _physiology(page, runs)
        _learning(page, runs)
    note = (
        "Runs that differ only in their seed: mean ± standard deviation (range). A twin is a live "
        "unit of another run within cosine 0.9. Generated data has other generators for each seed."
    )
    page.section("Seeds", block("", note, tables.seeds_table(summary["seeds"])))
    note = f"Of this report: {json.dumps(summary['options'])}. Of each run:"
    page.section("Configuration", block("", note, tables.configuration_table(runs)))
    return page.html(summary, notices(runs)), page.figures
