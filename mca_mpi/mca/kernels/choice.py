"""Choosing candidates from their scores."""

import numpy as np

from mca_mpi.compiled.arithmetic import at_least, least, lowest_bit, minimum, stronger
from mca_mpi.compiled.jit import kernel
from mca_mpi.compiled.vector import load, splat, store
from mca_mpi.mca.kernels.blocking import SLAB, WIDE


@kernel
def take_best(scores: np.ndarray, n: int, first: int, last: int, candidates: np.ndarray) -> None:
    """Fill `candidates[:, first:last]` with the lowest-scoring units not yet taken, best first.

    Ties go to the lower index. `scores` (T, Hp) is spoilt.
    """
    width = scores.shape[1]
    for t in range(n):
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


@kernel
def explain(
    weights: np.ndarray, candidates: np.ndarray, slot: int, n: int, explanation: np.ndarray
) -> None:
    """Add the unit in `slot` to each point's explanation (T, Dp)."""
    width = weights.shape[1]
    for t in range(n):
        for d in range(0, width, SLAB):
            w = load(weights, candidates[t, slot] * width + d, WIDE)
            store(explanation, t * width + d, stronger(load(explanation, t * width + d, WIDE), w))
