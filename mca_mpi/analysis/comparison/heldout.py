"""Runs compared by free energy on the same held-out points, under one inference setting.

A run's own free energy depends on its truncation as much as on its parameters, so it cannot
rank runs that differ in selection, H′ or γ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import on_root
from mca_mpi.parallel.workers import Workers
from mca_mpi.store.model import Model

_BLOCK = 250
_LEAST_LEVEL = 0.7
"""From here on, a Gaussian's densities at the whole numbers add up to 1, within 0.02%."""


@dataclass(frozen=True)
class HeldOut:
    free_energy: float
    """Nats a point."""
    standard_error: float
    behind_best: float
    """Below the best run on the same points; NaN where no other run shares them."""
    behind_best_error: float
    """Of that difference, paired by point."""
    n_points: int
    points_of: int
    """The position of the run whose held-out points were used."""
    own_points: bool
    """Whether this run held out the same points. If not, it may have been trained on them."""
    selection: str
    """Or "search"."""
    candidates: int | None
    max_active: int | None


def _comparable(first: Model, second: Model) -> bool:
    """Whether the first's held-out points mean the same to the second."""
    if second.params.noise.is_positive() and (np.asarray(first.validation) < 0).any():
        return False
    truths = [model.truth and model.truth.weights.tobytes() for model in (first, second)]
    return (
        first.description == second.description
        and first.params.n_features == second.params.n_features
        and truths[0] == truths[1]
    )


def _evidence(
    model: Model, rows: np.ndarray, common: dict[str, Any], workers: Workers
) -> np.ndarray:
    settings = model.settings.for_inference(common | {"missing": bool(np.isnan(rows).any())})
    on_root(workers.comm, lambda: warm_up(model.params, settings))

    def score(block: int) -> np.ndarray:
        part = rows[block * _BLOCK : (block + 1) * _BLOCK]
        return infer(part, model.params, settings).evidence

    return np.concatenate(workers.map(score, -(-len(rows) // _BLOCK))).astype(np.float64)


def _setting(common: Settings, runs: list[Settings]) -> dict[str, Any]:
    if common.method == "search":
        return {"method": "search", "max_active": common.max_active}
    candidates = min(common.n_candidates, *(run.n_units for run in runs))
    selection = "greedy" if any(run.either_sign for run in runs) else common.selection
    sizes = {"candidates": candidates, "max_active": min(common.max_active, candidates)}
    return common.to_options() | sizes | {"method": "published", "selection": selection}


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
    return float(values.mean()), float(error)


def compare(models: Sequence[Model], common: Settings, workers: Workers) -> dict[int, HeldOut]:
    """Scores by position in `models`. A collective.

    Runs on the same kind of data are scored on the points of the first of them that has some.
    H′ and γ shrink to fit the smallest of those runs.
    """
    scores: dict[int, HeldOut] = {}
    for owner, source in enumerate(models):
        rows = source.validation
        if owner in scores or rows is None or not len(rows):
            continue
        group = {i: model for i, model in enumerate(models) if _comparable(source, model)}
        setting = _setting(common, [model.settings for model in group.values()])
        shown = setting.get("selection", "search"), setting.get("candidates")
        cap = setting["max_active"] if common.is_capped else None
        evidence = {i: _evidence(model, rows, setting, workers) for i, model in group.items()}
        best = max(evidence.values(), key=lambda values: values.mean())
        for i, values in evidence.items():
            mean, error = _mean_and_error(values)
            behind, paired = _mean_and_error(best - values) if len(group) > 1 else (np.nan, np.nan)
            held = group[i].validation
            own = held is not None and np.array_equal(held, rows, equal_nan=True)
            scores[i] = HeldOut(mean, error, behind, paired, len(rows), owner, own, *shown, cap)
    return scores


def caveat(names: Sequence[str], models: Sequence[Model], scores: dict[int, HeldOut]) -> str | None:
    """A warning, if runs of different models look more comparable than they are."""
    for i, j in permutations(scores, 2):
        first, second = models[i].settings, models[j].settings
        if scores[i].points_of != scores[j].points_of:
            if (first.combine, second.combine) == ("max", "sum"):
                return (
                    f"{names[i]} and {names[j]} are not models of the same rows, so their held-out "
                    "free energies cannot be compared. On images, learn the sum with --on-off, or "
                    "the maximum with --signed"
                )
        elif first.noise.discrete and models[j].params.noise.level < _LEAST_LEVEL:
            return (
                f"{names[j]} has a σ below {_LEAST_LEVEL}, so its density at whole counts is no "
                f"probability, and its held-out free energy cannot be compared with {names[i]}'s"
            )
    return None
