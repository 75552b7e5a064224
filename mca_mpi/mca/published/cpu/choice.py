"""Choosing candidates from their scores."""

from functools import cache

import numpy as np

from mca_mpi.compiled.arithmetic import at_least, fold_minimum, least, lowest_bit, minimum
from mca_mpi.compiled.jit import Function, inlined, kernel, unwrapped, variant
from mca_mpi.compiled.vector import SLAB, WIDE, load, splat, store
from mca_mpi.mca.published.cpu.rules import join

u64 = np.uint64


@inlined
def lowest_of(values: np.ndarray) -> tuple[int, float]:
    """The first place of the least of whole slabs of values, and that value."""
    lowest = splat(np.inf, WIDE)
    for k in range(0, len(values), SLAB):
        lowest = minimum(lowest, load(values, k, WIDE))
    value = least(lowest)
    for k in range(0, len(values), SLAB):
        found = at_least(splat(value, WIDE), load(values, k, WIDE))
        if found:
            return k + lowest_bit(found), value
    return 0, value


@unwrapped
def list_up_to(values: np.ndarray, limit: float, most: int, out: np.ndarray) -> int:
    """The places of the values up to `limit`; or of the first few, and a count above `most`."""
    count = 0
    for k in range(0, len(values), SLAB):
        if not at_least(splat(limit, 1), fold_minimum(load(values, k, WIDE))):
            continue
        found = at_least(splat(limit, WIDE), load(values, k, WIDE))
        while found and count <= most:
            out[u64(count)] = k + lowest_bit(found)
            count, found = count + 1, found & (found - 1)
        if count > most:
            break
    return count


@kernel
def take_best(scores: np.ndarray, first: int, last: int, candidates: np.ndarray) -> None:
    """Fill `candidates[:, first:last]` with the lowest-scoring units not yet taken, best first.

    Ties go to the lower index. `scores` (n, Hp) is spoilt.
    """
    for t in range(len(candidates)):
        for slot in range(first):
            scores[t, candidates[t, slot]] = np.inf
        for slot in range(first, last):
            best = candidates[t, slot] = lowest_of(scores[t])[0]
            scores[t, best] = np.inf


@cache
def explain(rule: int) -> Function:
    """The kernel that joins one unit for each point to its explanation (n, Dp)."""

    def explain(weights: np.ndarray, units: np.ndarray, explanation: np.ndarray) -> None:
        width = weights.shape[1]
        for t in range(len(units)):
            for d in range(0, width, SLAB):
                w, at = load(weights, units[t] * width + d, WIDE), t * width + d
                store(explanation, at, join(rule, load(explanation, at, WIDE), w))

    return variant(explain, rule)
