"""Matrix products and bases whose bits, unlike those of BLAS, depend on no processor or thread."""

import math

import numpy as np

from mca_mpi.compiled.jit import unwrapped_kernel
from mca_mpi.compiled.portable import STRIDE, dot, nine_dots
from mca_mpi.compiled.vector import aligned_zeros

_ITERATIONS = 8
_BAND = 36  # rows that stay in the cache


def _padded(matrix: np.ndarray) -> np.ndarray:
    found = aligned_zeros((len(matrix), -(-matrix.shape[1] // STRIDE) * STRIDE), float)
    found[:, : matrix.shape[1]] = matrix
    return found


@unwrapped_kernel
def _multiply(one: np.ndarray, other: np.ndarray, out: np.ndarray) -> None:
    (n, width), m = one.shape, len(other)
    whole = n - n % 3, m - m % 3
    for band in range(0, whole[1], _BAND):
        for i in range(0, whole[0], 3):
            for j in range(band, min(band + _BAND, whole[1]), 3):
                for k, value in enumerate(nine_dots(one[i:], other[j:], width)):
                    out[i + k // 3, j + k % 3] = value
    for i in range(n):
        for j in range(whole[1] if i < whole[0] else 0, m):
            out[i, j] = dot(one[i], other[j], width)


def products(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """one·otherᵀ, in float64."""
    if len(one) < len(other):  # the smaller stays in the cache
        return products(other, one).T
    found = np.empty((len(one), len(other)))
    _multiply(first := _padded(one), first if other is one else _padded(other), found)
    return found


@unwrapped_kernel
def _gram_schmidt(rows: np.ndarray) -> None:
    width = rows.shape[1]
    for i in range(len(rows)):
        own = rows[i]
        before = dot(own, own, width)
        for j in range(i):
            other = rows[j]
            share = dot(own, other, width)
            for d in range(width):
                own[d] -= share * other[d]
        left = dot(own, own, width)
        factor = 1 / math.sqrt(left) if left > 1e-20 * before else 0.0
        for d in range(width):
            own[d] *= factor


def orthogonalised(rows: np.ndarray) -> np.ndarray:
    """Each row of length 1, at right angles to those before it; or 0 if it adds nothing to them."""
    found = _padded(rows)
    _gram_schmidt(found)
    return found[:, : rows.shape[1]]


def leading_directions(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, D): about the first right singular vectors, by orthogonal iteration."""
    by_row, by_column = _padded(rows), _padded(rows.T)
    found = np.ascontiguousarray(rng.standard_normal((rows.shape[1], count)))
    scores = np.empty((len(rows), count))
    for _ in range(_ITERATIONS):
        _multiply(by_row, _padded(orthogonalised(found.T)), scores)
        _multiply(by_column, _padded(scores.T), found)
    return orthogonalised(found.T)
