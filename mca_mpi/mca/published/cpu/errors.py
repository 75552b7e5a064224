"""Squared errors of the multi-unit states, which follow the single-unit ones in `errors`.

Each kernel evaluates all states of the points `which`.
"""

from functools import cache

import numpy as np

from mca_mpi.compiled import sorting
from mca_mpi.compiled.arithmetic import as_bits, as_floats, fma, total, truncate
from mca_mpi.compiled.jit import Function, inlined, variant
from mca_mpi.compiled.vector import LANES, SLAB, WIDE, Vector, load, opaque, splat, store
from mca_mpi.mca.published.cpu.arrays import SLOTS, Points, Ranking, Units
from mca_mpi.mca.published.cpu.rules import join

u64 = np.uint64
_RUN = 8 * LANES


def cost_of_ranking(n_candidates: int, width: int) -> float:
    """By rough cycle counts, how many states could be evaluated directly in the same time."""
    cycles = 1.6 * width * (n_candidates - 1) + 0.7 * max(2**n_candidates, _RUN)
    return cycles / (10 + 1.3 * width / LANES) if 3 <= n_candidates <= SLOTS else np.inf


def table_size(n_candidates: int) -> int:
    return max(1 << n_candidates, _RUN)


@inlined
def _sum_over_subsets(table: np.ndarray) -> None:
    size = len(table)
    for i in range(0, size, _RUN):
        store(table, i, sorting.subset_sums(load(table, i, 8)))
    bit = _RUN
    while 4 * bit <= size:  # two bits a pass
        for group in range(0, size, 4 * bit):
            for i in range(group, group + bit, 2 * LANES):
                neither, high = load(table, i, 2), load(table, i + 2 * bit, 2)
                low = neither + load(table, i + bit, 2)
                store(table, i + bit, low)
                store(table, i + 2 * bit, high + neither)
                store(table, i + 3 * bit, load(table, i + 3 * bit, 2) + high + low)
        bit *= 4
    if bit < size:
        for i in range(0, bit, SLAB):
            store(table, i + bit, load(table, i + bit, WIDE) + load(table, i, WIDE))


@inlined
def _fixed_error(key: Vector, gain: float, target: Vector) -> Vector:
    miss = fma(as_floats(key), gain, target)
    return truncate(fma(miss, miss, 0.5))


@inlined
def _scatter(
    masks: np.ndarray, steps: np.ndarray, first: int, n_steps: int, table: np.ndarray
) -> None:
    """Add the steps of LANES / 2 pixels to the table. Loads are the limit, so each reads two."""
    for pair in range(LANES // 4):
        for k in range(n_steps):
            at = u64((first >> 1) + pair + k * (SLAB // 2))
            mask, step = masks[at], steps[at]
            table[np.uint32(mask)] += np.int32(step)
            table[mask >> u64(32)] += np.int32(step >> u64(32))


@cache
def by_ranking(n_candidates: int) -> Function:
    """The kernel whose cost does not depend on γ, for a maximum of non-negative weights.

    Rank the candidates at a pixel, and let e_k be the squared error of the k-th largest. A state
    that holds none of the k largest pays e_(k+1) − e_k more than one that holds the k-th. So that
    step is added to a table at the bit mask of the k largest, and a state's error is Σ e_1 plus
    the sum of the table over all subsets of the slots that it leaves out. The sums are in fixed
    point, where the steps cancel exactly and an overflow on the way does no harm.
    """
    n_steps = n_candidates - 2  # the last is never the larger of two

    def by_ranking(
        units: Units, points: Points, which: np.ndarray, bounds: np.ndarray, ranking: Ranking
    ) -> None:
        weights, first, (complements, room, table) = units.weights, len(units.weights), ranking
        y, candidates, errors, starts = points.y, points.candidates, points.errors, points.starts
        ranked, masks, steps = room[0], room[1], room[2]
        width = y.shape[1]
        mask_pairs, step_pairs = masks.view(u64), steps.view(u64)
        for t in which:
            for slot in range(n_candidates):
                starts[slot] = candidates[t, slot] * width
            gain = np.float32(np.sqrt(2.0**30 / bounds[t]))
            for i in range(0, len(table), SLAB):
                store(table, i, splat(0, WIDE))
            base = splat(0, 1)
            # While the vector units work on a slab, the integer units scatter the one before.
            new, old = 0, n_steps * SLAB
            for k in range(n_steps):
                store(steps, old + k * SLAB, splat(0, WIDE))
            for begin in range(0, width, SLAB):
                at = 0
                while at < SLAB:  # sorting fills the registers, so it has a loop of its own
                    keys = sorting.numbered(
                        as_bits(sorting.load_rows(weights, starts, begin + at, n_candidates))
                    )
                    sorting.store_rows(ranked, at, SLAB, sorting.sort_descending(keys))
                    _scatter(mask_pairs, step_pairs, old + (at >> 1), n_steps, table)
                    at = opaque(at + LANES)
                at = 0
                while at < SLAB:
                    target = load(y, t * width + begin + at, 1) * -gain
                    key, mask = load(ranked, at, 1), splat(0, 1)
                    error = _fixed_error(key, gain, target)
                    base = base + error
                    for k in range(n_steps):
                        mask = mask | (1 << (key & 15))
                        key, before = load(ranked, (k + 1) * SLAB + at, 1), error
                        error = _fixed_error(key, gain, target)
                        store(masks, new + k * SLAB + at, mask)
                        store(steps, new + k * SLAB + at, error - before)
                    _scatter(mask_pairs, step_pairs, old + ((SLAB + at) >> 1), n_steps, table)
                    at = opaque(at + LANES)
                new, old = old, new
            for at in range(0, SLAB, LANES // 2):
                _scatter(mask_pairs, step_pairs, old + at, n_steps, table)
            table[0] = total(base)
            _sum_over_subsets(table)
            unit = np.float32(1.0 / (np.float64(gain) * np.float64(gain)))
            for s in range(len(complements)):
                errors[t, u64(first + s)] = np.float32(table[complements[s]]) * unit

    return variant(by_ranking, n_candidates)


@cache
def directly(rule: int) -> Function:
    """The kernel that builds each state's mean from its parent's, for any H′."""

    def directly(units: Units, points: Points, which: np.ndarray, rows: np.ndarray) -> None:
        weights, _, members, sizes = units
        y, observed, candidates, errors = points[:4]
        first, width = weights.shape
        n_candidates = candidates.shape[1]
        for t in which:
            for slot in range(n_candidates):
                for d in range(0, width, SLAB):
                    w = load(weights, candidates[t, slot] * width + d, WIDE)
                    if len(observed):
                        w = w * load(observed, t * width + d, WIDE)
                    store(rows, slot * width + d, w)
            for s in range(len(sizes)):
                size = np.int64(sizes[s])
                # After the candidates, `rows` holds the latest state of each size.
                own = (n_candidates + size - 2) * width
                parent = members[s, 0] * width if size == 2 else own - width
                last = members[s, u64(size - 1)] * width
                error = splat(0.0, WIDE)
                for d in range(0, width, SLAB):
                    mean = join(rule, load(rows, parent + d, WIDE), load(rows, last + d, WIDE))
                    store(rows, own + d, mean)
                    miss = mean - load(y, t * width + d, WIDE)
                    error = fma(miss, miss, error)
                errors[t, u64(first + s)] = total(error)

    return variant(directly, rule)
