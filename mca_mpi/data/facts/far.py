"""Values that lie far beyond nearly all others of their column."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.data.facts.sample import column_bands
from mca_mpi.data.rows import Block, dense, is_sparse

SAMPLE = 512
_TAIL = 0.03
"""The share of a column, at either end, that may be outliers without moving its fences."""
_WIDTHS = 3
"""From the bulk to a fence. For Gaussian noise alone a fence is then 13 σ from the mean."""
_LEAST_WHOLE_WIDTH = 4
_SPARSE, _USUAL = 0.1, 0.9
"""With fewer non-zeros than the first share, a bulk is as wide as the second share of those."""


def _usual_non_zero(sample: Block) -> float:
    """0, unless it is sparse. A column is then too seldom filled to show its own range."""
    values = sample.data if is_sparse(sample) else sample
    if np.count_nonzero(values) >= _SPARSE * math.prod(sample.shape):
        return 0.0
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.quantile(sizes, _USUAL, method="lower")) if len(sizes) else 0.0


class Bulk(NamedTuple):
    """Where nearly all values of each column lie."""

    low: np.ndarray
    high: np.ndarray
    width: np.ndarray

    @classmethod
    def of(cls, sample: Block) -> "Bulk":
        def of_columns(band: Block) -> np.ndarray:
            ordered = np.sort(dense(band), axis=0)  # NaN comes last
            last = np.maximum((ordered == ordered).sum(axis=0) - 1, 0)
            skipped = (_TAIL * last).astype(int)
            ends = np.take_along_axis(ordered, np.array([skipped, last - skipped]), 0)
            return np.vstack([np.nan_to_num(ends), ~(ordered > np.floor(ordered)).any(axis=0)])

        low, high, is_whole = np.hstack(list(map(of_columns, column_bands(sample))))
        widths = high.astype(float) - low
        widths[widths == 0] = np.median(widths[widths > 0]) if widths.any() else np.inf
        least = np.maximum(_LEAST_WHOLE_WIDTH * is_whole, _usual_non_zero(sample))
        return cls(low, high, np.maximum(widths, least))

    def fences(self) -> np.ndarray:
        """(2, D): a value below the first or above the second is far."""
        with np.errstate(over="ignore"):
            reach = _WIDTHS * self.width
            return np.array([self.low - reach, self.high + reach], np.float32)


class Far(NamedTuple):
    """The far values of one rank's rows."""

    bulk: Bulk
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    others: np.ndarray
    """(2, D): each column's least and largest value that is not far; NaN if it has none."""

    def extremes(self, kept: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Like `others`, but with these far values too."""
        found = self.others.copy()
        np.fmin.at(found[0], self.columns[kept], self.values[kept])
        np.fmax.at(found[1], self.columns[kept], self.values[kept])
        return found


def beyond(block: Block, fences: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the column and the value of each that lies beyond its column's fences."""
    low, high = fences
    if not is_sparse(block):
        rows, columns = np.divmod(np.flatnonzero((block < low) | (block > high)), len(low))
        return rows, columns, block[rows, columns]
    values, shuns_zero = block.data, (low > 0) | (high < 0)
    at = np.flatnonzero((values < low.max()) | (values > high.min()))
    values, columns = values[at], block.indices[at]
    is_far = ((values < low[columns]) | (values > high[columns])) & (values != 0)
    rows = np.searchsorted(block.indptr, at[is_far], "right") - 1
    columns, values, full = columns[is_far], values[is_far], np.flatnonzero(shuns_zero)
    if len(full):  # a zero that is not stored may be far, too
        more, among = np.nonzero(block[:, full].toarray() == 0)
        rows, columns = np.append(rows, more), np.append(columns, full[among])
        values = np.pad(values, (0, len(more)))
    return rows, columns.astype(int), values


def blanked(block: Block, rows: np.ndarray, columns: np.ndarray) -> Block:
    """With NaN at these places. The block itself is not changed."""
    if not len(rows):
        return block
    if is_sparse(block) and not block[rows, columns].all():  # some are not stored
        places = rows.astype(np.int32), columns.astype(np.int32)
        return block + type(block)((np.full(len(rows), np.nan, block.dtype), places), block.shape)
    block = block.copy()
    block[rows, columns] = np.nan
    return block
