"""What search learns of the data before it starts, from a sample of all ranks' rows."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.portable import logs
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from mca_mpi.parts.noise import Moments

SAMPLE = 2048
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


def survey(shard: Shard, comm: Comm, settings: Settings) -> Survey:
    """Collective."""
    sample = shard.spaced(SAMPLE, comm)
    peaks = np.sort(np.fmax.reduce(np.abs(sample), axis=1, initial=0))
    peaks = peaks[peaks > 0]
    usual = float(peaks[(len(peaks) - 1) * 99 // 100]) if len(peaks) else math.inf
    largest = min(shard.largest, _HEADROOM * usual)

    def of_columns(band: np.ndarray) -> tuple[np.ndarray, ...]:
        values, seen = np.clip(band.astype(float), -largest, largest), ~np.isnan(band)
        counts, totals = seen.sum(axis=0), np.nansum(values, axis=0)
        squares = np.where(seen, values - totals / np.maximum(counts, 1), 0) ** 2
        tops, sums = np.fmax.reduce(np.abs(values), initial=0), squares.sum(axis=0)
        deviations = np.sqrt((squares * squares).sum(axis=0) / np.maximum(sums, 1e-300))
        repeats = (values[1:] == values[:-1]).sum(axis=0) / np.maximum(counts - 1, 1)
        return counts, totals, sums, tops, deviations, repeats

    n_bands = max(1, min(sample.size >> 20, shard.n_features // 2))
    columns = np.hstack(list(map(of_columns, np.array_split(sample, n_bands, axis=1))))
    *moments, tops, deviations, repeats = columns
    reach, totals = _HEADROOM * np.where(tops > 0, tops, largest), np.nansum(sample, 1, float)
    of_rows = (
        float(logs(np.abs(totals) + 1).var()),
        int(np.count_nonzero(sample) or 1) / sample.size,
    )
    # Without outliers, a few rows must not set the grid of a fast path.
    extremes = np.array([[-1], [1]]) * (shard.largest if settings.outliers else largest)
    extremes = shard.extremes(comm) if settings.column_noise else extremes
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
