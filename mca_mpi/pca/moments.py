"""Weighted column means and standard deviations over all ranks' rows, dense or sparse."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mca_mpi.data.rows import BLOCK_VALUES, agreeing, blocks
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, spans
from mca_mpi.parallel.sums import exact_sum
from mca_mpi.pca.model import RowSource

_BLOCK_VALUES = 1 << 16
# Variances must fit in float64, with room for a sum over the rows.
_LARGEST, _SMALLEST = 1e120, 1e-120


@dataclass(frozen=True)
class Moments:
    mean: np.ndarray
    """Zero without centring."""
    deviation: np.ndarray
    """About `mean`. Exactly zero for a constant column."""
    total_weight: float
    divisor: float
    """N - 1, for unit weights."""


def centred_blocks(
    rows: RowSource, about: np.ndarray, least: int = 1
) -> Iterator[tuple[slice, np.ndarray]]:
    """`rows - about` in float64, a few rows at a time in one buffer: no pass copies the shard."""
    step = max(least, _BLOCK_VALUES // rows.shape[1])
    buffer = np.empty((min(step, len(rows)), rows.shape[1]))
    for outer, band in blocks(rows, step=step * max(1, BLOCK_VALUES // (step * rows.shape[1]))):
        for part in spans(len(band), 1, step):
            centred = np.subtract(band[part], about, out=buffer[: part.stop - part.start])
            yield slice(outer.start + part.start, outer.start + part.stop), centred


def _extremes(rows: RowSource, comm: Comm) -> tuple[np.ndarray, np.ndarray]:
    ends = np.full((2, rows.shape[1]), -np.inf)
    for _, block in blocks(rows, comm):
        found = block.min(axis=0), block.max(axis=0)
        low, high = (end.toarray().ravel() if sparse.issparse(end) else end for end in found)
        np.maximum(ends, [-low.astype(np.float64), high], out=ends)
    comm.allreduce(ends, "max")
    return -ends[0], ends[1]


def _sparse_sums(
    rows: sparse.csr_array, weights: np.ndarray, about: np.ndarray, power: int
) -> np.ndarray:
    width, entries = rows.shape[1], np.repeat(weights, np.diff(rows.indptr))
    stored = np.bincount(rows.indices, entries * (rows.data - about[rows.indices]) ** power, width)
    full = np.bincount(rows.indices, minlength=width) == rows.shape[0]
    absent = np.where(full, 0, weights.sum() - np.bincount(rows.indices, entries, width))
    return stored + np.maximum(absent, 0) * (-about) ** power


def column_sums(
    rows: RowSource, weights: np.ndarray, about: np.ndarray, power: int, comm: Comm
) -> np.ndarray:
    """The weighted column sums of (x - about) ** power."""
    if sparse.issparse(rows):
        return comm.allreduce(_sparse_sums(rows, weights, about, power))
    total = np.zeros(rows.shape[1])
    with agreeing(rows, comm):
        for part, block in centred_blocks(rows, about):
            total += weights[part] @ (block if power == 1 else np.square(block, out=block))
    return comm.allreduce(total)


def moments(
    rows: RowSource, weights: np.ndarray, center: bool, comm: Comm, precision: float | np.ndarray
) -> Moments:
    """Of finite rows with positive weights, whose columns were rounded to that `precision`."""
    total = exact_sum(weights, comm)
    # Whole weights count as repeated rows. Small ones, such as those that sum to 1, cannot, and
    # get the correction for reliability weights; the two rules meet at unit weights.
    divisor = total - min(1.0, exact_sum(weights * (weights / total), comm))
    if not divisor > 1e-12 * total:
        raise InputError("the weights put everything on one sample: at least 2 are needed")
    low, high = _extremes(rows, comm)
    if (peak := max(-low.min(), high.max())) > _LARGEST:
        raise InputError(f"values up to {peak:.3g} are too large to square: rescale the data")
    shares = weights / total
    mean = np.zeros(len(low))
    if center:
        # About a value in the column's range, a large offset costs no digits, and a constant
        # column gets exactly its own value.
        pivot = np.clip(0.0, low, high)
        mean = pivot + column_sums(rows, shares, pivot, 1, comm)
    spread = np.maximum(high - mean, mean - low)
    if 0 < spread.max() < _SMALLEST:
        raise InputError(f"values of {spread.max():.3g} are too small to square: rescale the data")
    variance = column_sums(rows, shares, mean, 2, comm) * (total / divisor)
    # Scaling would blow a column that varies only in its last bits up to a feature.
    varies = spread > 4 * precision * np.abs(mean)
    return Moments(mean, np.sqrt(variance) * varies, total, divisor)
