"""The loops of a graded maximum under Gaussian noise, in float32 and in units of the noise.

The term of largest magnitude wins each value, which for non-negative terms is their maximum.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import unwrapped
from mca_mpi.compiled.lines import (
    INTS,
    fill,
    load,
    magnitude,
    store,
    total,
    where_above,
    where_equal,
)
from mca_mpi.mca.search.kernels.draws import NONE


class Contest(NamedTuple):
    """Of the row at hand. Each array has its width, padded with zeros."""

    y: np.ndarray
    mean: np.ndarray
    second: np.ndarray
    """The mean without its winner."""
    winners: np.ndarray
    """Each one's place in the state, or NONE."""


@unwrapped
def decide(it: Contest, fields: np.ndarray, units: np.ndarray, amplitudes: np.ndarray) -> float:
    """Set the mean of these units, and return its loss."""
    y, means, seconds, winners, squares = it.y, it.mean, it.second, it.winners, fill(0.0)
    for d in range(0, len(y), INTS):
        mean, second, winner = fill(0.0), fill(0.0), fill(float(NONE))
        for i in range(len(units)):
            term = load(fields, units[i] * len(y) + d) * amplitudes[i]
            size, to_beat = magnitude(term), magnitude(mean)
            second = where_above(size, magnitude(second), term, second)
            second = where_above(size, to_beat, mean, second)
            mean = where_above(size, to_beat, term, mean)
            winner = where_above(size, to_beat, i, winner)
        store(means, d, mean)
        store(seconds, d, second)
        store(winners, d, winner)
        squares = squares + (load(y, d) - mean) * (load(y, d) - mean)
    return total(squares) / 2


@unwrapped
def tally(it: Contest, field: np.ndarray, place: int) -> tuple[float, float, float]:
    """The slope and the curvature in an active unit's amplitude, and the loss that it saves."""
    y, means, seconds, winners = it.y, it.mean, it.second, it.winners
    slope = curvature = saved = fill(0.0)
    for d in range(0, len(y), INTS):
        winner = load(winners, d)
        residual, without = load(y, d) - load(means, d), load(y, d) - load(seconds, d)
        weights = where_equal(winner, place, load(field, d), 0.0)
        slope, curvature = slope + weights * residual, curvature + weights * weights
        saved = where_equal(winner, place, saved + (without * without - residual * residual), saved)
    return total(slope), total(curvature), total(saved) / 2


@unwrapped
def challenge(
    it: Contest, field: np.ndarray, amplitude: float, leaves: int
) -> tuple[float, float, float]:
    """The same of an idle unit, once the one at the place `leaves` has gone."""
    y, means, seconds, winners = it.y, it.mean, it.second, it.winners
    slope = curvature = saved = fill(0.0)
    for d in range(0, len(y), INTS):
        mean = where_equal(load(winners, d), leaves, load(seconds, d), load(means, d))
        term = load(field, d) * amplitude
        size, to_beat = magnitude(term), magnitude(mean)
        residual, without = load(y, d) - term, load(y, d) - mean
        weights = where_above(size, to_beat, load(field, d), 0.0)
        slope, curvature = slope + weights * residual, curvature + weights * weights
        saved = where_above(size, to_beat, saved + (without * without - residual * residual), saved)
    return total(slope), total(curvature), total(saved) / 2


@unwrapped
def dot(one: np.ndarray, other: np.ndarray) -> float:
    sums = fill(0.0)
    for d in range(0, len(one), INTS):
        sums = sums + load(one, d) * load(other, d)
    return total(sums)
