"""A report's figures as plain data: what summary.json holds, and the page's tables show."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from mca_mpi import __version__
from mca_mpi.analysis.comparison.recovery import as_generators, bars_found
from mca_mpi.analysis.fits.shapes import orientation_statistics, quartiles, shape_statistics
from mca_mpi.analysis.options import ReportOptions
from mca_mpi.analysis.physiology.reverse import ReverseCorrelation
from mca_mpi.analysis.physiology.tuning import RESPONSIVE, Tuning
from mca_mpi.analysis.seeds import seed_summary
from mca_mpi.analysis.study import Study
from mca_mpi.mca.settings import Settings
from mca_mpi.store.model import Model

KIND = "mca-mpi report"


def plain(value: Any) -> Any:
    """The same data in JSON's own types, with None for NaN and infinity."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def recovered_shapes(study: Study) -> np.ndarray:
    """(H, 2): nx and ny of the raw fields; NaN for dead units and poor fits."""
    shapes = study.raw_shapes
    return np.array([(s.gabor.nx, s.gabor.ny) if s.usable else (np.nan,) * 2 for s in shapes])


def _line_angle(shapes: np.ndarray) -> float:
    """The median direction of points in the nx/ny plane, in degrees."""
    return quartiles(np.degrees(np.arctan2(shapes[:, 1], shapes[:, 0])))["median"]


def _recovery(study: Study) -> dict[str, Any] | None:
    truth, matching = study.truth, study.matching
    if truth is None or matching is None:
        return None
    scores: dict[str, Any] = {
        "generators": len(truth.weights),
        "generating_pi_h": truth.pi * len(truth.weights),
        "generating_sigma": truth.sigma,
        "matched": matching.matched.sum(),
        "matched_share": matching.matched.mean(),
        "outlier_share": np.mean(~matching.matched),
        "generators_found": matching.found.sum(),
        "cosine": quartiles(matching.cosine),
    }
    if truth.shapes is None and study.model is not None:
        found = bars_found(as_generators(study.model.params), truth.weights)
        scores |= {"bars_found": found.sum(), "all_bars_found": found.all()}
    if truth.shapes is not None and study.raw_shapes:
        recovered = recovered_shapes(study)
        errors = np.abs(recovered / truth.shapes[matching.nearest] - 1)[matching.matched]
        for side, shapes in (("generating", truth.shapes), ("recovered", recovered)):
            scores[f"{side}_nx"], scores[f"{side}_ny"] = map(quartiles, shapes.T)
            scores[f"{side}_shape_angle"] = _line_angle(shapes)
        scores["nx_relative_error"], scores["ny_relative_error"] = map(quartiles, errors.T)
    return scores


def _run(model: Model) -> dict[str, Any]:
    history, params = model.state.history, model.params
    others = {"W", "unit_pi", "outlier_limits", *params.prior.parameters()}
    of_noise = {name: value for name, value in params.shown().items() if name not in others}
    return {
        "amplitudes": model.settings.amplitudes,
        "combine": params.rule.title,
        "noise_model": model.settings.noise_model,
        **{name: it if it is None else np.mean(it, dtype=float) for name, it in of_noise.items()},
        "choice": model.config.get("choice"),
        "finished": model.finished,
        "iterations": len(history),
        "planned_iterations": model.planned_iterations,
        "pi_h": params.causes_a_row,
        "free_energy": history[-1].free_energy if history else np.nan,
        "validation_free_energy": history[-1].validation_free_energy if history else np.nan,
        "preprocessing": model.description.preprocessing,
        "normalisation": model.description.normalisation,
        "fingerprint": model.fingerprint,
        "platform": model.platform,
    }


def _reverse(reverse: ReverseCorrelation) -> dict[str, Any]:
    return {
        "stimuli": reverse.n_stimuli,
        "measured_share": np.isfinite(reverse.cosine).mean(),
        "cosine": quartiles(reverse.cosine),
        "corrected_cosine": quartiles(reverse.corrected_cosine),
    }


def _tuning(tuning: Tuning, dead: np.ndarray) -> dict[str, Any]:
    responsive = (tuning.peak_response >= RESPONSIVE) & ~dead
    return {
        "responsive_share": responsive.mean(),
        "circular_variance": quartiles(tuning.circular_variance[responsive]),
        "preferred_frequency": quartiles(tuning.curves["frequency"].preferred[responsive]),
        "orientation": orientation_statistics(tuning.curves["orientation"].preferred[responsive]),
    }


def _truncation(settings: Settings) -> dict[str, Any]:
    cap = {"max_active": settings.max_active if settings.is_capped else None}
    if settings.method == "search":
        return cap | {"selection": "search", "candidates": None}
    return cap | {"selection": settings.selection, "candidates": settings.n_candidates}


def _entry(number: int, study: Study) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "number": number,
        "name": study.name,
        "method": study.method,
        "n_units": len(study.weights),
        "n_points": study.model.n_points if study.model else study.config["patches"],
        "dead": study.dead.sum(),
        "dead_share": study.dead.mean(),
        **(_run(study.model) if study.model else {}),
        "receptive": shape_statistics(study.shapes) if study.shapes else None,
        "raw": shape_statistics(study.raw_shapes) if study.raw_shapes else None,
        "recovery": _recovery(study),
        "reverse_correlation": study.reverse and _reverse(study.reverse),
        "tuning": study.tuning and _tuning(study.tuning, study.dead),
        "held_out": study.held_out and asdict(study.held_out),
        "config": study.config,
        "truncation": study.model and _truncation(study.model.settings),
    }
    if study.held_out:
        entry["held_out"]["points_of"] += 1  # a run's number, as everywhere in the report
    if study.basis:
        entry |= {"iterations": study.basis.iterations, "converged": study.basis.converged}
    return entry


def summarise(studies: Sequence[Study], options: ReportOptions) -> dict[str, Any]:
    entries = [_entry(number, study) for number, study in enumerate(studies, 1)]
    summary = {
        "kind": KIND,
        "package_version": __version__,
        "options": options.to_options(),
        "runs": entries,
        "seeds": seed_summary(studies, entries),
    }
    return plain(summary)
