"""Symmetric linear systems, solved by steps that have one order.

LAPACK's bits depend on its threads and on the processor.
"""

from functools import cache

import numpy as np

from mca_mpi.compiled.jit import Function, unwrapped, variant
from mca_mpi.compiled.vector import SLAB, WIDE, aligned_zeros, load, padded, store


def solve(
    lower: np.ndarray, ridge: float, right: np.ndarray, dtype: type = np.float64
) -> np.ndarray:
    """X (H, D) with (A + ridge·I)·X = right, for a symmetric A given by its lower triangle."""
    factor, n_features = np.array(lower.T, float, order="C"), right.shape[1]
    found = aligned_zeros((len(right), padded(n_features)), dtype)
    found[:, :n_features] = right
    slab = aligned_zeros((len(right), SLAB), dtype)
    _solver(found.dtype.name)(factor, float(ridge), found, slab)
    return found[:, :n_features]


@unwrapped
def factorise(matrix: np.ndarray, ridge: float) -> None:
    """Cholesky's factor, from the upper triangle into both. No pivot falls below the ridge."""
    for h in range(len(matrix)):
        row = matrix[h, h:]
        for k in range(h):
            earlier, share = matrix[k, h:], matrix[h, k]
            for i in range(len(row) if share else 0):
                row[i] -= share * earlier[i]
        row[0] = np.sqrt(max(row[0], 0.0) + ridge)
        for i in range(1, len(row)):
            share = row[i] / row[0]
            row[i] = matrix[h + i, h] = share if abs(share) > 1e-12 else 0  # denormals are slow


@unwrapped
def _eliminate(shares: np.ndarray, slab: np.ndarray, h: int, first: int, stop: int) -> None:
    values = load(slab, h * SLAB, WIDE)
    for k in range(first, stop):
        values = values - load(slab, k * SLAB, WIDE) * shares[np.uint64(k)]
    store(slab, h * SLAB, values * (1 / shares[h]))


@unwrapped
def substitute(factor: np.ndarray, values: np.ndarray, slab: np.ndarray) -> None:
    """Solve in place for `values` (H, a multiple of SLAB). `slab` (H, SLAB) is scratch."""
    n_units, width = values.shape
    for d in range(0, width, SLAB):
        for h in range(n_units):
            store(slab, h * SLAB, load(values, h * width + d, WIDE))
            _eliminate(factor[h], slab, h, 0, h)
        for h in range(n_units - 1, -1, -1):
            _eliminate(factor[h], slab, h, h + 1, n_units)
            store(values, h * width + d, load(slab, h * SLAB, WIDE))


@cache
def _solver(dtype: str) -> Function:
    def solver(matrix: np.ndarray, ridge: float, values: np.ndarray, slab: np.ndarray) -> None:
        factorise(matrix, ridge)
        substitute(matrix.astype(values.dtype), values, slab)

    return variant(solver, dtype)
