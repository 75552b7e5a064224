"""Runs that differ only in their seed: the units they share, and the spread of every figure."""

import json
from collections.abc import Iterator, Sequence
from itertools import permutations
from numbers import Real
from typing import Any

import numpy as np

from mca_mpi.analysis.comparison.recovery import MATCH_COSINE
from mca_mpi.analysis.study import Study
from mca_mpi.mca.replicates import Causes, likeness

# Options that may differ between the runs of one experiment.
_INCIDENTAL = {"seed", "init", "init_digest", "validation_fingerprint"}
_COMPARED = (
    "pi_h",
    "sigma",
    "free_energy",
    "dead_share",
    "receptive",
    "raw",
    "recovery",
    "reverse_correlation",
    "tuning",
    "held_out",
)


def _features(study: Study) -> tuple[str, ...]:
    return (study.model and study.model.description.feature_names) or ()


def _live_by_name(study: Study) -> Causes:
    """The live units, with named columns in the order of their names."""
    live, width = ~study.dead, study.weights.shape[1]
    if study.model:
        model = study.model
        known = study.usage / model.n_points if model.state.history else model.params.probabilities
        causes = Causes.of(model.params, known, live)
    else:  # a linear model's codes are as often negative as positive, so its fields share no mean
        halves = np.full(live.sum(), 0.5)
        causes = Causes(study.weights[live], halves, halves, np.ones(width))
    order = np.argsort(_features(study) or np.arange(width), kind="stable")
    return causes._replace(fields=causes.fields[:, order], variances=causes.variances[order])


def families(studies: Sequence[Study]) -> list[list[int]]:
    """The positions of each set of two or more studies that differ only in their seed."""
    found: dict[str, dict[Any, int]] = {}
    for position, study in enumerate(studies):
        config = {key: value for key, value in study.config.items() if key not in _INCIDENTAL}
        done = study.model and len(study.model.state.history)
        columns = study.weights.shape, sorted(_features(study))
        key = json.dumps([study.method, columns, done, config], sort_keys=True)
        # A copy of a run is no second seed, and would shrink the spread.
        found.setdefault(key, {}).setdefault(study.config.get("seed"), position)
    return [list(members.values()) for members in found.values() if len(members) > 1]


def spread(values: Sequence[float]) -> dict[str, Any]:
    """The mean, sample standard deviation and range of the finite values."""
    finite = [float(value) for value in values if np.isfinite(value)]
    return {
        "mean": np.mean(finite) if finite else np.nan,
        "sd": np.std(finite, ddof=1) if len(finite) > 1 else np.nan,
        "min": min(finite, default=np.nan),
        "max": max(finite, default=np.nan),
        "values": list(values),
    }


def _numbers(value: Any, path: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _numbers(inner, f"{path}.{key}")
    elif isinstance(value, Real):
        yield path, float(value)


def _shared_units(first: Study, second: Study) -> tuple[float, float]:
    """The share of live units with a live twin in `second`, and their median best likeness."""
    if first.dead.all() or second.dead.all():
        return np.nan, np.nan
    best = likeness(_live_by_name(first), _live_by_name(second)).max(axis=1)
    return float(np.mean(best >= MATCH_COSINE)), float(np.median(best))


def seed_summary(studies: Sequence[Study], entries: Sequence[dict[str, Any]]) -> list[dict]:
    """For each family, its matched units and the spread of the figures in its `entries`."""
    summary = []
    for members in families(studies):
        figures = [
            dict(pair for key in _COMPARED for pair in _numbers(entries[i].get(key), key))
            for i in members
        ]
        pairs = [_shared_units(studies[i], studies[j]) for i, j in permutations(members, 2)]
        summary.append(
            {
                "method": studies[members[0]].method,
                "numbers": [i + 1 for i in members],
                "names": [studies[i].name for i in members],
                "seeds": [studies[i].config.get("seed") for i in members],
                "matched_share": spread([share for share, _ in pairs]),
                "median_cosine": spread([cosine for _, cosine in pairs]),
                "spread": {
                    path: spread([of.get(path, np.nan) for of in figures]) for path in figures[0]
                },
            }
        )
    return summary
