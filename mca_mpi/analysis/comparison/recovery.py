"""How well learnt units recover known generators, or the units of another run."""

from dataclasses import dataclass

import numpy as np

from mca_mpi.mca.params import DEAD_USAGE, Params
from mca_mpi.store.model import Model

MATCH_COSINE = 0.9


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine of each field of `first` with each of `second`; 0 where one is all zeros."""

    def directions(fields: np.ndarray) -> np.ndarray:
        rows = np.asarray(fields, np.float64).reshape(len(fields), -1)
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        return rows / np.where(norms > 0, norms, 1)

    return directions(first) @ directions(second).T


@dataclass(frozen=True)
class Matching:
    """Each unit's nearest reference field."""

    nearest: np.ndarray
    cosine: np.ndarray
    found: np.ndarray
    """For each reference field, whether some unit is within cosine 0.9 of it."""

    @property
    def matched(self) -> np.ndarray:
        return self.cosine >= MATCH_COSINE


def match(weights: np.ndarray, reference: np.ndarray, any_sign: bool = False) -> Matching:
    """Each unit's nearest reference field, by cosine.

    Parameters
    ----------
    weights : ndarray of shape (H, D)
    reference : ndarray of shape (G, D)
    any_sign : bool
        Whether a field and its negative are the same, as in a linear model.

    Returns
    -------
    Matching
        `nearest` and `cosine` for each unit, and whether each reference was `found` within 0.9.
    """
    table = cosines(weights, reference)
    table = np.abs(table) if any_sign else table
    return Matching(table.argmax(axis=1), table.max(axis=1), table.max(axis=0) >= MATCH_COSINE)


def bars_found(weights: np.ndarray, truth_weights: np.ndarray) -> np.ndarray:
    """For each bar, whether a unit's mean absolute difference is below a tenth of its height."""
    units = np.asarray(weights, np.float64)
    return np.array(
        [np.abs(units - bar).mean(axis=1).min() < 0.1 * np.abs(bar).max() for bar in truth_weights]
    )


def all_bars_found(weights: np.ndarray, truth_weights: np.ndarray) -> bool:
    """Whether some unit stands for each bar: its mean distance is below a tenth of the height.

    Parameters
    ----------
    weights : ndarray of shape (H, D)
    truth_weights : ndarray of shape (bars, D)
    """
    return bool(bars_found(weights, truth_weights).all())


def as_generators(params: Params) -> np.ndarray:
    """W, with 0 where a weight hardly rises above the background, as a generator has it."""
    if params.rule.additive or not params.noise.is_positive():
        return params.weights
    return np.where(params.weights > 2 * params.resting, params.weights, 0)


def dead_units(model: Model) -> np.ndarray:
    """The units with Σ_n q(s_h = 1) < 1. None before the first iteration, when usage is unknown."""
    return (model.state.usage < DEAD_USAGE) & bool(model.state.history)


def describe_recovery(model: Model) -> str:
    """One line on how well a run on generated data found its generators."""
    if (truth := model.truth) is None:
        raise ValueError("the model has no known generators")
    weights, count = as_generators(model.params), len(truth.weights)
    if truth.shapes is None:
        found = int(bars_found(weights, truth.weights).sum())
        text = f"all {count} bars found" if found == count else f"{found} of {count} bars found"
    else:
        matching = match(weights, truth.weights)
        text = (
            f"{matching.matched.sum()} of {len(weights)} units ({matching.matched.mean():.0%}) "
            f"within cosine {MATCH_COSINE} of a generator, {matching.found.sum()} of {count} "
            f"generators found, {dead_units(model).sum()} units dead"
        )
    text += f"; πH {model.params.causes_a_row:.2f} (generating {truth.pi * count:.2f})"
    if np.isnan(model.params.noise.level + truth.sigma):
        return text
    return f"{text}, σ {model.params.noise.level:.3g} (generating {truth.sigma:.3g})"
