"""The covariance of rows that are too large to copy: each product reads them anew."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mca_mpi.data.rows import Index, Rows, blocks
from mca_mpi.parallel import spans
from mca_mpi.pca.covariance import Covariance, DenseRows, Selected, used_columns

_BAND_ROWS, _BAND_VALUES = 256, 1 << 23
_TILE_VALUES, _STRIP_VALUES = 1 << 16, 1 << 20
_GATHERED_VALUES = 1 << 23


@dataclass(frozen=True)
class StreamedRows:
    """C = ZᵀZ, for Z = roots · (rows − mean) · factors, of which only a tile exists at a time."""

    rows: Rows | np.ndarray
    mean: np.ndarray
    factors: np.ndarray
    roots: np.ndarray
    far: bool
    """Whether some column's mean dwarfs its spread, so that the tiles have to be centred."""

    @property
    def _offset(self) -> np.ndarray:
        """What is still to be subtracted from a tile, as a correction of rank one."""
        return self.mean * (not self.far)

    def _bands(self) -> Iterator[tuple[slice, np.ndarray]]:
        is_held = isinstance(self.rows, np.ndarray)  # a band of it is then no copy
        most = _BAND_ROWS if is_held else min(_BAND_ROWS, _BAND_VALUES // len(self.mean))
        return blocks(self.rows, step=max(1, most))

    def _tiles(
        self, band: np.ndarray, index: Index = slice(None)
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """The columns `index` in float64, and their places in it."""
        mean = self.mean[index]
        for part in spans(len(mean), len(band), _TILE_VALUES):
            tile = band[:, part if isinstance(index, slice) else index[part]]
            yield part, tile - mean[part] if self.far else tile.astype(float, copy=False)

    def _product(self, index: Index, weights: np.ndarray | None) -> np.ndarray:
        """`weights @ C[index]`, or `C[index]` itself, but for the factors."""
        count = len(self.mean[index] if weights is None else weights)
        total, sums, offset = np.zeros((count, len(self.mean))), np.zeros(count), self._offset
        for rows, band in self._bands():
            tiles = self._tiles(band, index)
            if weights is None:
                scores = np.hstack([np.empty((len(band), 0)), *(tile for _, tile in tiles)]).T
                scores = scores - offset[index, None]
            else:
                start = np.outer(-weights @ offset[index], np.ones(len(band)))
                scores = sum((weights[:, part] @ tile.T for part, tile in tiles), start)
            scores *= self.roots[rows] ** 2
            sums += scores.sum(axis=1)
            for part, tile in self._tiles(band):
                total[:, part] += scores @ tile
        for row, size in zip(total, sums, strict=True):
            row -= size * offset
        return total

    def _row_by_row(self, weights: np.ndarray) -> np.ndarray:
        """The product for one vector: a few whole rows are read once for both of its halves."""
        total, size, offset = np.zeros_like(weights), 0.0, self._offset
        buffer = np.empty((np.clip(_STRIP_VALUES // len(offset), 4, 16), len(offset)))
        centre = weights @ offset
        for rows, band in self._bands():
            shares = self.roots[rows] ** 2
            for part in spans(len(band), 1, len(buffer)):
                tile = band[part]
                if self.far:
                    tile = np.subtract(tile, self.mean, out=buffer[: len(tile)])
                elif tile.dtype != buffer.dtype:
                    buffer[: len(tile)] = tile
                    tile = buffer[: len(tile)]
                scores = (tile @ weights - centre) * shares[part]
                total += scores @ tile
                size += scores.sum()
        return total - size * offset

    def times(self, loadings: np.ndarray) -> np.ndarray:
        used = used_columns(loadings)
        if len(loadings) == 1 and isinstance(used, slice):
            return self._row_by_row(loadings[0] * self.factors)[None] * self.factors
        return self._product(used, loadings[:, used] * self.factors[used]) * self.factors

    def columns(self, index: np.ndarray) -> np.ndarray:
        total = self._product(index, None)
        total *= self.factors
        total *= self.factors[index, None]
        return total

    def _gathered(self, index: np.ndarray) -> Iterator[np.ndarray]:
        for rows, band in self._bands():
            yield (band[:, index] - self.mean[index]) * self.factors[index] * self.roots[rows, None]

    def block(self, index: np.ndarray) -> np.ndarray:
        return sum((part.T @ part for part in self._gathered(index)), np.zeros((len(index),) * 2))

    def restricted(self, index: np.ndarray) -> Covariance:
        if len(index) * len(self.roots) > _GATHERED_VALUES:
            return Selected(self, len(self.mean), index)
        return DenseRows(np.vstack([np.empty((0, len(index))), *self._gathered(index)]))
