"""The covariance of rows that are too large to copy: each product centres them anew."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mca_mpi.data.rows import Index, Rows, blocks
from mca_mpi.parallel import spans
from mca_mpi.pca.covariance import Product, restricted_by_padding, used_columns

_BAND_ROWS, _BAND_VALUES = 256, 1 << 23
_TILE_VALUES = 1 << 16
_GATHERED_VALUES = 1 << 23


@dataclass(frozen=True)
class StreamedRows:
    """C = ZᵀZ, for Z = roots · (rows − mean) · factors, of which only a tile exists at a time."""

    rows: Rows | np.ndarray
    mean: np.ndarray
    factors: np.ndarray
    roots: np.ndarray

    def _bands(self) -> Iterator[tuple[slice, np.ndarray]]:
        return blocks(self.rows, step=max(1, min(_BAND_ROWS, _BAND_VALUES // len(self.mean))))

    def _tiles(
        self, band: np.ndarray, index: Index = slice(None)
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The centred columns `index`, and their places in it."""
        mean = self.mean[index]
        for part in spans(len(mean), len(band), _TILE_VALUES):
            tile = band[:, part if isinstance(index, slice) else index[part]].astype(float, "C")
            tile -= mean[part]
            yield part, tile

    def _product(self, index: Index, weights: np.ndarray | None) -> np.ndarray:
        """`weights @ C[index]`, or `C[index]` itself, but for the factors."""
        total = np.zeros((len(self.mean[index] if weights is None else weights), len(self.mean)))
        for rows, band in self._bands():
            tiles = self._tiles(band, index)
            if weights is None:
                scores = np.hstack([np.empty((len(band), 0)), *(tile for _, tile in tiles)]).T
            else:
                start = np.zeros((len(weights), len(band)))
                scores = sum((weights[:, part] @ tile.T for part, tile in tiles), start)
            scores = scores * self.roots[rows] ** 2
            for part, tile in self._tiles(band):
                total[:, part] += scores @ tile
        return total

    def _row_by_row(self, weights: np.ndarray) -> np.ndarray:
        """The product for one vector: a few whole rows are centred once for both of its halves."""
        total = np.zeros_like(weights)
        buffer = np.empty((max(1, _TILE_VALUES // len(self.mean)), len(self.mean)))
        for rows, band in self._bands():
            shares = self.roots[rows] ** 2
            for part in spans(len(band), 1, len(buffer)):
                tile = buffer[: part.stop - part.start]
                tile[:] = band[part]
                tile -= self.mean
                total += np.dot(weights @ tile.T * shares[part], tile)
        return total

    def times(self, loadings: np.ndarray) -> np.ndarray:
        if len(loadings) == 1:
            return self._row_by_row(loadings * self.factors) * self.factors
        used = used_columns(loadings)
        return self._product(used, loadings[:, used] * self.factors[used]) * self.factors

    def columns(self, index: np.ndarray) -> np.ndarray:
        return self._product(index, None) * self.factors * self.factors[index, None]

    def _gathered(self, index: np.ndarray) -> Iterator[np.ndarray]:
        for rows, band in self._bands():
            yield (band[:, index] - self.mean[index]) * self.factors[index] * self.roots[rows, None]

    def block(self, index: np.ndarray) -> np.ndarray:
        return sum((part.T @ part for part in self._gathered(index)), np.zeros((len(index),) * 2))

    def restricted(self, index: np.ndarray) -> Product:
        if len(index) * len(self.roots) > _GATHERED_VALUES:
            return restricted_by_padding(self.times, index, len(self.mean))
        parts = list(self._gathered(index))
        return lambda vector: sum(((part @ vector) @ part for part in parts), np.zeros(len(index)))
