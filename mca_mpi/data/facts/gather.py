"""The one pass over all rows before learning. Checks, warnings and learners ask its `Facts`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.facts.far import SAMPLE, Bulk, Far, beyond, blanked
from mca_mpi.data.facts.sample import spaced_rows
from mca_mpi.data.fingerprint import Fingerprint
from mca_mpi.data.rows import Block, RowSource, blocks, is_sparse
from mca_mpi.parallel import Comm, spans


@dataclass(frozen=True)
class Facts:
    """Of all ranks' rows, unless it says otherwise. NaN counts only as missing."""

    fingerprint: str
    extremes: np.ndarray
    """(2, D): each column's least and largest value; NaN if it has none."""
    missing_by_column: np.ndarray
    n_fractions: int
    """Values that are not whole numbers."""
    energies: np.ndarray
    """The sums of the squares of the negative and of the positive values, to a few digits."""
    peaks: np.ndarray
    """The largest magnitude in each of this rank's rows."""
    missing_by_row: np.ndarray
    """Of this rank's rows."""
    far: Far | None
    """Of this rank's rows, if they were asked for."""

    @property
    def least(self) -> float:
        return float(np.fmin.reduce(self.extremes[0], initial=np.inf))

    @property
    def most(self) -> float:
        return float(np.fmax.reduce(self.extremes[1], initial=-np.inf))

    def not_finite(self, may_miss: bool) -> np.ndarray:
        """Those of this rank's rows that hold an infinity, or a NaN where none may be."""
        return np.flatnonzero(np.isinf(self.peaks) | ((self.missing_by_row > 0) & (not may_miss)))


def _extremes(block: Block) -> np.ndarray:
    if not is_sparse(block):
        return np.array([np.fmin.reduce(block), np.fmax.reduce(block)])
    (n, width), columns = block.shape, block.indices.astype(np.intp)
    has_zero = np.bincount(columns, minlength=width) < n
    found = np.tile(np.where(has_zero, 0, np.nan).astype(block.dtype), (2, 1))
    np.fmin.at(found[0], columns, block.data)
    np.fmax.at(found[1], columns, block.data)
    return found


def row_peaks(block: Block) -> np.ndarray:
    """Each row's largest magnitude."""
    if not is_sparse(block):
        return np.fmax.reduce(np.abs(block), axis=1, initial=0)
    peaks, filled = np.zeros(block.shape[0], block.dtype), np.diff(block.indptr) > 0
    peaks[filled] = np.fmax.reduceat(np.abs(block.data), block.indptr[:-1][filled])
    return np.fmax(peaks, 0)


def count_missing(block: Block, axis: int) -> np.ndarray:
    """For each column (`axis` 0), or for each row."""
    if not is_sparse(block):
        return np.isnan(block).sum(axis=axis)
    at = np.flatnonzero(np.isnan(block.data))
    places = np.searchsorted(block.indptr, at, "right") - 1 if axis else block.indices[at]
    return np.bincount(places, minlength=block.shape[1 - axis])


def _energies(values: np.ndarray, peak: float) -> np.ndarray:
    scaled = (values / peak if peak else values).ravel("K")  # so that no square overflows
    halves = (clip(scaled, 0) for clip in (np.fmin, np.fmax))
    return np.array([np.einsum("i,i", half, half) for half in halves], float) * peak * peak


def _small_blocks(rows: RowSource, comm: Comm) -> Iterator[tuple[slice, Block]]:
    """Dense ones fit the processor's cache, since each is gone through many times."""
    for outer, block in blocks(rows, comm):
        if is_sparse(block):
            yield outer, block
        else:
            for part in spans(*block.shape):
                yield slice(outer.start + part.start, outer.start + part.stop), block[part]


def of_all_ranks(extremes: np.ndarray, comm: Comm) -> np.ndarray:
    """Collective. The columns' extremes (2, D), from each rank's."""
    signs = np.array([[1.0], [-1.0]])
    least = comm.allreduce(np.fmin(extremes * signs, np.inf), "min")
    return np.where((least == np.inf).all(axis=0), np.nan, least * signs)


def gather(
    rows: RowSource,
    start: int,
    n_total: int,
    comm: Comm,
    outliers: bool = False,
    dtype: DTypeLike | None = None,
) -> Facts:
    """Collective. With `outliers`, a sample is read first, by which to tell the far values.

    The values count as float32 if they or `dtype` are that, and else as float64.
    """
    (n, width), kind = rows.shape, np.float32 if (dtype or rows.dtype) == np.float32 else float
    bulk = Bulk.of(spaced_rows(rows, start, n_total, SAMPLE, comm)) if outliers else None
    fences, far = bulk and bulk.fences(), [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, kind))]
    digest, extremes = Fingerprint(width, kind), np.full((2, width), np.nan, kind)
    peaks, missing_by_row = np.zeros(n, kind), np.zeros(n, np.int32)
    missing_by_column, n_fractions, energies = np.zeros(width, np.int64), 0, np.zeros(2)
    with np.errstate(invalid="ignore", over="ignore"):  # the caller reports infinities
        for part, block in _small_blocks(rows, comm):
            block = block.astype(kind, copy=False)
            values = block.data if is_sparse(block) else block
            digest.add(block, start + part.start)
            peaks[part] = row_peaks(block)
            n_fractions += int(np.count_nonzero(values > np.floor(values)))
            energies += _energies(values, float(peaks[part].max()))
            if np.isnan(values).any():
                missing_by_column += count_missing(block, 0)
                missing_by_row[part] = count_missing(block, 1)
            if fences is not None:
                at, columns, own = beyond(block, fences)
                far.append((part.start + at, columns, own))
                block = blanked(block, at, columns)
            least, most = _extremes(block)
            np.fmin(extremes[0], least, out=extremes[0])
            np.fmax(extremes[1], most, out=extremes[1])
    at, columns, values = map(np.concatenate, zip(*far, strict=True))
    listed = Far(bulk, at, columns, values, extremes) if bulk else None
    return Facts(
        digest.text(comm),
        of_all_ranks(listed.extremes() if listed else extremes, comm),
        comm.allreduce(missing_by_column),
        sum(comm.allgather(n_fractions)),
        comm.allreduce(energies),
        peaks,
        missing_by_row,
        listed,
    )
