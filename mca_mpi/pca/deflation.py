"""The covariance that is left after earlier components, and the variance that each one adds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mca_mpi.pca.covariance import Covariance


def orthonormal(loadings: np.ndarray) -> np.ndarray:
    """Orthonormal rows, of which the first l span the first l loadings."""
    basis = np.linalg.qr(loadings.T)[0].T
    return basis * loadings.any(axis=0)  # Householder steps leave rounding error off the supports


@dataclass(frozen=True)
class Deflated:
    """PCP with P = I - QᵀQ, applied implicitly as C - QᵀB - BᵀQ.

    Q spans all earlier components: where supports overlap, projecting them out one after another
    would bring old directions back.
    """

    base: Covariance
    basis: np.ndarray
    partner: np.ndarray

    @classmethod
    def of(cls, base: Covariance, earlier: np.ndarray) -> Self:
        if len(earlier) == 0:
            return cls(base, earlier, earlier)
        basis = orthonormal(earlier)
        product = base.times(basis)
        return cls(base, basis, product - 0.5 * (product @ basis.T) @ basis)

    def project(self, loadings: np.ndarray) -> np.ndarray:
        return loadings - (loadings @ self.basis.T) @ self.basis if len(self.basis) else loadings

    def diagonal(self, of_base: np.ndarray) -> np.ndarray:
        return of_base - 2 * (self.basis * self.partner).sum(axis=0)

    def times(self, loadings: np.ndarray) -> np.ndarray:
        return self.project(self.base.times(self.project(loadings)))

    def columns(self, index: np.ndarray) -> np.ndarray:
        columns = self.base.columns(index)
        if len(self.basis):
            columns -= self.basis[:, index].T @ self.partner + self.partner[:, index].T @ self.basis
        return columns

    def block(self, index: np.ndarray) -> np.ndarray:
        if len(self.basis) == 0:
            return self.base.block(index)
        half = self.basis[:, index].T @ self.partner[:, index]
        return self.base.block(index) - half - half.T

    def restricted(self, index: np.ndarray) -> "Deflated":
        return _Part(self.base.restricted(index), self.basis[:, index], self.partner[:, index])


class _Part(Deflated):
    """Some of the columns. A projection would leave them, so the product is corrected instead."""

    def times(self, loadings: np.ndarray) -> np.ndarray:
        product = self.base.times(loadings)
        if len(self.basis):
            product -= (loadings @ self.partner.T) @ self.basis
            product -= (loadings @ self.basis.T) @ self.partner
        return product


def added_variance(covariance: Covariance, loadings: np.ndarray) -> np.ndarray:
    """What each adds to the span of those before it. A sum of wᵀCw would count overlaps twice."""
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
