"""The sums of the W update (Eqs. 9 and 10), exact in any order.

Every accumulator starts at `offset`: see `add_on_grid`. `signs[t]` is 1 to add a
point, −1 to take an added point out again, and 0 to pass it over.
"""

from functools import cache
from typing import Any

import numpy as np

from mca_mpi.compiled.arithmetic import add_on_grid, odd, widen
from mca_mpi.compiled.jit import kernel, variant
from mca_mpi.compiled.vector import LANES, SLAB, WIDE, load, splat, store
from mca_mpi.mca.published.cpu.arrays import ByUnit, Points, Sums, Units
from mca_mpi.mca.published.cpu.posterior import list_states

u64 = np.uint64
_PAIR = 2 * LANES


@cache
def add_multi_unit(rule: Any) -> Any:
    """The kernel that adds a maximum's multi-unit states whose q is at least the first of `limits`.

    The single-unit states of the units involved go along, and are zeroed in q.
    """

    def add_multi_unit(units: Units, points: Points, signs: Any, limits: Any, sums: Sums) -> None:
        (weights, _, members, sizes), (limit, single_limit) = units, limits
        y, observed, candidates, _, q, listed, _ = points
        offset, above, below, shares = sums[:4]
        first, width = weights.shape
        involved = np.empty(candidates.shape[1], np.bool_)
        for t in range(len(signs)):
            if signs[t] == 0:
                continue
            involved[:] = False
            chosen = candidates[t]
            for i in range(list_states(q, t, first, first + len(sizes), limit, listed)):
                s = listed[i] - first
                for slot in members[s, : sizes[s]]:
                    if not involved[slot]:
                        involved[slot] = True
                        alone = q[t, chosen[slot]]
                        start = splat(alone if alone >= np.float32(single_limit) else 0.0, WIDE)
                        q[t, chosen[slot]] = 0
                        for d in range(0, width, SLAB):
                            store(shares, slot * width + d, start)
                mass = np.float64(q[t, listed[i]])
                rule.add_responsibilities(weights, chosen, members[s, : sizes[s]], mass, sums)
            sign = odd(signs[t])
            for j in range(len(chosen)):
                if involved[j]:
                    for d in range(0, width, _PAIR):
                        share = load(shares, j * width + d, 2)
                        if len(observed):
                            share = share * load(observed, t * width + d, 2)
                        a = widen(share)
                        ay = a * widen(load(y, t * width + d, 2))
                        at = chosen[j] * width + d
                        store(above, at, add_on_grid(load(above, at, 2), ay, sign, offset))
                        store(below, at, add_on_grid(load(below, at, 2), a, sign, offset))

    return variant(add_multi_unit, rule.__name__)


@kernel
def list_by_unit(tile: Points, signs: np.ndarray, limit: float, lists: ByUnit) -> None:
    """For each unit, list the points at which it alone has q >= limit."""
    (points, masses, counts), q, listed = lists, tile.q, tile.listed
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
def add_single_unit(y: np.ndarray, lists: ByUnit, offset: float, sums: Any, slab: Any) -> None:
    """Add Σ mass·y over each unit's listed points to its row of `sums`."""
    (n, width), (points, masses, counts) = y.shape, lists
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
                values = load(slab, points[h, i] * SLAB, WIDE)
                sum_ = add_on_grid(sum_, values, masses[h, i], offset)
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
