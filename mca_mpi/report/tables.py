"""The tables of the report's page, from its summary."""

import json
from collections.abc import Sequence
from typing import Any

from mca_mpi.analysis.fits.shapes import KINDS
from mca_mpi.data.options import MatrixOptions, Preprocessing
from mca_mpi.mca.settings import PUBLISHED_ONLY

Table = tuple[list[str], list[list[str]]]
"""The headings of the columns, and rows that each start with their label."""
Row = tuple[str, str, str]
"""A label, a dotted path into a run's summary, and a format."""

RUN: list[Row] = [
    ("Amplitudes", "amplitudes", ""),
    ("Causes combine by", "combine", ""),
    ("Noise", "noise_model", ""),
    ("Units", "n_units", ","),
    ("Data points", "n_points", ","),
    ("Iterations", "iterations", ","),
    ("Finished", "finished", ""),
    ("Converged", "converged", ""),
    ("Selection", "truncation.selection", ""),
    ("Candidates H′", "truncation.candidates", ""),
    ("Most active γ", "truncation.max_active", ""),
    ("Seed", "config.seed", ""),
    ("πH", "pi_h", ".2f"),
    ("σ", "sigma", ".3g"),
    ("Mean background", "background", ".3g"),
    ("Dispersion", "dispersion", ".3g"),
    ("Spread of the rows' log sizes", "size_spread", ".3g"),
    ("Free energy, own setting", "free_energy", ".2f"),
    ("Unused (dead) units", "dead", ","),
]
RECOVERY: list[Row] = [
    ("Generators", "recovery.generators", ","),
    ("Generating πH", "recovery.generating_pi_h", ".2f"),
    ("Generating σ", "recovery.generating_sigma", ".3g"),
    ("Bars found", "recovery.bars_found", ".4g"),
    ("All bars found", "recovery.all_bars_found", ""),
    ("Generators found", "recovery.generators_found", ".4g"),
    ("Matched units", "recovery.matched_share", ".1%"),
    ("Outliers", "recovery.outlier_share", ".1%"),
    ("Generating nx", "recovery.generating_nx", ".2f"),
    ("Recovered nx", "recovery.recovered_nx", ".2f"),
    ("Generating ny", "recovery.generating_ny", ".2f"),
    ("Recovered ny", "recovery.recovered_ny", ".2f"),
    ("Generating angle in the nx/ny plane (°)", "recovery.generating_shape_angle", ".1f"),
    ("Recovered angle in the nx/ny plane (°)", "recovery.recovered_shape_angle", ".1f"),
    ("Error of a matched unit's nx", "recovery.nx_relative_error", ".1%"),
    ("Error of a matched unit's ny", "recovery.ny_relative_error", ".1%"),
]
REVERSE: list[Row] = [
    ("Noise stimuli", "reverse_correlation.stimuli", ","),
    ("Units with 20 responses or more", "reverse_correlation.measured_share", ".1%"),
    ("Cosine with the convolved field", "reverse_correlation.cosine", ".2f"),
    ("The same, corrected for sampling noise", "reverse_correlation.corrected_cosine", ".2f"),
]
TUNING: list[Row] = [
    ("Units that respond to a grating", "tuning.responsive_share", ".1%"),
    ("Preferred frequency", "tuning.preferred_frequency", ".3f"),
    ("Circular variance", "tuning.circular_variance", ".2f"),
]
HELD_OUT: list[Row] = [
    ("Free energy (nats a point)", "held_out.free_energy", ".2f"),
    ("Its standard error", "held_out.standard_error", ".2f"),
    ("Behind the best run", "held_out.behind_best", ".2f"),
    ("Its paired standard error", "held_out.behind_best_error", ".2f"),
    ("Points", "held_out.n_points", ","),
    ("Held out by run", "held_out.points_of", ""),
    ("It held out the same points", "held_out.own_points", ""),
    ("Common selection", "held_out.selection", ""),
    ("Common H′", "held_out.candidates", ""),
    ("Common γ", "held_out.max_active", ""),
    ("As logged, on its own points and setting", "validation_free_energy", ".2f"),
]
_OF_IMAGES = [it.name for it in Preprocessing.declared()]
_OF_IMAGES += ["preset", "patches", "exclude", "as_images", "as_frames", "preprocess"]
_KIND_NAMES = ("Globular", "Elongated", "Other Gabor", "Poor fit", "Dead")


def shape_rows(side: str) -> list[Row]:
    kinds = zip(_KIND_NAMES, KINDS, strict=True)
    return [
        *((name, f"{side}.shares.{kind}", ".1%") for name, kind in kinds),
        ("Gabor frequency", f"{side}.frequency", ".3f"),
        ("Peak of the spectrum", f"{side}.peak_frequency", ".3f"),
        ("Evenness of orientations", f"{side}.orientation.evenness", ".2f"),
        ("Near horizontal or vertical", f"{side}.orientation.cardinal_share", ".0%"),
        ("nx", f"{side}.nx", ".2f"),
        ("ny", f"{side}.ny", ".2f"),
        ("r² of the Gabor", f"{side}.gabor_r2", ".2f"),
    ]


def _look_up(entry: Any, path: str) -> Any:
    for key in path.split("."):
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def _cell(entry: dict[str, Any], path: str, form: str) -> str:
    value = _look_up(entry, path)
    if isinstance(value, dict):
        if value["median"] is None:
            return ""
        return f"{value['median']:{form}} ({value['q1']:{form}} to {value['q3']:{form}})"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is not None and ".shares." in path:
        return f"{value:{form}} ({_look_up(entry, path.replace('.shares.', '.counts.'))})"
    return "" if value is None else format(value, form)


def title(entry: dict[str, Any]) -> str:
    return f"{entry['number']}. {entry['name']}"


def runs_table(runs: Sequence[dict[str, Any]], rows: Sequence[Row]) -> Table:
    """A column for each run that has any of these figures."""
    runs = [run for run in runs if any(_cell(run, path, form) for _, path, form in rows)]
    cells = [[label, *(_cell(run, path, form) for run in runs)] for label, path, form in rows]
    return list(map(title, runs)), cells


def _spread_cell(spread: dict[str, Any] | None, form: str) -> str:
    if spread is None or spread["sd"] is None:
        return ""
    return "{mean:{0}} ± {sd:{0}} ({min:{0}} to {max:{0}})".format(form, **spread)


def seeds_table(families: Sequence[dict[str, Any]]) -> Table:
    rows: list[Row] = [("πH", "pi_h", ".2f"), ("σ", "sigma", ".3g")]
    for side, name in (("receptive", "Receptive fields"), ("raw", "Raw fields")):
        rows += [(f"{name}: {label}", path, form) for label, path, form in shape_rows(side)]
    rows += [*RECOVERY[3:4], *RECOVERY[5:8], *REVERSE[1:], *TUNING]
    rows += [("Held-out free energy", "held_out.free_energy", ".2f")]
    cells = [
        ["Seeds", *(", ".join(map(str, family["seeds"])) for family in families)],
        ["Units with a twin", *(_spread_cell(f["matched_share"], ".1%") for f in families)],
        ["Median likeness to the nearest unit"]
        + [_spread_cell(family["median_cosine"], ".2f") for family in families],
    ]
    for label, path, form in rows:
        spreads = [f["spread"].get(path) or f["spread"].get(f"{path}.median") for f in families]
        cells.append([label, *(_spread_cell(spread, form) for spread in spreads)])
    return ["Runs " + ", ".join(map(str, f["numbers"])) for f in families], cells


def _applying(run: dict[str, Any]) -> dict[str, Any]:
    """A config holds every option, be it for another kind of data or another method."""
    config, idle = run["config"], set(_OF_IMAGES)
    if run["method"] != "mca":
        return config
    if config.get("generated"):
        idle = set()
    elif run["preprocessing"]:
        idle = {it.name for it in MatrixOptions.declared() if not config.get(it.name)}
    elif config.get("on_off"):
        idle.remove("on_off")
    if config.get("method") == "search":
        idle |= {*PUBLISHED_ONLY, *["max_active"] * (run["truncation"]["max_active"] is None)}
    return {key: it for key, it in config.items() if key not in idle and it not in (None, [])}


def report_options(options: dict[str, Any], runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Those that had an effect."""
    idle = ("gabor", "probe", "aperture", "reverse") * (not any(it["receptive"] for it in runs))
    idle += ("compare",) * (not any(run["held_out"] for run in runs))
    idle += ("linear",) * (not options["linear"])
    return {key: it for key, it in options.items() if not key.startswith(idle)}


def configuration_table(runs: Sequence[dict[str, Any]]) -> Table:
    """Every stored option that applies to each run, exactly."""
    settings = [
        _applying(run)
        | {
            f"{group}: {key}": value
            for group in ("preprocessing", "platform")
            for key, value in (run.get(group) or {}).items()
        }
        | ({"data fingerprint": run["fingerprint"]} if "fingerprint" in run else {})
        for run in runs
    ]
    cells = [
        [key, *(json.dumps(of[key], ensure_ascii=False) if key in of else "" for of in settings)]
        for key in dict.fromkeys(key for of in settings for key in of)
    ]
    return list(map(title, runs)), cells
