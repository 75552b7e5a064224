"""The amplitudes of a row's active units: their mode, and Laplace's evidence for those units.

Fields are scaled here so that a typical amplitude is 1. The logs of the amplitudes are then normal
about the log of the row's size, which is normal too, and so is integrated out exactly.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, unwrapped, viewing
from mca_mpi.compiled.portable import dot, log
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.search.graded import projected
from mca_mpi.mca.search.graded.projected import Projection
from mca_mpi.mca.search.kernels.draws import perturbation
from mca_mpi.mca.search.kernels.moves import refresh
from mca_mpi.mca.search.kernels.row import Model, Row, apply, field
from mca_mpi.parts.loops import call_join

_MOST_STEPS, _MOST_RETREATS = 30, 5
MOST_CANDIDATES = 32
MOVE = np.dtype(
    [
        ("leaves", int),  # a place in the state, or NONE
        ("comes", int),  # a unit, or NONE
        ("amplitude", float),
        ("variance", float),  # of the log of the amplitude that comes
        ("gain", float),  # foreseen, until the move has been tried
        ("is_tried", bool),
    ],
    align=True,
)


class Slabs(NamedTuple):
    """What a graded model has beside its `Model`."""

    precisions: np.ndarray
    """(H,): of the log amplitudes."""
    log_odds: np.ndarray
    """(H, 2): of being on with a positive amplitude, and with a negative one."""
    either_sign: np.ndarray
    """(H,): whether the second is worth looking for."""
    size_precision: float
    projection: Projection
    alike: np.ndarray
    """(H,): the unit that is most like each."""
    additive: bool
    exclusive: bool
    tolerance: float
    """The nats that a further step may still promise."""


class Fit(NamedTuple):
    """One thread's arrays. After `settle`, the first six describe the row's state."""

    slopes: np.ndarray
    curvatures: np.ndarray
    jacobian: np.ndarray
    """Of the mean by each amplitude, unless the rule is additive."""
    logs: np.ndarray
    gradient: np.ndarray
    covariance: np.ndarray
    """Both are of the logs."""
    vectors: np.ndarray
    """(4, cap + 1), and `values` (4, width): scratch."""
    values: np.ndarray
    singles: np.ndarray
    """float32 (2, width), for the screen."""
    kept_units: np.ndarray
    kept_amplitudes: np.ndarray
    """The state that moves start from."""
    moves: np.ndarray
    outcomes: np.ndarray
    """The amplitudes of the kept units after each move that was tried."""
    messages: np.ndarray
    """(3, moves), for a posterior."""
    bars: np.ndarray
    """What a move must gain to matter, by the place that it frees; and a spare for NONE."""
    size: np.ndarray
    """While moves are listed: the mean and the precision of the log size, and the size there."""


def make_fit(model: Model) -> Fit:
    width, most = model.weights.shape[1], model.cap + 1
    n_moves = most + 3 * MOST_CANDIDATES
    shapes = width, width, (most, width), most, most, (most, most), (4, most), (4, width)
    kept = np.zeros(most, int), np.zeros(most)
    of_moves = np.zeros(n_moves, MOVE), np.zeros((n_moves, most)), np.zeros((3, n_moves))
    of_listing = np.zeros(most), np.zeros(3)
    arrays = (aligned_zeros(shape, float) for shape in shapes)
    return Fit._make((*arrays, aligned_zeros((2, width)), *kept, *of_moves, *of_listing))


@inlined
def log_odds(row: Row, slabs: Slabs, unit: int, amplitude: float) -> float:
    return slabs.log_odds[unit, int(amplitude < 0)] - perturbation(row.key, unit) / 256


@inlined
def log_size(row: Row, slabs: Slabs, fit: Fit) -> tuple[float, float]:
    """Its mean and its precision, given the amplitudes."""
    weighted, precision = 0.0, slabs.size_precision
    for i in range(row.state.now.count):
        own = slabs.precisions[row.state.units[i]]
        weighted, precision = weighted + own * fit.logs[i], precision + own
    return weighted / precision, precision


@unwrapped
def _loss(row: Row, slabs: Slabs, fit: Fit) -> float:
    """−log p(y, log amplitudes), less what does not depend on them."""
    if row.state.now.is_projected:
        row.state.now.loss = projected.loss(row, slabs.projection)
    else:
        refresh(row)
    squares = 0.0
    for i in range(row.state.now.count):
        fit.logs[i] = log(abs(row.state.amplitudes[i]))
        squares += slabs.precisions[row.state.units[i]] * fit.logs[i] * fit.logs[i]
    size, precision = log_size(row, slabs, fit)
    return row.state.now.loss + (squares - precision * size * size) / 2


@viewing
def direction(row: Row, slabs: Slabs, fit: Fit, place: int) -> np.ndarray:
    """The derivative of the mean by the amplitude at this place."""
    return field(row, row.state.units[place]) if slabs.additive else fit.jacobian[place]


@inlined
def multiply(one: np.ndarray, other: np.ndarray, out: np.ndarray, length: int) -> None:
    for d in range(length):
        out[d] = one[d] * other[d]


@unwrapped
def _invert(matrix: np.ndarray, size: int, least: np.ndarray) -> float:
    """In place, by Gauss and Jordan. Returns the log determinant; no pivot is below `least`."""
    log_determinant = 0.0
    for i in range(size):
        own = matrix[i]
        pivot, own[i] = max(own[i], least[i]), 1.0
        log_determinant += log(pivot)
        inverse = 1 / pivot
        for j in range(size):
            own[j] *= inverse
        for k in range(size):
            other = matrix[k]
            if k != i and other[i]:
                share, other[i] = other[i], 0.0
                for j in range(size):
                    other[j] -= share * own[j]
    return log_determinant


@unwrapped
def _linearise(row: Row, slabs: Slabs, fit: Fit) -> float:
    """Fill in the `Fit` at the present amplitudes. Returns the log of the Occam factor."""
    (units, amplitudes, mean, now), width, y = row.state, row.width, row.room.y
    slopes, curvatures, matrix, weighted = fit.slopes, fit.curvatures, fit.covariance, fit.values[0]
    if not now.is_projected:
        apply(row, row.model.noise.derivatives, mean, slopes, curvatures)
    for d in range(width if row.model.pools_zeros else 0):  # the expected one needs every zero
        curvatures[d] = curvatures[d] * y[d] / mean[d] if y[d] > 0 else 0.0
    (size, of_size), least, of_priors = log_size(row, slabs, fit), fit.vectors[0], 0.0
    for i in range(now.count):
        if not (slabs.additive or now.is_projected):
            weights = field(row, units[i])
            call_join(row.model.rule.slope, mean, weights, amplitudes[i], fit.jacobian[i], 0, width)
        own, precision = direction(row, slabs, fit, i), slabs.precisions[units[i]]
        if now.is_projected:
            projected.tally(row, slabs.projection, i)
            slope = slabs.projection.tallies[0, i]
        else:
            slope = dot(slopes, own, width)
            multiply(curvatures, own, weighted, width)
        fit.gradient[i] = amplitudes[i] * slope - precision * (fit.logs[i] - size)
        for j in range(i + 1):
            shared = 0.0
            if now.is_projected:
                shared = np.float64(slabs.projection.gram[units[i], units[j]]) * slabs.additive
                shared = slabs.projection.tallies[1, i] if i == j else shared
            elif i == j or not slabs.exclusive:
                shared = dot(weighted, direction(row, slabs, fit, j), width)
            by_size = precision * slabs.precisions[units[j]] / of_size
            matrix[i, j] = matrix[j, i] = amplitudes[i] * amplitudes[j] * shared - by_size
        matrix[i, i] += precision
        least[i] = 1e-13 * matrix[i, i]
        of_priors += log(precision)
    of_priors += log(slabs.size_precision / of_size)
    log_determinant, now.is_singular = _invert(matrix, now.count, least), False
    for i in range(now.count):
        now.is_singular |= not 0 < matrix[i, i] * least[i] < 1e-4
    return (of_priors - log_determinant) / 2


@unwrapped
def settle(row: Row, slabs: Slabs, fit: Fit) -> float:
    """Move the amplitudes to their mode by Gauss-Newton steps, and return the log evidence.

    That lacks the noise's constants, and the log probability that no unit is on.
    """
    (units, amplitudes, _, now), step, old = row.state, fit.vectors[1], fit.vectors[2]
    loss, occam, promised, retreats = _loss(row, slabs, fit), 0.0, 0.0, 0
    for done in range(_MOST_STEPS + 1):
        occam, promised, length = _linearise(row, slabs, fit), 0.0, 1.0
        for i in range(now.count):
            step[i], old[i] = 0.0, amplitudes[i]
            for j in range(now.count):
                step[i] += fit.covariance[i, j] * fit.gradient[j]
            promised += step[i] * fit.gradient[i] / 2
            length = min(length, 0.9 / max(-step[i], 1e-9), 30 / max(step[i], 1e-9))
        if not promised > slabs.tolerance or done == _MOST_STEPS:
            break
        # A step is taken in the amplitudes, not their logs: there, alike units trade on a line.
        before = loss
        for retreats in range(_MOST_RETREATS + 1):
            length *= retreats < _MOST_RETREATS
            for i in range(now.count):
                amplitudes[i] = old[i] * (1 + length * step[i])
            loss, length = _loss(row, slabs, fit), length / 3
            if loss <= before:
                break
        if retreats == _MOST_RETREATS:
            break
    evidence = occam - loss + min(promised, slabs.tolerance)
    for i in range(now.count):
        evidence += log_odds(row, slabs, units[i], amplitudes[i])
    return evidence
