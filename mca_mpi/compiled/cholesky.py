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
def _eliminate(factor: np.ndarray, slab: np.ndarray, done: int, step: int) -> None:
    """Solve for the next three rows. `done` is the number before them, from the end that `step`
    leads away from. Rows past the last are written to it first, and so do no harm."""
    n, first = len(factor), 0 if step > 0 else len(factor) - 1
    h = first + step * done
    i, j = h + step * min(1, n - 1 - done), h + step * min(2, n - 1 - done)
    a, b, c = load(slab, h * SLAB, WIDE), load(slab, i * SLAB, WIDE), load(slab, j * SLAB, WIDE)
    of_h, of_i, of_j = factor[h], factor[i], factor[j]
    for k in range(first, h, step):
        known, at = load(slab, k * SLAB, WIDE), np.uint64(k)
        a, b, c = a - known * of_h[at], b - known * of_i[at], c - known * of_j[at]
    a = a * (1 / of_h[h])
    b = (b - a * of_i[h]) * (1 / of_i[i])
    store(slab, j * SLAB, (c - a * of_j[h] - b * of_j[i]) * (1 / of_j[j]))
    store(slab, i * SLAB, b)
    store(slab, h * SLAB, a)


@unwrapped
def substitute(factor: np.ndarray, values: np.ndarray, slab: np.ndarray) -> None:
    """Solve in place for `values` (H, a multiple of SLAB). `slab` (H, SLAB) is scratch."""
    n_units, width = values.shape
    for d in range(0, width, SLAB):
        for h in range(n_units):
            store(slab, h * SLAB, load(values, h * width + d, WIDE))
        for step in (1, -1):
            for done in range(0, n_units, 3):
                _eliminate(factor, slab, done, step)
        for h in range(n_units):
            store(values, h * width + d, load(slab, h * SLAB, WIDE))


@cache
def _solver(dtype: str) -> Function:
    def solver(matrix: np.ndarray, ridge: float, values: np.ndarray, slab: np.ndarray) -> None:
        factorise(matrix, ridge)
        substitute(matrix.astype(values.dtype), values, slab)

    return variant(solver, dtype)
