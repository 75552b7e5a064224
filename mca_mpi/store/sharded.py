"""Writing an HDF5 file whose arrays have their rows spread over the ranks.

HDF5 lays the file out, with a fixed place for every array; rank 0 then fills those places with
plain writes as the ranks hand over their rows, a block at a time. So no rank holds more than a
few blocks, only rank 0 needs to see the folder, and a full disk is an ordinary error.
"""

import io
import math
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import h5py
import numpy as np

from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, spans, together
from mca_mpi.store.files import LAYOUT, replacing, writing

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_PIECE_BYTES = 1 << 23
"""What rank 0 takes from all ranks together at a time."""
Header = Callable[[h5py.File], None]
"""Writes the attributes and texts. Only rank 0 calls it."""
Arrays = Mapping[str, np.ndarray]
"""Some rows of each."""


class Target(NamedTuple):
    path: Path
    overwrite: bool
    comm: Comm


class _Layout(io.RawIOBase):
    """A file in memory that keeps only the bytes written to it, and not the gaps between them."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.position = self.size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def write(self, buffer: "ReadableBuffer") -> int:
        self.writes.append((self.position, content := bytes(buffer)))
        self.size = max(self.size, self.seek(len(content), os.SEEK_CUR))
        return len(content)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view, start = memoryview(buffer).cast("B"), self.position
        view[:] = bytes(len(view))
        for at, content in self.writes:
            low, high = max(at, start), min(at + len(content), start + len(view))
            if low < high:
                view[low - start : high - start] = content[low - at : high - at]
        self.position += len(view)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        return self.size

    def copy_to(self, stream: BinaryIO) -> None:
        for at, piece in self.writes:
            stream.seek(at)
            stream.write(piece)
        stream.truncate(self.size)


def _make_room(file: h5py.File, name: str, rows: np.ndarray, n_total: int) -> int:
    """Create an array of rows like these, without writing a value, and return its offset."""
    plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plan.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    plan.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    plan.set_obj_track_times(False)
    space, kind = h5py.h5s.create_simple((n_total, *rows.shape[1:])), h5py.h5t.py_create(rows.dtype)
    folder, _, own = name.rpartition("/")
    group = file.require_group(folder or "/")
    return h5py.h5d.create(group.id, own.encode(), kind, space, plan).get_offset()


def _row_bytes(rows: np.ndarray) -> int:
    return rows.itemsize * math.prod(rows.shape[1:])


def write_sharded(
    target: Target,
    n_rows: int,
    step: int,
    block: Callable[[slice], Arrays],
    header: Callable[[], Header],
) -> None:
    """Store all ranks' rows in one file, whole or not at all. Collective.

    `block(part)` is local work, called once for each `step` of this rank's `n_rows`, and for
    empty parts. `header()` comes last, and is collective.
    """
    (path, overwrite, comm), layout = target, _Layout()
    counts = comm.allgather(n_rows)
    starts = list(accumulate(counts, initial=0))
    with ExitStack() as unfinished:
        with together(comm):
            kinds = block(slice(0, 0))
        with together(comm), writing(path):
            if comm.is_root:
                partial = unfinished.enter_context(replacing(path))
                stream = unfinished.enter_context(partial.open("wb"))
                file = unfinished.enter_context(h5py.File(layout, "w", libver=LAYOUT))
                offsets = {name: _make_room(file, name, kinds[name], starts[-1]) for name in kinds}
        row_bytes = sum(map(_row_bytes, kinds.values()))
        for part in spans(max(counts), 1, step):
            with together(comm):
                mine = block(slice(min(part.start, n_rows), min(part.stop, n_rows)))
            for piece in spans(part.stop - part.start, row_bytes * comm.size, _PIECE_BYTES):
                gathered = comm.gather({name: rows[piece] for name, rows in mine.items()})
                with together(comm), writing(path):
                    for start, arrays in zip(starts, gathered, strict=False):
                        for name, rows in arrays.items():
                            first = start + part.start + piece.start
                            stream.seek(offsets[name] + first * _row_bytes(rows))
                            stream.write(np.ascontiguousarray(rows).data)
        write_header = header()
        with together(comm), writing(path):
            if comm.is_root:
                write_header(file)
                file.close()
                layout.copy_to(stream)
                if os.path.lexists(path) and not overwrite:
                    raise InputError(f"{path} was written meanwhile: only --overwrite replaces it")
                unfinished.close()
