"""What a projected row adds to the sums for the fields and the noise: as the general way does.

A field's terms are first added as int32, which take half the cache, and now and then carried over.
Each stands for a multiple of the sums' grid, so it does not matter when.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, unwrapped
from mca_mpi.compiled.lines import (
    INTS,
    Line,
    as_ints,
    load,
    magnitude,
    maximum,
    minimum,
    store,
    where_above,
    where_equal,
)
from mca_mpi.compiled.vector import aligned_zeros, prefetch
from mca_mpi.mca.search.graded.projected import Projection
from mca_mpi.mca.search.kernels.row import Row
from mca_mpi.mca.search.kernels.sums import LARGE, SMALL, Scales, Sums, on_grid

_NEARLY = 15 / 16
_LARGEST, _MOST_ROWS = 2.0**22, 511
"""Of a term, in steps; and the number of those that an int32 holds."""
_COARSEST, _STEPS_OF_NOISE = SMALL / _LARGEST, 256
_ROUNDER = np.float32(3 * _LARGEST)
"""With this added, the last bits of a float32 are those of the nearest integer."""
_ROUNDER_BITS = _ROUNDER.view(np.int32)


class Columns(NamedTuple):
    """The `Scales`, for values in units of the noise; and one thread's terms."""

    of_residuals: np.ndarray
    """To steps."""
    at_rest: np.ndarray
    """Both are float32, and as wide as a projected row."""
    steps: np.ndarray
    """(2, D): what 1 stands for in the `terms`. Each is a power of two."""
    constant: float
    """The noise's, over a whole row."""
    has_baseline: bool
    """Whether one is being learnt."""
    scales: Scales
    terms: np.ndarray
    """int32 (fields, 2, width): residuals and counts. A sum has only the first."""
    n_rows: np.ndarray
    """Behind each field's terms."""

    @classmethod
    def of(
        cls, it: Projection, scales: Scales, levels: np.ndarray, constant: float, has_baseline: bool
    ) -> "Columns":
        (n_units, width), n = it.fields.shape, len(levels)
        noise = scales.of_residuals[:n] * levels
        steps = np.ldexp(0.5, np.frexp(noise / _STEPS_OF_NOISE)[1])
        steps = np.clip(steps, np.spacing(scales.small_offset), _COARSEST)
        rows = aligned_zeros((2, width))
        rows[:, :n] = noise / steps, scales.at_rest[:n] / levels
        terms = aligned_zeros((n_units + 1, 2 - it.is_additive, width), np.int32)
        steps = np.array([steps, np.full(n, _COARSEST)][: terms.shape[1]])
        n_rows = np.zeros(n_units + 1, int)
        return cls(rows[0], rows[1], steps, constant, has_baseline, scales, terms, n_rows)


@unwrapped
def _carry(terms: np.ndarray, steps: np.ndarray, out: np.ndarray) -> None:
    for kind in range(len(steps)):
        for d in range(steps.shape[1]):
            out[kind, d] += terms[kind, d] * steps[kind, d]
            terms[kind, d] = 0


def carry_over(columns: Columns, sums: Sums) -> None:
    """At the end of a batch."""
    n_kinds, n = columns.steps.shape
    sums.fields[:, :n_kinds, :n] += columns.terms[..., :n] * columns.steps


@unwrapped
def expect(row: Row, sums: Sums) -> None:
    """Start fetching the sums for pairs of the row's units, which will likely stay."""
    units, n_fields = row.state.units, len(sums.covariances)
    for i in range(row.state.now.count if n_fields else 0):
        for j in range(i + 1):
            prefetch(sums.covariances, units[i] * n_fields + units[j], 1)
            prefetch(sums.pairs, units[i] * n_fields + units[j], 1)


@unwrapped
def add_row(
    row: Row, it: Projection, covariance: np.ndarray, weight: float, columns: Columns, sums: Sums
) -> None:
    """After `set_residuals`. A count that is the same for all columns stands after the last."""
    (units, amplitudes, _, now), residuals, squares = row.state, it.residuals, it.contest.second
    for d in range(len(squares)):
        squares[d] = residuals[d] * residuals[d]
    units[now.count], amplitudes[now.count] = len(it.fields), 1.0  # the baseline
    for i in range(now.count + columns.has_baseline):
        terms = columns.terms[units[i]]
        if it.is_additive:
            _add_summed(row, it, i, covariance, weight * amplitudes[i], columns, sums)
        else:
            _add_won(row, it, i, covariance[i, i], columns, terms)
        columns.n_rows[units[i]] += 1
        if columns.n_rows[units[i]] == _MOST_ROWS:
            _carry(terms, columns.steps, sums.fields[units[i]])
            columns.n_rows[units[i]] = 0
    errors, offset = sums.columns[0], columns.scales.large_offset
    for d in range(row.length):
        errors[d] += on_grid(np.float64(squares[d]), LARGE, offset)
    sums.columns[1, row.length] += 1


@inlined
def _add_rounded(terms: Line, out: np.ndarray, place: int) -> None:
    rounded = as_ints(minimum(maximum(terms, -_LARGEST), _LARGEST) + _ROUNDER) - _ROUNDER_BITS
    store(out, place, load(out, place) + rounded)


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
    """The engine brings in the covariances later, all at once. They fill the lower triangle."""
    (units, amplitudes, _, now), offset = row.state, columns.scales.small_offset
    out, residuals, factors = columns.terms[units[i]], it.residuals, columns.of_residuals
    for d in range(0, len(residuals), INTS):
        _add_rounded(load(residuals, d) * weight * load(factors, d), out, d)
    sums.fields[units[i], 1, row.length] += on_grid(weight * amplitudes[i], SMALL, offset)
    for j in range(i + 1 if i < now.count else 0):
        places = max(units[i], units[j]), min(units[i], units[j])
        sums.covariances[places] += on_grid(
            weight * amplitudes[j] * covariance[i, j], SMALL, offset
        )


@unwrapped
def _add_won(
    row: Row, it: Projection, i: int, variance: float, columns: Columns, out: np.ndarray
) -> None:
    """The `credit` of a maximum. The amplitude's variance is added to the squared residuals."""
    (y, means, squares, winners), factors = it.contest, columns.of_residuals
    is_unit, amplitude = i < row.state.now.count, row.state.amplitudes[i]
    field = it.fields[row.state.units[i] if is_unit else 0]
    weight = min(max(amplitude, -SMALL / abs(amplitude)), SMALL / abs(amplitude))
    for d in range(0, len(y), INTS):
        term, mean, old = load(field, d) * (amplitude * is_unit), load(means, d), load(squares, d)
        store(squares, d, where_equal(load(winners, d), i, old + term * term * variance, old))
        size, at_rest = magnitude(mean), load(columns.at_rest, d)
        needed = where_above(size, at_rest, size * _NEARLY, 0.0)
        weights = where_above(needed, magnitude(term), 0.0, weight)
        residual = load(y, d) - where_above(size, at_rest, mean, term)
        _add_rounded(weights * residual * load(factors, d), out, d)
        _add_rounded(weights * (amplitude / _COARSEST), out, len(y) + d)
