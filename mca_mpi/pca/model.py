"""Fitted components, and how they apply to rows."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from mca_mpi.data.rows import RowSource, blocks
from mca_mpi.parallel import spans

STABLE = 0.9
"""The least stability of a component that is not marked unstable."""
VALIDATION = np.dtype(
    [
        ("component", int),
        ("cardinality", int),
        ("variance", float),
        ("error", float),
        ("chosen", bool),
    ]
)
"""A K that was tried for a component: its held-out variance, and the standard error of that
variance's distance from the best."""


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
    rivals: np.ndarray | None = None
    """(L, D), if some component is nearly tied with a different one. Other rows are zero."""
    rival_ratio: np.ndarray | None = None
    """A rival's variance over its component's."""
    validation: np.ndarray | None = None
    """A `VALIDATION` table, if K was chosen."""
    stability: np.ndarray | None = None
    """The mean absolute cosine between a component and its match in a replicate."""
    selection_frequency: np.ndarray | None = None
    """(L, D): the share of those matches that use a feature."""
    upper_bound: np.ndarray | None = None
    """`explained_variance`, raised by the gap that branch and bound has left."""

    @property
    def gap(self) -> np.ndarray | None:
        return None if self.upper_bound is None else self.upper_bound / self.explained_variance - 1

    @property
    def variance_ratio(self) -> np.ndarray:
        return self.explained_variance / self.total_variance


EVIDENCE = tuple(it.name for it in fields(Components) if it.default is None)
"""The fields that a fit may lack."""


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
