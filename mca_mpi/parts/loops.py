"""A part's functions of single numbers, compiled into loops over a row.

The engine calls the loops by their addresses. So it is compiled once for all models, and a further
part costs a second or two.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import carray, types
from numba.extending import register_jitable

from mca_mpi.compiled.jit import Function, kernel
from mca_mpi.compiled.pointers import DOUBLES, FLOATS, INDICES, Slot

_COUNT, _NUMBER = types.intp, types.float64
_OF_NOISE = Slot(DOUBLES, DOUBLES, DOUBLES, _COUNT, DOUBLES, DOUBLES, _COUNT)
_JOIN = Slot(DOUBLES, DOUBLES, _NUMBER, DOUBLES, _COUNT, _COUNT)
_CREDIT = Slot(DOUBLES, _NUMBER, *[DOUBLES] * 5, _COUNT, _COUNT)
_SCREEN = Slot(FLOATS, FLOATS, INDICES, *[DOUBLES] * 3, _NUMBER, FLOATS, FLOATS, _COUNT, _COUNT)
call_noise, call_join, call_credit = _OF_NOISE.call, _JOIN.call, _CREDIT.call
call_screen = _SCREEN.call
Array = np.ndarray
_MOST_COLUMNS = 64  # only the shape of a view: none of it is read that the part does not ask for


class NoiseLoops(NamedTuple):
    """Each takes (y, mean, columns, their width, first result, second result, length)."""

    losses: int
    derivatives: int
    constants: int
    statistics: int


class RuleLoops(NamedTuple):
    join: int
    credit: int
    slope: int
    screen: int


@cache
def _compilable(function: Function) -> Function:
    return register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function)


@cache
def noise_loops(
    loss: Function,
    derivatives: Function,
    constant: Function,
    statistic: Function,
    limits: tuple[float, float],
    label: str | None,
) -> NoiseLoops:
    loss, derivatives, constant, statistic = map(
        _compilable, (loss, derivatives, constant, statistic)
    )
    # A mean stays just inside the limits, where every value is possible.
    low, high = limits
    low, high = low + 1e-30, high - 1e-6 * (high - low) if math.isfinite(high - low) else high

    def losses(
        y: Array, mean: Array, table: Array, width: int, out: Array, _: Array, n: int
    ) -> None:
        columns = carray(table, (_MOST_COLUMNS, width))
        for d in range(n):
            value = loss(y[d], min(max(mean[d], low), high), columns[:, d])
            out[d] = value if y[d] == y[d] else 0.0

    def slopes(
        y: Array, mean: Array, table: Array, width: int, out: Array, more: Array, n: int
    ) -> None:
        columns = carray(table, (_MOST_COLUMNS, width))
        for d in range(n):
            slope, curvature = derivatives(y[d], min(max(mean[d], low), high), columns[:, d])
            out[d], more[d] = (slope, curvature) if y[d] == y[d] else (0.0, 0.0)

    def fixed(
        y: Array, mean: Array, table: Array, width: int, out: Array, _: Array, n: int
    ) -> None:
        columns = carray(table, (_MOST_COLUMNS, width))
        for d in range(n):
            value = constant(y[d], columns[:, d])
            out[d] = value if y[d] == y[d] else 0.0

    def sums(
        y: Array, mean: Array, table: Array, width: int, out: Array, more: Array, n: int
    ) -> None:
        columns = carray(table, (_MOST_COLUMNS, width))
        for d in range(n):
            value, weight = statistic(y[d], min(max(mean[d], low), high), columns[:, d])
            out[d], more[d] = (value, weight) if y[d] == y[d] else (0.0, 0.0)

    return NoiseLoops(*(_OF_NOISE.address(it, label) for it in (losses, slopes, fixed, sums)))


@cache
def rule_loops(join: Function, credit: Function, slope: Function, label: str | None) -> RuleLoops:
    join, credit, slope = map(_compilable, (join, credit, slope))

    def joins(mean: Array, field: Array, factor: float, out: Array, in_place: int, n: int) -> None:
        # Two loops, since one would not be vectorised where `out` is `mean`.
        for d in range(n if in_place else 0):
            out[d] = join(out[d], factor * field[d])
        for d in range(0 if in_place else n):
            out[d] = join(mean[d], factor * field[d])

    def credits(
        field: Array,
        factor: float,
        mean: Array,
        residuals: Array,
        rest: Array,
        shares: Array,
        own: Array,
        positive: int,
        n: int,
    ) -> None:
        for d in range(n):
            at_rest = abs(mean[d]) <= rest[d]
            term = factor * field[d]
            shares[d], own[d] = credit(term, mean[d], residuals[d], at_rest, positive != 0)

    def by_amplitude(mean: Array, field: Array, factor: float, out: Array, _: int, n: int) -> None:
        """The derivative of the mean by the unit's amplitude."""
        for d in range(n):
            out[d] = slope(factor * field[d], mean[d]) * field[d]

    def screen(
        by_column: Array,
        amplitudes: Array,
        places: Array,
        mean: Array,
        slopes: Array,
        curvatures: Array,
        size: float,
        first: Array,
        second: Array,
        n_units: int,
        n: int,
    ) -> None:
        """For each unit, Σ slope·change and Σ curvature·change² of the mean if it joined."""
        factor = np.float32(size)
        for d in range(n):
            now, rise = np.float32(mean[d]), np.float32(slopes[d])
            root, start = np.float32(math.sqrt(curvatures[d])), places[d] * n_units
            for h in range(n_units):
                change = (
                    np.float32(join(now, factor * (amplitudes[h] * by_column[start + h]))) - now
                )
                first[h] += change * rise
                second[h] += (change * root) * (change * root)

    addresses = _JOIN.address(joins, label), _CREDIT.address(credits, label)
    return RuleLoops(*addresses, _JOIN.address(by_amplitude, label), _SCREEN.address(screen, label))


@kernel
def join_rows(join: int, weights: Array, causes: Array, means: Array) -> None:
    for n in range(len(means)):
        for h in range(len(weights)):
            if causes[n, h]:
                call_join(join, means[n], weights[h], causes[n, h], means[n], 1, means.shape[1])


@kernel
def tabulate(
    loop: int, columns: Array, rows: Array, means: Array, second: bool, out: Array
) -> None:
    """Fill `out` with the first or the second result of one of a noise's loops."""
    width = rows.shape[1]
    unused = np.empty(width)
    for n in range(len(rows)):
        results = (unused, out[n]) if second else (out[n], unused)
        call_noise(loop, rows[n], means[n], columns, width, results[0], results[1], width)
