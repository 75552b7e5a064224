"""Choosing candidates from their scores."""

from functools import cache
from typing import Any

import numpy as np

from mca_mpi.compiled.arithmetic import at_least, least, lowest_bit, minimum
from mca_mpi.compiled.jit import kernel, variant
from mca_mpi.compiled.vector import SLAB, WIDE, load, splat, store
from mca_mpi.mca.families.family import Rule


@kernel
def take_best(scores: np.ndarray, first: int, last: int, candidates: np.ndarray) -> None:
    """Fill `candidates[:, first:last]` with the lowest-scoring units not yet taken, best first.

    Ties go to the lower index. `scores` (n, Hp) is spoilt.
    """
    width = scores.shape[1]
    for t in range(len(candidates)):
        for slot in range(first):
            scores[t, candidates[t, slot]] = np.inf
        for slot in range(first, last):
            lowest = splat(np.inf, WIDE)
            for h in range(0, width, SLAB):
                lowest = minimum(lowest, load(scores, t * width + h, WIDE))
            lowest = splat(least(lowest), WIDE)
            best = 0
            for h in range(0, width, SLAB):
                found = at_least(lowest, load(scores, t * width + h, WIDE))
                if found:
                    best = h + lowest_bit(found)
                    break
            candidates[t, slot] = best
            scores[t, best] = np.inf


@cache
def explain(rule: Rule) -> Any:
    """The kernel that joins one unit for each point to its explanation (n, Dp)."""

    def explain(weights: np.ndarray, units: np.ndarray, explanation: np.ndarray) -> None:
        width = weights.shape[1]
        for t in range(len(units)):
            for d in range(0, width, SLAB):
                w, at = load(weights, units[t] * width + d, WIDE), t * width + d
                store(explanation, at, rule.join(load(explanation, at, WIDE), w))

    return variant(explain, rule.__name__)
