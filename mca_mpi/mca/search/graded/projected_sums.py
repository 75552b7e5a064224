"""What a projected row adds to the sums for the fields and the noise: as the general way does."""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import unwrapped
from mca_mpi.mca.search.graded.projected import Projection
from mca_mpi.mca.search.kernels.row import Row
from mca_mpi.mca.search.kernels.sums import LARGE, SMALL, Scales, Sums, on_grid

_NEARLY, _BOUND = np.float32(15 / 16), np.float32(SMALL)


class Columns(NamedTuple):
    """The `Scales`, for values in units of the noise."""

    of_residuals: np.ndarray
    at_rest: np.ndarray
    """Both are float32 (D,)."""
    constant: float
    """The noise's, over a whole row."""
    has_baseline: bool
    """Whether one is being learnt."""


@unwrapped
def add_row(
    row: Row,
    it: Projection,
    covariance: np.ndarray,
    weight: float,
    columns: Columns,
    scales: Scales,
    sums: Sums,
) -> None:
    """Once its residuals are set. A count that is the same for all columns stands after the last."""
    (units, amplitudes, _, now), offset, length = row.state, scales.small_offset, row.length
    residuals, squares = it.residuals, it.contest.second
    for d in range(length):
        squares[d] = residuals[d] * residuals[d]
    units[now.count], amplitudes[now.count] = len(it.fields), 1.0  # the baseline
    for i in range(now.count + columns.has_baseline):
        if not it.is_additive:
            _add_winnings(row, it, i, covariance[i, i], columns, offset, sums.fields[units[i]])
            continue
        amplitude, out, factors = (
            weight * amplitudes[i],
            sums.fields[units[i], 0],
            columns.of_residuals,
        )
        factor = np.float32(amplitude)
        for d in range(length):
            out[d] += (
                min(max(factor * residuals[d] * factors[d], -_BOUND), _BOUND) + offset
            ) - offset
        sums.fields[units[i], 1, length] += on_grid(amplitude * amplitudes[i], SMALL, offset)
        for j in range(
            now.count if i < now.count else 0
        ):  # the engine brings these in, all at once
            shared = amplitude * amplitudes[j] * covariance[i, j]
            sums.covariances[units[i], units[j]] += on_grid(shared, SMALL, offset)
    errors = sums.columns[0]
    for d in range(length):
        errors[d] += on_grid(np.float64(squares[d]), LARGE, scales.large_offset)
    sums.columns[1, length] += 1


@unwrapped
def _add_winnings(
    row: Row,
    it: Projection,
    place: int,
    variance: float,
    columns: Columns,
    offset: float,
    out: np.ndarray,
) -> None:
    """The `credit` of a maximum. The amplitude's variance is added to the squared residuals."""
    (y, mean, squares, winners), factors, at_rest = (
        it.contest,
        columns.of_residuals,
        columns.at_rest,
    )
    is_unit, amplitude = place < row.state.now.count, row.state.amplitudes[place]
    field, scale = (
        it.fields[row.state.units[place] if is_unit else 0],
        np.float32(amplitude * is_unit),
    )
    weight = min(max(amplitude, -SMALL / abs(amplitude)), SMALL / abs(amplitude))
    factor, count, spread = (
        np.float32(weight),
        on_grid(weight * amplitude, SMALL, offset),
        np.float32(variance),
    )
    residuals, counts, shares, zero, own = (
        out[0],
        out[1],
        it.residuals,
        np.float32(0),
        np.float32(place),
    )
    for d in range(row.length):
        term, rests = scale * field[d], abs(mean[d]) <= at_rest[d]
        squares[d] += spread * term * term if winners[d] == own else zero
        share = min(
            max(factor * (y[d] - (term if rests else mean[d])) * factors[d], -_BOUND), _BOUND
        )
        shares[d] = share if rests | (abs(term) >= _NEARLY * abs(mean[d])) else np.float32(np.inf)
    for d in range(row.length):
        residuals[d] += (shares[d] + offset) - offset if shares[d] <= _BOUND else 0.0
        counts[d] += count if shares[d] <= _BOUND else 0.0
