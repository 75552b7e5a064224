"""The variance that components explain. Summing wᵀCw would count shared variance twice."""

import numpy as np

from mca_mpi.pca.covariance import Covariance
from mca_mpi.pca.deflation import orthonormal


def added_variance(covariance: Covariance, loadings: np.ndarray) -> np.ndarray:
    """What each component adds to the variance of the subspace spanned by those before it."""
    basis = orthonormal(loadings)
    return np.maximum(np.einsum("ld,ld->l", covariance.times(basis), basis), 0)


def zou_variance(covariance: Covariance, loadings: np.ndarray) -> np.ndarray:
    """The variance of each score that earlier scores do not predict (Zou et al.'s QR form)."""
    left = covariance.times(loadings) @ loadings.T
    own = left.diagonal().copy()
    result = np.zeros(len(loadings))
    # A Cholesky factorisation that steps over zero pivots, which LAPACK's refuses.
    for row in range(len(loadings)):
        if left[row, row] > 1e-12 * own[row]:
            result[row] = left[row, row]
            left -= np.outer(left[row], left[row] / result[row])
    return result
