"""The covariance C, as a matrix or as the rows that it comes from. The search sees only this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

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


def used_columns(loadings: np.ndarray) -> np.ndarray | slice:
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
        used = used_columns(loadings)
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
        used = used_columns(loadings)
        return (loadings[:, used] @ self.features[used]) @ self.features.T

    def columns(self, index: np.ndarray) -> np.ndarray:
        return self.features[index] @ self.features.T

    def block(self, index: np.ndarray) -> np.ndarray:
        part = self.features[index]
        return part @ part.T

    def restricted(self, index: np.ndarray) -> Product:
        part = self.features if len(index) == len(self.features) else self.features[index]
        return lambda vector: part @ (vector @ part)


class Chunk(NamedTuple):
    by_row: sparse.csr_array
    by_column: sparse.csc_array


@dataclass(frozen=True)
class SparseRows:
    """C = AᵀA - mmᵀ: centring is a correction of rank one, so A stays sparse.

    A is held in chunks of rows, whose scores stay in the cache however many rows there are.
    """

    chunks: tuple[Chunk, ...]
    offset: np.ndarray

    def times(self, loadings: np.ndarray) -> np.ndarray:
        used = used_columns(loadings)
        weights = np.ascontiguousarray(loadings[:, used].T)
        total = np.outer(-self.offset, loadings @ self.offset)
        for by_row, by_column in self.chunks:
            part = by_row if isinstance(used, slice) else by_column[:, used]
            total += by_row.T @ (part @ weights)
        return np.ascontiguousarray(total.T)

    def columns(self, index: np.ndarray) -> np.ndarray:
        total = np.outer(-self.offset[index], self.offset)
        for by_row, by_column in self.chunks:
            entries = (by_column[:, index].T @ by_row).tocoo()
            total[entries.row, entries.col] += entries.data
        return total

    def block(self, index: np.ndarray) -> np.ndarray:
        total = np.outer(-self.offset[index], self.offset[index])
        for _, by_column in self.chunks:
            part = by_column[:, index]
            total += (part.T @ part).toarray()
        return total

    def restricted(self, index: np.ndarray) -> Product:
        parts, offset = [by_column[:, index] for _, by_column in self.chunks], self.offset[index]
        pairs = [(part, part.T) for part in parts]
        return lambda v: sum((back @ (part @ v) for part, back in pairs), -offset * (offset @ v))
