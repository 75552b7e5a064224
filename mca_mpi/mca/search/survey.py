"""What search learns of the data before it starts, from a sample of all ranks' rows."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.portable import logs
from mca_mpi.data.facts.gather import row_peaks
from mca_mpi.data.facts.sample import column_bands
from mca_mpi.data.rows import Block, is_sparse
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from mca_mpi.parts.noise import Moments

SAMPLE = 2048
SPARSE = 0.25
"""The share of non-zeros below which counts are sparse."""
_HEADROOM = 8
_QUARTER = 0.64  # σ


class Survey(NamedTuple):
    largest: float
    """The data's largest magnitude, unless a few rows go far beyond the others."""
    moments: Moments
    """Of the values, clipped to that."""
    reach: np.ndarray
    """(D,): a generous bound on each column's magnitudes."""
    deviations: np.ndarray
    """(D,): how far a column's values are from its mean, when they are far."""
    is_mostly_constant: np.ndarray
    size_variance: float
    """Of the logs of the rows' totals."""
    density: float
    """The share of the values that are not 0."""
    extremes: np.ndarray
    """(2, D) or (2, 1): the range that a fast path must hold."""


def _entries(band: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The column, the row and the value of all that is not 0, column by column."""
    if is_sparse(band):
        columns = np.arange(band.shape[1]).repeat(np.diff(band.indptr))
        kept = band.data != 0
        return columns[kept], band.indices[kept], band.data[kept]
    columns, rows = np.nonzero(band.T)
    return columns, rows, band[rows, columns]


def _of_band(band: Block, largest: float) -> tuple[np.ndarray, np.ndarray, int]:
    """The figures of some columns, each row's total in them, and how many values are not 0.

    All zeros of a column count at once, so sparse and dense rows cost and give the same.
    """
    (n, width), (columns, rows, raw) = band.shape, _entries(band)

    def summed(terms: np.ndarray | None) -> np.ndarray:
        return np.bincount(columns, terms, width)

    seen, n_zeros = raw == raw, n - summed(None)
    values = np.where(seen, raw.astype(float).clip(-largest, largest), 0)
    counts, totals, tops = n_zeros + summed(seen), summed(values), np.zeros(width)
    np.maximum.at(tops, columns, np.abs(values))
    means = totals / np.maximum(counts, 1)
    squares, of_zero = np.square(values - means[columns]) * seen, means * means
    sums = summed(squares) + n_zeros * of_zero
    fourths = summed(squares * squares) + n_zeros * of_zero * of_zero
    follows = (np.diff(columns, prepend=-1) == 0) & (np.diff(rows, prepend=0) == 1)
    is_repeat = follows & seen & np.roll(seen, 1) & (values == np.roll(values, 1))
    # Of the n − 1 pairs of neighbours, those that no entry is in are two zeros.
    repeats = n - 1 + summed(1.0 * is_repeat + follows - (rows > 0) - (rows < n - 1))
    deviations = np.sqrt(fourths / np.maximum(sums, 1e-300))
    figures = counts, totals, sums, tops, deviations, repeats / np.maximum(counts - 1, 1)
    return np.array(figures), np.bincount(rows, np.where(seen, raw, 0), n), len(raw)


def survey(shard: Shard, comm: Comm, settings: Settings) -> Survey:
    """Collective. It reads only the sample."""
    sample = shard.sample(SAMPLE, comm)
    peaks = np.sort(row_peaks(sample))
    peaks = peaks[peaks > 0]
    usual = float(peaks[(len(peaks) - 1) * 99 // 100]) if len(peaks) else math.inf
    largest = min(shard.largest, _HEADROOM * usual)
    bands = (_of_band(band, largest) for band in column_bands(sample))
    figures, totals, n_filled = zip(*bands, strict=True)
    *moments, tops, deviations, repeats = np.hstack(figures)
    reach = _HEADROOM * np.where(tops > 0, tops, largest)
    of_rows = (
        float(logs(np.abs(sum(totals)) + 1).var()),
        (sum(n_filled) or 1) / math.prod(sample.shape),
    )
    # Without outliers, a few rows must not set the grid of a fast path.
    extremes = np.array([[-1], [1]]) * (shard.largest if settings.outliers else largest)
    extremes = shard.facts.extremes if settings.column_noise else extremes
    of_columns_alone = reach, deviations, repeats > 0.25
    return Survey(largest, Moments(*moments), *of_columns_alone, *of_rows, extremes)


def filled(rows: np.ndarray) -> np.ndarray:
    """With each column's mean where a value is missing."""
    seen = rows == rows
    return np.where(seen, rows, np.nansum(rows, 0, float) / np.maximum(seen.sum(axis=0), 1))


def modes(values: np.ndarray, lowest: bool = False) -> np.ndarray:
    """Of each column: the middle of the narrowest range that holds a quarter of its values.

    The `lowest` is the median of the values that are within four σ of the column's low end, where
    σ is that of a Gaussian with so narrow a quarter.
    """
    ordered, counts = np.sort(values, axis=0), (values == values).sum(axis=0)  # NaN comes last
    reach, places = counts // 4, np.arange(len(values))[:, None]
    ends = np.take_along_axis(ordered, np.minimum(places + reach, len(values) - 1), axis=0)
    widths = np.where(places + reach < counts, ends - ordered, np.inf)
    middles = widths.argmin(axis=0) + reach // 2
    if lowest:
        low = np.take_along_axis(ordered, counts[None] // 32, axis=0)
        middles = (ordered <= low + 4 * widths.min(axis=0) / _QUARTER).sum(axis=0) // 2
    return np.nan_to_num(np.take_along_axis(ordered, middles[None], axis=0)[0])
