"""The sum of weights of either sign (Eq. 4): binary sparse coding."""

from functools import cache
from typing import Any

import numpy as np

from mca_mpi.compiled.jit import bare, inlined, kernel, variant
from mca_mpi.compiled.vector import SLAB, WIDE, aligned_zeros, load, padded, store
from mca_mpi.mca.families.magnitude import start_spread
from mca_mpi.mca.families.maximum import EPSILON

__all__ = ["start_spread"]
NON_NEGATIVE = False


join = inlined(lambda first, second: first + second)


def mean(weights: np.ndarray, causes: np.ndarray) -> np.ndarray:
    """Unit by unit: in BLAS, a point's last bit would depend on the other points."""
    points = np.zeros((len(causes), weights.shape[1]), np.result_type(weights, causes))
    for unit in np.flatnonzero(causes.any(axis=0)):
        rows = np.flatnonzero(causes[:, unit])
        points[rows] += causes[rows, unit, None] * weights[unit]
    return points


def governs(weights: np.ndarray) -> np.ndarray:
    return np.ones(weights.shape, bool)


def lacking(y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return y - mean


def sum_shapes(n_units: int, n_features: int) -> list[tuple[int, ...]]:
    """Σ⟨s⟩·yᵀ, and the lower triangle of Σ⟨s·sᵀ⟩."""
    return [(n_units, n_features), (n_units, n_units)]


def update(old: np.ndarray, sums: list[np.ndarray], scale: float, floor: float) -> np.ndarray:
    right = sums[0] / scale + EPSILON * old.astype(float)
    return solve(sums[1], EPSILON, right).astype(np.float32)


def solve(
    lower: np.ndarray, ridge: float, right: np.ndarray, dtype: Any = np.float64
) -> np.ndarray:
    """X (H, D) with (A + ridge·I)·X = right, for a symmetric A given by its lower triangle.

    LAPACK's bits depend on its threads and on the processor. These steps have one order.
    """
    factor, n_features = np.array(lower.T, float, order="C"), right.shape[1]
    _factorise(factor, ridge)
    found = aligned_zeros((len(right), padded(n_features)), dtype)
    found[:, :n_features] = right
    slab = aligned_zeros((len(right), SLAB), dtype)
    _substitution(found.dtype.name)(factor.astype(dtype, copy=False), found, slab)
    return found[:, :n_features]


@kernel
def _factorise(matrix: np.ndarray, ridge: float) -> None:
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


@bare
def _eliminate(shares: np.ndarray, slab: np.ndarray, h: int, first: int, stop: int) -> None:
    values = load(slab, h * SLAB, WIDE)
    for k in range(first, stop):
        values = values - load(slab, k * SLAB, WIDE) * shares[np.uint64(k)]
    store(slab, h * SLAB, values * (1 / shares[h]))


@cache
def _substitution(dtype: str) -> Any:
    def substitute(factor: np.ndarray, values: np.ndarray, slab: np.ndarray) -> None:
        _substitute(factor, values, slab)

    return variant(substitute, dtype)


@bare
def _substitute(factor: np.ndarray, values: np.ndarray, slab: np.ndarray) -> None:
    n_units, width = values.shape
    for d in range(0, width, SLAB):
        for h in range(n_units):
            store(slab, h * SLAB, load(values, h * width + d, WIDE))
            _eliminate(factor[h], slab, h, 0, h)
        for h in range(n_units - 1, -1, -1):
            _eliminate(factor[h], slab, h, h + 1, n_units)
            store(values, h * width + d, load(slab, h * SLAB, WIDE))
