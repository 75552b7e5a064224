"""A rank's rows of a matrix that stays in its file.

They are read and not mapped: a map counts as the process's memory, and kills it with SIGBUS if
the file is cut short.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from io import BufferedReader
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.files import reading, stamp
from mca_mpi.data.matrices.arrays import Dense, Stream
from mca_mpi.data.matrices.hdf5 import files_behind
from mca_mpi.data.matrices.matrix import Matrix
from mca_mpi.data.rows import BLOCK_VALUES, Index, Rows
from mca_mpi.errors import InputError

WINDOW_VALUES = 1 << 23
_FEW_RUNS = 16


class _Bands(NamedTuple):
    """Runs of whole rows that lie in the file as they are."""

    offsets: np.ndarray
    height: int


def _bands(array: Dense) -> _Bands | None:
    stored, height = array.stored, array.shape[0]
    if array.missing or array.axes != tuple(range(len(array.shape))):
        return None
    if isinstance(stored, Stream):
        is_plain = isinstance(stored.file, BufferedReader)
        return _Bands(np.array([stored.offset]), height) if is_plain else None
    if not hasattr(stored, "id"):  # neither plain nor HDF5's
        return None
    if not stored.chunks:
        offset = stored.id.get_offset()
        return None if offset is None else _Bands(np.array([offset]), height)
    if stored.chunks[1:] != stored.shape[1:] or stored.id.get_create_plist().get_nfilters():
        return None
    chunks: list[tuple[int, int]] = []
    stored.id.chunk_iter(lambda chunk: chunks.append((chunk.chunk_offset[0], chunk.byte_offset)))
    is_whole = len(chunks) == -(-height // stored.chunks[0])
    return _Bands(np.array(sorted(chunks))[:, 1], stored.chunks[0]) if is_whole else None


class OnDisk(Rows):
    """Every reading checks that the file is the same. The values are for the caller to check."""

    on_disk = True

    def __init__(self, matrix: Matrix, span: range, dtype: DTypeLike) -> None:
        assert matrix.origin
        (path, wanted, before, reader), files = matrix.origin, ExitStack()
        weakref.finalize(self, files.close)
        array = files.enter_context(reader.open(path, wanted))[1]
        self._matrix, self._span = replace(matrix, array=array), span
        self.shape, self.dtype = (len(span), matrix.n_columns), np.dtype(dtype)
        self._stamps = {path: before}
        self._lock, self._held = threading.Lock(), (-1, np.empty(0))
        with self._unchanged():
            assert isinstance(array, Dense)
            holders = files_behind(array.stored) if hasattr(array.stored, "id") else [path]
            self._stamps = {it: stamp(it) for it in holders} | self._stamps
            self._file = files.enter_context(holders[0].open("rb"))
            self._stored, self._bands = array.dtype, _bands(array)
            self._height = self._window_height(array.chunk_height)
        if self._bands and span and not self._reads_plainly():
            self._bands = None  # as for a type with unusual bits, which HDF5 converts

    @property
    def seeks_rows(self) -> bool:
        return self._bands is not None

    def _window_height(self, chunk: int) -> int:
        """Whole chunks, if that is not too much, so that none is decompressed twice."""
        few, most = (max(1, it // self.shape[1]) for it in (BLOCK_VALUES, WINDOW_VALUES))
        return min(-(-few // chunk) * chunk, most)

    def _reads_plainly(self) -> bool:
        """Whether that gives what the format's library does, at both ends of the rows."""
        for window in {self._span[0] // self._height, self._span[-1] // self._height}:
            with self._unchanged():
                rows = self._window(window)
            first = self._top(window) - self._span.start
            if not np.array_equal(self[first : first + len(rows)], rows, equal_nan=True):
                return False
        return True

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        wanted = self._span.start + self.numbers(index)
        with self._unchanged():
            if self._bands:
                return self._read_plainly(wanted, out)
            for window in np.unique(wanted // self._height).tolist():
                inside = wanted // self._height == window
                out[inside] = self._window(window)[wanted[inside] - self._top(window)]
            return out

    def _top(self, window: int) -> int:
        return max(window * self._height, self._span.start)

    def _window(self, number: int) -> np.ndarray:
        with self._lock:
            if self._held[0] != number:
                span = range(self._top(number), min(self._top(number + 1), self._span.stop))
                rows = np.empty((len(span), self.shape[1]), self.dtype)
                self._matrix.array.fill(span, rows.reshape(len(span), *self._matrix.shape[1:]))
                self._held = number, rows
            return self._held[1]

    def _read_plainly(self, wanted: np.ndarray, out: np.ndarray) -> np.ndarray:
        """One call for each run of rows that follow one another in the file."""
        assert self._bands
        (starts, height), size = self._bands, self.shape[1] * self._stored.itemsize
        is_final = out.dtype == self._stored and out.flags.c_contiguous
        raw = out if is_final else np.empty(out.shape, self._stored)
        places, room = starts[wanted // height] + wanted % height * size, raw.view("u1").ravel()
        firsts = np.flatnonzero(np.diff(places, prepend=-1 - size) != size)
        places, edges = places[firsts], np.append(firsts * size, len(room))
        file, done = self._file.fileno(), 0
        if len(places) > _FEW_RUNS:
            from mca_mpi.compiled.reading import read_runs

            done = read_runs(file, places, edges, room)
        for place, (begin, end) in zip(places[done:], pairwise(edges[done:]), strict=True):
            while begin < end:
                if not (count := os.preadv(file, [room[begin:end].data], place)):
                    raise EOFError("it ends before its last value")
                begin, place = begin + count, place + count
        if not is_final:
            with np.errstate(over="ignore"):
                out[:] = raw
        return out

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """A change explains any other failure, and spoils what was read without one."""
        try:
            with reading(self._matrix.name):
                yield
        finally:
            for path, before in self._stamps.items():
                with reading(path):
                    now = stamp(path)
                if now != before:
                    raise InputError(
                        f"{path} {'changed' if now else 'vanished'} while its rows were being "
                        "read, as they do not fit in memory. Put it back as it was, and repeat "
                        "the command"
                    )
