"""The covariance C, as a matrix or as the rows that it comes from. The search sees only this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Product = Callable[[np.ndarray], np.ndarray]


class Covariance(Protocol):
    def times(self, loadings: np.ndarray) -> np.ndarray:
        """`loadings @ C`, for (m, D): Xᵀy with y = Xw, which is the E-step and the M-step's sum."""

    def columns(self, index: np.ndarray) -> np.ndarray:
        """`C[index]`, as a new array."""

    def block(self, index: np.ndarray) -> np.ndarray:
        """`C[index][:, index]`, for a short index."""

    def restricted(self, index: np.ndarray) -> Product:
        """The product of a vector with that block, for an index of any length."""


def _used(loadings: np.ndarray) -> np.ndarray | slice:
    """The columns with a non-zero loading, if they are few enough to be worth picking out."""
    used = np.flatnonzero(loadings.any(axis=0))
    return used if 4 * len(used) < loadings.shape[1] else slice(None)


def restricted_by_padding(times: Product, index: np.ndarray, n_features: int) -> Product:
    def product(vector: np.ndarray) -> np.ndarray:
        padded = np.zeros((1, n_features))
        padded[0, index] = vector
        return times(padded)[0, index]

    return product


@dataclass(frozen=True)
class Matrix:
    """C itself, (D, D)."""

    values: np.ndarray

    def times(self, loadings: np.ndarray) -> np.ndarray:
        used = _used(loadings)
        return loadings[:, used] @ self.values[used]

    def columns(self, index: np.ndarray) -> np.ndarray:
        return self.values[index]

    def block(self, index: np.ndarray) -> np.ndarray:
        return self.values[index[:, None], index]

    def restricted(self, index: np.ndarray) -> Product:
        return (self.values if len(index) == len(self.values) else self.block(index)).dot


@dataclass(frozen=True)
class DenseRows:
    """C = ZᵀZ. Z is held as (D, n), so that the columns of a support are contiguous."""

    features: np.ndarray

    def times(self, loadings: np.ndarray) -> np.ndarray:
        used = _used(loadings)
        return (loadings[:, used] @ self.features[used]) @ self.features.T

    def columns(self, index: np.ndarray) -> np.ndarray:
        return self.features[index] @ self.features.T

    def block(self, index: np.ndarray) -> np.ndarray:
        part = self.features[index]
        return part @ part.T

    def restricted(self, index: np.ndarray) -> Product:
        part = self.features if len(index) == len(self.features) else self.features[index]
        return lambda vector: part @ (vector @ part)


@dataclass(frozen=True)
class SparseRows:
    """C = AᵀA - mmᵀ: centring is a correction of rank one, so A stays sparse."""

    by_row: Any
    by_column: Any
    offset: np.ndarray

    def times(self, loadings: np.ndarray) -> np.ndarray:
        used = _used(loadings)
        part = self.by_column if isinstance(used, slice) else self.by_column[:, used]
        step = max(1, (1 << 21) // max(1, part.shape[0]))  # bounds the dense (n, step) scores
        products = [
            (self.by_row.T @ (part @ loadings[start : start + step, used].T)).T
            for start in range(0, len(loadings), step)
        ]
        return np.vstack(products) - np.outer(loadings @ self.offset, self.offset)

    def columns(self, index: np.ndarray) -> np.ndarray:
        raw = (self.by_column[:, index].T @ self.by_row).toarray()
        return raw - np.outer(self.offset[index], self.offset)

    def block(self, index: np.ndarray) -> np.ndarray:
        part = self.by_column[:, index]
        return (part.T @ part).toarray() - np.outer(self.offset[index], self.offset[index])

    def restricted(self, index: np.ndarray) -> Product:
        part, offset = self.by_column[:, index], self.offset[index]
        return lambda vector: part.T @ (part @ vector) - offset * (offset @ vector)
