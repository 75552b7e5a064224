"""The sums of the W update (Eqs. 9 and 10), exact in any order.

Every accumulator starts at `offset`: see `add_on_grid`. `signs[t]` is 1 to add a
point, −1 to take an added point out again, and 0 to pass it over.
"""

import numpy as np

from mca_mpi.compiled.arithmetic import add_on_grid, odd, widen
from mca_mpi.compiled.jit import kernel
from mca_mpi.compiled.vector import LANES, SLAB, WIDE, load, opaque, prefetch, splat, store
from mca_mpi.mca.published.cpu.arrays import ByUnit, Limits, Points, Sums, Units
from mca_mpi.mca.published.cpu.posterior import list_states
from mca_mpi.mca.published.cpu.rules import add_responsibilities

u64 = np.uint64
_PAIR = 2 * LANES
_DEPTH = 2 if LANES == 16 else 1
"""Four units' sums of so many vectors fill half of the registers."""
_RUN = 80  # points, whose part of a slab stays in the first-level cache


@kernel
def add_multi_unit(
    units: Units, points: Points, signs: np.ndarray, limits: Limits, sums: Sums
) -> None:
    """Add a maximum's multi-unit states whose q is at least its limit.

    The single-unit states of the units involved go along, and are zeroed in q.
    """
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
            add_responsibilities(weights, chosen, members[s, : sizes[s]], mass, sums)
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
def add_single_unit(
    y: np.ndarray, lists: ByUnit, offset: float, sums: np.ndarray, slab: np.ndarray
) -> None:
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
    # Where many units share each point, widen a slab of y once, and keep it in cache for them all.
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
def add_every_unit(
    points: Points,
    signs: np.ndarray,
    limit: float,
    n_features: int,
    room: np.ndarray,
    sums: Sums,
    alone: np.ndarray,
) -> None:
    """`list_by_unit`, `add_single_unit` and `add_masses` as one matrix product.

    That is for the first iterations, in which every unit has a share of every point.
    """
    y, q, n, width, offset = points.y, points.q, len(signs), points.y.shape[1], sums.offset
    out, slab, masses, last = sums.numerators, sums.slab, room.reshape(-1), len(sums.numerators) - 1
    for t in range(n):
        for h in range(u64(last + 4 & -4)):
            is_listed = signs[t] != 0 and q[t, h] >= np.float32(limit) and h <= last
            mass = odd(signs[t] * np.float64(q[t, h])) if is_listed else 0.0
            masses[(h & u64(-4 % 2**64)) * u64(n) + u64(4 * t) + (h & u64(3))] = mass
            alone[h] += (mass + offset) - offset
    for d in range(0, n_features if n else 0, _DEPTH * LANES):
        for begin in range(0, n, _RUN):
            count = min(_RUN, n - begin)
            for t in range(count):
                store(slab, t * _DEPTH * LANES, widen(load(y, (begin + t) * width + d, _DEPTH)))
            for h in range(0, last + 1, 4):
                rows = (
                    h * width,
                    min(h + 1, last) * width,
                    min(h + 2, last) * width,
                    min(h + 3, last) * width,
                )
                a, b = load(out, rows[0] + d, _DEPTH), load(out, rows[1] + d, _DEPTH)
                c, e = load(out, rows[2] + d, _DEPTH), load(out, rows[3] + d, _DEPTH)
                for row in rows:
                    prefetch(out, row + 4 * width + d, _DEPTH)
                at, t = u64(h * n + 4 * begin), 0
                while t < count:
                    values = load(slab, t * _DEPTH * LANES, _DEPTH)
                    a = add_on_grid(a, values, masses[at], offset)
                    b = add_on_grid(b, values, masses[at + u64(1)], offset)
                    c = add_on_grid(c, values, masses[at + u64(2)], offset)
                    e = add_on_grid(e, values, masses[at + u64(3)], offset)
                    at, t = at + u64(4), opaque(t + 1)
                store(out, rows[3] + d, e)  # a row that stands for a missing one is written first
                store(out, rows[2] + d, c)
                store(out, rows[1] + d, b)
                store(out, rows[0] + d, a)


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
def drain(sums: np.ndarray, offset: float, base: np.ndarray, adds: bool, out: np.ndarray) -> None:
    """Move what `sums` have gained to the unpadded `out`: add it, or write it plus `base` (H,)."""
    for h in range(len(out)):
        gained, row, start = sums[h], out[h], base[h]
        for d in range(len(row)):
            row[d] = (gained[d] - offset) + (row[d] if adds else start)
        for d in range(len(gained)):
            gained[d] = offset
