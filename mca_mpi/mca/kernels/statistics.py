"""The sums of the W update (Eqs. 9 and 10), exact in any order.

Every accumulator is float64 and starts at `offset`: see `add_on_grid`. `signs[t]` is 1 to add a
point, −1 to take an added point out again, and 0 to pass it over.
"""

from typing import Any

import numpy as np

from mca_mpi.compiled.arithmetic import add_on_grid, fma, larger, magnitude, odd, sqrt, widen
from mca_mpi.compiled.jit import inlined, kernel, subroutine
from mca_mpi.compiled.vector import LANES, load, prefetch, splat, store
from mca_mpi.mca.kernels.blocking import SLAB, WIDE
from mca_mpi.mca.kernels.posterior import list_states

u64 = np.uint64
_LEAST_RATIO = 1 / 16  # its 19th power is 1e-23: no weight, and still no denormal
_PAIR = 2 * LANES

# x**1.9 for x = S**-0.5, where S = Σ ratio**20 lies between 1 and γ <= 20.
POWER_SERIES = tuple(
    float(np.float32(coefficient))
    for coefficient in np.polynomial.Chebyshev.interpolate(lambda x: x**1.9, 7, (0.22, 1.0))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
)


@inlined
def _power_minus_095(sums: Any) -> Any:
    x = sqrt(1.0 / sums)
    c = POWER_SERIES
    high = fma(fma(fma(x, c[0], c[1]), x, c[2]), x, c[3])
    return fma(fma(fma(fma(high, x, c[4]), x, c[5]), x, c[6]), x, c[7])


@subroutine
def _add_responsibilities(
    weights: np.ndarray,
    units: np.ndarray,
    slots: np.ndarray,
    size: int,
    mass: float,
    shares: np.ndarray,
    powers: np.ndarray,
    upcoming: tuple[np.ndarray, np.ndarray],
) -> None:
    """Add q(s)·a_hd(s) of one state to the rows `slots` of `shares` (H′, Dp).

    With r = |W| / max |W|, a = r**19 · (Σ r**20)**-0.95, which cannot overflow. The units' rows
    of the `upcoming` arrays are fetched meanwhile.
    """
    width = weights.shape[1]
    for d in range(0, width, SLAB):
        largest = splat(1e-30, WIDE)
        for i in range(size):
            largest = larger(largest, magnitude(load(weights, units[slots[i]] * width + d, WIDE)))
        inverse = 1.0 / largest
        sums = splat(0.0, WIDE)
        for i in range(size):
            w = magnitude(load(weights, units[slots[i]] * width + d, WIDE))
            prefetch(upcoming[0], units[slots[i]] * width + d, WIDE)
            prefetch(upcoming[1], units[slots[i]] * width + d, WIDE)
            ratio = larger(larger(w, 1e-30) * inverse, _LEAST_RATIO)
            square = ratio * ratio
            fourth = square * square
            eighth = fourth * fourth
            power = (eighth * eighth) * (square * ratio)
            store(powers, i * SLAB, power)
            sums = fma(power, ratio, sums)
        factor = _power_minus_095(sums) * mass
        for i in range(size):
            at = slots[i] * width + d
            store(shares, at, fma(load(powers, i * SLAB, WIDE), factor, load(shares, at, WIDE)))


@kernel
def add_multi_unit(
    weights: np.ndarray,
    y: np.ndarray,
    observed: np.ndarray,
    signs: np.ndarray,
    candidates: np.ndarray,
    members: np.ndarray,
    sizes: np.ndarray,
    q: np.ndarray,
    limit: float,
    single_limit: float,
    offset: float,
    numerators: np.ndarray,
    denominators: np.ndarray,
    shares: np.ndarray,
    powers: np.ndarray,
    listed: np.ndarray,
) -> None:
    """Add the multi-unit states with q >= limit.

    The single-unit states of the units involved go along, and are zeroed in q.
    """
    first, width = weights.shape
    involved = np.empty(candidates.shape[1], np.bool_)
    for t in range(len(signs)):
        if signs[t] == 0:
            continue
        involved[:] = False
        units = candidates[t]
        for i in range(list_states(q, t, first, first + len(sizes), limit, listed)):
            s = listed[i] - first
            for slot in members[s, : sizes[s]]:
                if not involved[slot]:
                    involved[slot] = True
                    alone = q[t, units[slot]]
                    start = splat(alone if alone >= np.float32(single_limit) else 0.0, WIDE)
                    q[t, units[slot]] = 0
                    for d in range(0, width, SLAB):
                        store(shares, slot * width + d, start)
            mass = np.float64(q[t, listed[i]])
            size, sums = np.int64(sizes[s]), (numerators, denominators)
            _add_responsibilities(weights, units, members[s], size, mass, shares, powers, sums)
        sign = odd(signs[t])
        for j in range(len(units)):
            if involved[j]:
                for d in range(0, width, _PAIR):
                    share = load(shares, j * width + d, 2)
                    if len(observed):
                        share = share * load(observed, t * width + d, 2)
                    a = widen(share)
                    ay = a * widen(load(y, t * width + d, 2))
                    at = units[j] * width + d
                    store(numerators, at, add_on_grid(load(numerators, at, 2), ay, sign, offset))
                    store(denominators, at, add_on_grid(load(denominators, at, 2), a, sign, offset))


@kernel
def list_by_unit(
    q: np.ndarray,
    signs: np.ndarray,
    limit: float,
    points: np.ndarray,
    masses: np.ndarray,
    counts: np.ndarray,
    listed: np.ndarray,
) -> None:
    """For each unit, list the points (H, T) at which it alone has q >= limit, and sign·q."""
    counts[:] = 0
    for t in range(len(signs)):
        if signs[t] != 0:
            for i in range(list_states(q, t, 0, len(counts), limit, listed)):
                h = u64(listed[i])
                count = u64(counts[h])
                points[h, count] = t
                masses[h, count] = odd(signs[t] * np.float64(q[t, h]))
                counts[h] += 1


@kernel
def add_single_unit(
    y: np.ndarray,
    points: np.ndarray,
    masses: np.ndarray,
    counts: np.ndarray,
    offset: float,
    sums: np.ndarray,
    slab: np.ndarray,
) -> None:
    """Add Σ mass·y over each unit's listed points to its row of `sums`."""
    n, width = y.shape
    if counts.sum() < 12 * n:
        for h in range(len(counts)):
            for d in range(0, width if counts[h] else 0, SLAB):
                sum_ = load(sums, h * width + d, WIDE)
                for i in range(counts[h]):
                    values = widen(load(y, points[h, i] * width + d, WIDE))
                    sum_ = add_on_grid(sum_, values, masses[h, i], offset)
                store(sums, h * width + d, sum_)
        return
    # In the first iterations every unit has a share of every point: widen a slab of y once, and
    # keep it in cache for all of them.
    for d in range(0, width, SLAB):
        for t in range(n):
            store(slab, t * SLAB, widen(load(y, t * width + d, WIDE)))
        for h in range(len(counts)):
            sum_ = load(sums, h * width + d, WIDE)
            for i in range(counts[h]):
                sum_ = add_on_grid(
                    sum_, load(slab, points[h, i] * SLAB, WIDE), masses[h, i], offset
                )
            store(sums, h * width + d, sum_)


@kernel
def add_masses(masses: np.ndarray, counts: np.ndarray, offset: float, sums: np.ndarray) -> None:
    """Add each unit's listed masses to `sums` (H,)."""
    for h in range(len(counts)):
        added = 0.0
        for i in range(counts[h]):
            added += (masses[h, i] + offset) - offset
        sums[h] += added


@kernel
def add_rows(rows: np.ndarray, signs: np.ndarray, offset: float, sums: np.ndarray) -> None:
    """Add Σ sign·row to `sums`."""
    for t in range(len(signs)):
        if signs[t] != 0:
            for h in range(0, len(sums), _PAIR):
                values = widen(load(rows, t * len(sums) + h, 2))
                store(sums, h, add_on_grid(load(sums, h, 2), values, odd(signs[t]), offset))


@kernel
def drain(sums: np.ndarray, offset: float, first: int, last: int, out: np.ndarray) -> None:
    """Move what rows `first` to `last` of `sums` have gained into the unpadded `out`."""
    for h in range(first, last):
        gained, row = sums[h], out[h]
        for d in range(len(row)):
            row[d] += gained[d] - offset
        gained[:] = offset
