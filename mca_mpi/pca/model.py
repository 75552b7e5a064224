"""Fitted components, and how they apply to rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mca_mpi.data.rows import RowSource, blocks
from mca_mpi.parallel import spans


@dataclass(frozen=True)
class Components:
    loadings: np.ndarray
    """(L, D), each of unit length, for columns that are centred and scaled."""
    explained_variance: np.ndarray
    """What each component adds to the variance of the spanned subspace."""
    zou_variance: np.ndarray
    """The variance of each score that the earlier scores do not predict."""
    total_variance: float
    mean: np.ndarray
    scale: np.ndarray
    n_samples: int
    """The rows with a weight above zero; 0 for a covariance matrix."""
    iterations: int

    @property
    def variance_ratio(self) -> np.ndarray:
        return self.explained_variance / self.total_variance


@dataclass(frozen=True)
class VariancePath:
    """The first component at each of several cardinalities."""

    cardinalities: np.ndarray
    variances: np.ndarray
    loadings: sparse.csr_array
    """(cardinalities, D)."""


def scores(
    rows: RowSource, loadings: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """The standardised rows (n, D) times the loadings: (n, L).

    Sparse products add their terms in column order, whatever else is in the batch. BLAS does not,
    and would change a row's last bits with its position.
    """
    weights = loadings / scale
    if sparse.issparse(rows):
        return sparse.csr_array(rows).sorted_indices() @ weights.T - (weights * mean).sum(axis=1)
    used = np.flatnonzero(weights.any(axis=0))
    packed = sparse.csr_array(weights[:, used])
    result = np.empty((len(rows), len(loadings)))
    for outer, band in blocks(rows):
        for part in spans(len(band), min(len(used), 4096), 1 << 16):
            result[outer][part] = (packed @ (band[part][:, used] - mean[used]).T).T
    return result


def reconstruct(
    scored: np.ndarray, loadings: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """The rows in the span of the loadings that have these scores (n, L)."""
    return scored @ np.linalg.pinv(loadings).T * scale + mean
