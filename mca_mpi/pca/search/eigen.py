"""The leading eigenvector of a block of the covariance.

Where the largest eigenvalue is repeated, the answer is the start's projection on its eigenspace.
LAPACK and ARPACK return whichever vector rounding favours, which would vary with the rank count.
"""

from collections.abc import Callable

import numpy as np

from mca_mpi.pca.covariance import Covariance
from mca_mpi.pca.search.threshold import TIE, unit

Product = Callable[[np.ndarray], np.ndarray]
EXACT = 1e-14
_DIRECT_LIMIT = 24
_LANCZOS_STEPS = 120
_LANCZOS_ROUNDS = 40


def generic(size: int, seed: int = 0) -> np.ndarray:
    """A fixed unit vector that is orthogonal to nothing in particular."""
    return unit(np.random.default_rng(seed).uniform(0.5, 1.5, size))


def _direct(block: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray]:
    values, vectors = np.linalg.eigh(block)
    top = vectors[:, values >= values[-1] - TIE * abs(values[-1])]
    inside = start @ top
    if inside @ inside < 1e-12:
        inside = generic(len(start)) @ top
    return float(values[-1]), unit(top @ inside) if inside.any() else top[:, -1]


def lanczos(product: Product, start: np.ndarray, tol: float = EXACT) -> tuple[float, np.ndarray]:
    """Restarted Lanczos iteration with full reorthogonalisation, to a relative residual `tol`."""
    steps = min(len(start), _LANCZOS_STEPS)
    basis = np.empty((steps, len(start)))
    for _ in range(_LANCZOS_ROUNDS):
        basis[0] = unit(start)
        reduced = np.zeros((steps, steps))
        for size in range(1, steps + 1):
            known = basis[:size]
            rest = product(known[-1])
            reduced[size - 1, :size] = overlap = known @ rest
            rest = rest - overlap @ known
            rest -= (known @ rest) @ known
            length = np.sqrt(rest @ rest)
            exhausted = length <= 1e-13 * reduced.diagonal().max() or not length
            if exhausted or size % 4 == 0 or size == steps:
                value, mixture = _direct(reduced[:size, :size], np.eye(1, size)[0])
                start = mixture @ known
                if exhausted or size == len(start) or length * abs(mixture[-1]) <= tol * value:
                    return value, unit(start)
            if size < steps:
                basis[size] = rest / length
    return value, unit(start)


def leading(
    covariance: Covariance, support: np.ndarray, start: np.ndarray, tol: float = EXACT
) -> tuple[float, np.ndarray]:
    """The largest eigenvalue on `support` and its vector (D,), on the side of `start` (D,)."""
    if len(support) <= _DIRECT_LIMIT:
        value, vector = _direct(covariance.block(support), unit(start[support]))
    else:
        part = covariance.restricted(support)
        value, vector = lanczos(lambda it: part.times(it[None])[0], start[support], tol)
    loading = np.zeros(len(start))
    loading[support] = vector
    return value, loading
