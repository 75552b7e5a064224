"""The posterior over the states that the search found, from the true values, in float64.

The grid only chose the states. So the evidence is a sum of true joint probabilities of distinct
states, and a lower bound.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.compiled.jit import replaceable, subroutine, unwrapped, variant
from mca_mpi.mca.search.kernels.explore import N_STATES, Found
from mca_mpi.mca.search.kernels.tile import NONE

_PARTS = 16  # of a sum, on any processor


class Exact(NamedTuple):
    form: Any
    weights: np.ndarray
    """float32 (H, D). In a maximum, none is below `least` (D,), the mean of no cause."""
    least: np.ndarray
    log_odds: np.ndarray
    precision: float


@replaceable
def prepare(model: Exact, best: np.ndarray, values: Any, owners: Any) -> None:
    """Each value's winner and runner-up. Of equal magnitudes, the lower unit wins."""
    first, second, of_first, of_second = values[0], values[1], owners[0], owners[1]
    for d in range(len(first)):
        first[d] = second[d] = model.least[d]
        of_first[d] = of_second[d] = NONE - 1
    for unit in best:
        row = model.weights[unit]
        for d in range(len(row) if unit != NONE else 0):
            if abs(row[d]) > abs(first[d]):
                second[d], of_second[d], first[d], of_first[d] = first[d], of_first[d], row[d], unit
            elif abs(row[d]) > abs(second[d]):
                second[d], of_second[d] = row[d], unit


@replaceable
def mean_after(model: Exact, move: np.ndarray, values: Any, owners: Any, out: Any) -> None:
    leaves, comes, row = np.int32(move[0]), np.int32(move[1]), model.weights[move[1]]
    first, second, of_first, of_second = values[0], values[1], owners[0], owners[1]
    for d in range(len(out)):
        out[d] = second[d] if of_first[d] == leaves else first[d]
    for d in range(len(out) if comes != NONE else 0):
        owner = of_second[d] if of_first[d] == leaves else of_first[d]
        wins = (abs(row[d]) > abs(out[d])) | ((abs(row[d]) == abs(out[d])) & (comes < owner))
        out[d] = row[d] if wins else out[d]


@replaceable
def term(model: Exact, y: float, mean: float) -> float:
    """One value's loss."""
    return (y - mean) * (y - mean)


@unwrapped
def _loss(model: Exact, y: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> float:
    """`squares` is padded with zeros to a multiple of `_PARTS`."""
    for d in range(len(mean)):
        squares[d] = term(model, np.float64(y[d]), mean[d]) if y[d] == y[d] else 0.0
    size = len(squares)
    while size > _PARTS:  # fold the upper part onto the lower
        half = size // (2 * _PARTS) * _PARTS
        upper, size = squares[size - half :], size - half
        for d in range(half):
            squares[d] += upper[d]
    summed = 0.0
    for d in range(_PARTS):
        summed += squares[d]
    for d in range(len(mean), len(squares)):
        squares[d] = 0
    return summed


@unwrapped
def _list_state(best: np.ndarray, move: np.ndarray, out: np.ndarray) -> None:
    size, comes = 0, move[1]
    for unit in best:
        if comes != NONE and (unit == NONE or unit > comes):
            out[size], size, comes = comes, size + 1, NONE
        if unit != NONE and unit != move[0]:
            out[size], size = unit, size + 1
    if comes != NONE:
        out[size] = comes


@cache
def weigher(form: str) -> Any:
    def weigh(model: Exact, rows: Any, found: Found, out: Any) -> None:
        """Fill the fields of a `Posterior`, but for the constant terms of the evidence."""
        _weigh(model, rows, found, out)

    return variant(weigh, form)


@subroutine
def _weigh(model: Exact, rows: Any, found: Found, out: Any) -> None:
    evidence, errors, marginals, means, states, log_probabilities = out
    (flat, step, n_features), log_odds = rows, model.log_odds
    values, owners = np.empty((2, n_features)), np.empty((2, n_features), np.int32)
    mean, squares = np.empty(n_features), np.zeros(-(-n_features // _PARTS) * _PARTS)
    joints, losses, q = np.empty(N_STATES), np.empty(N_STATES), np.empty(N_STATES)
    for n in range(len(evidence)):
        best, moves, (n_listed, n_weighty) = found.best[n], found.moves[n], found.counts[n]
        n_weighed, prior = max(n_weighty, min(n_listed, states.shape[1])), 0.0
        prepare(model, best, values, owners)
        for unit in best:
            prior += log_odds[unit] if unit != NONE else 0.0
        for i in range(n_weighed):
            mean_after(model, moves[i], values, owners, mean)
            losses[i] = _loss(model, flat[n * step :], mean, squares)
            joints[i] = prior - model.precision * losses[i]
            joints[i] -= log_odds[moves[i, 0]] if moves[i, 0] != NONE else 0.0
            joints[i] += log_odds[moves[i, 1]] if moves[i, 1] != NONE else 0.0
        top, mass, loss = joints[0], 0.0, 0.0
        for i in range(n_weighty):
            top = max(top, joints[i])
        for i in range(n_weighty):
            q[i] = math.exp(joints[i] - top)
            mass, loss = mass + q[i], loss + q[i] * losses[i]
        evidence[n], errors[n] = top + math.log(mass), loss / mass
        _describe(best, moves, q[:n_weighty], mass, marginals[n])
        for d in range(means.shape[1]):
            squares[d] = 0.0
        for i in range(n_weighty if means.shape[1] else 0):
            mean_after(model, moves[i], values, owners, mean)
            for d in range(n_features):
                squares[d] += q[i] * mean[d]
        for d in range(means.shape[1]):
            means[n, d] = squares[d] / mass
        for place in range(min(n_weighed, states.shape[1])):
            likeliest = 0
            for i in range(n_weighed):
                likeliest = i if joints[i] > joints[likeliest] else likeliest
            _list_state(best, moves[likeliest], states[n, place])
            log_probabilities[n, place] = min(joints[likeliest] - top - math.log(mass), 0.0)
            joints[likeliest] = -np.inf


@unwrapped
def _describe(best: np.ndarray, moves: np.ndarray, q: np.ndarray, mass: float, out: Any) -> None:
    """The marginals, if `out` has room for them."""
    for h in range(len(out)):
        out[h] = 0
    for i in range(len(q) if len(out) else 0):
        if moves[i, 1] != NONE:
            out[moves[i, 1]] = min(out[moves[i, 1]] + q[i] / mass, 1.0)
    for unit in best:
        if unit != NONE and len(out):
            held = 0.0
            for i in range(len(q)):
                held += q[i] if moves[i, 0] != unit else 0.0
            out[unit] = held / mass
