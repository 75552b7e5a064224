"""What a projected row adds to the sums for the fields and the noise: as the general way does."""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import unwrapped
from mca_mpi.mca.search.graded.projected import Projection
from mca_mpi.mca.search.kernels.row import Row
from mca_mpi.mca.search.kernels.sums import LARGE, SMALL, Scales, Sums, on_grid

_NEARLY, _BOUND, _NO_SHARE = np.float32(15 / 16), np.float32(SMALL), np.float32(np.inf)


class Columns(NamedTuple):
    """The `Scales`, for values in units of the noise."""

    of_residuals: np.ndarray
    at_rest: np.ndarray
    """Both are float32 (D,)."""
    constant: float
    """The noise's, over a whole row."""
    has_baseline: bool
    """Whether one is being learnt."""
    scales: Scales


@unwrapped
def add_row(
    row: Row, it: Projection, covariance: np.ndarray, weight: float, columns: Columns, sums: Sums
) -> None:
    """After `set_residuals`. A count that is the same for all columns stands after the last."""
    (units, amplitudes, _, now), residuals, squares = row.state, it.residuals, it.contest.second
    for d in range(row.length):
        squares[d] = residuals[d] * residuals[d]
    units[now.count], amplitudes[now.count] = len(it.fields), 1.0  # the baseline
    for i in range(now.count + columns.has_baseline):
        if it.is_additive:
            _add_summed(row, it, i, covariance, weight * amplitudes[i], columns, sums)
        else:
            _add_won(row, it, i, np.float32(covariance[i, i]), columns, sums.fields[units[i]])
    errors, offset = sums.columns[0], columns.scales.large_offset
    for d in range(row.length):
        errors[d] += on_grid(np.float64(squares[d]), LARGE, offset)
    sums.columns[1, row.length] += 1


@unwrapped
def _add_summed(
    row: Row,
    it: Projection,
    i: int,
    covariance: np.ndarray,
    weight: float,
    columns: Columns,
    sums: Sums,
) -> None:
    """The engine brings in the covariances later, all at once."""
    (units, amplitudes, _, now), offset = row.state, columns.scales.small_offset
    out, residuals, factors = sums.fields[units[i], 0], it.residuals, columns.of_residuals
    for d in range(row.length):
        term = np.float32(weight) * residuals[d] * factors[d]
        out[d] += (min(max(term, -_BOUND), _BOUND) + offset) - offset
    sums.fields[units[i], 1, row.length] += on_grid(weight * amplitudes[i], SMALL, offset)
    for j in range(now.count if i < now.count else 0):
        shared = weight * amplitudes[j] * covariance[i, j]
        sums.covariances[units[i], units[j]] += on_grid(shared, SMALL, offset)


@unwrapped
def _add_won(
    row: Row, it: Projection, i: int, variance: np.float32, columns: Columns, out: np.ndarray
) -> None:
    """The `credit` of a maximum. The amplitude's variance is added to the squared residuals."""
    (y, mean, squares, winners), (factors, at_rest, _, _, scales) = it.contest, columns
    is_unit, amplitude = i < row.state.now.count, row.state.amplitudes[i]
    field, shares = it.fields[row.state.units[i] if is_unit else 0], it.residuals
    weight = min(max(amplitude, -SMALL / abs(amplitude)), SMALL / abs(amplitude))
    for d in range(row.length):
        term, rests = np.float32(amplitude * is_unit) * field[d], abs(mean[d]) <= at_rest[d]
        squares[d] += variance * term * term if winners[d] == np.float32(i) else np.float32(0)
        share = np.float32(weight) * (y[d] - (term if rests else mean[d])) * factors[d]
        share = min(max(share, -_BOUND), _BOUND)
        shares[d] = share if rests | (abs(term) >= _NEARLY * abs(mean[d])) else _NO_SHARE
    residuals, counts, offset = out[0], out[1], scales.small_offset
    count = on_grid(weight * amplitude, SMALL, offset)
    for d in range(row.length):
        residuals[d] += (shares[d] + offset) - offset if shares[d] < _NO_SHARE else 0.0
        counts[d] += count if shares[d] < _NO_SHARE else 0.0
