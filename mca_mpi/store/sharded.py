"""Writing an HDF5 file whose arrays have their rows spread over the ranks.

HDF5 lays the file out, with a fixed place for every array; rank 0 then fills those places with
plain writes as the ranks hand over their rows, a block at a time. So no rank holds more than its
shard, only rank 0 needs to see the folder, and a full disk is an ordinary error.
"""

import io
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np

from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, spans, together
from mca_mpi.store.files import LAYOUT, replacing, writing

_BLOCK_BYTES = 1 << 24
Header = Callable[[h5py.File], None]
"""Writes the attributes and texts. Only rank 0 calls it."""
Arrays = Mapping[str, np.ndarray]
"""This rank's rows of each."""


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

    def write(self, content: Any) -> int:
        self.writes.append((self.position, bytes(content)))
        self.size = max(self.size, self.seek(len(content), os.SEEK_CUR))
        return len(content)

    def readinto(self, buffer: Any) -> int:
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


def _lay_out(stream: BinaryIO, header: Header, arrays: Arrays, n_total: int) -> dict[str, int]:
    """Write everything but the arrays' values, and return the offset of each array."""
    layout, offsets = _Layout(), {}
    with h5py.File(layout, "w", libver=LAYOUT) as file:
        header(file)
        for name, array in arrays.items():
            plan = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            plan.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            plan.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            plan.set_obj_track_times(False)
            space = h5py.h5s.create_simple((n_total, *array.shape[1:]))
            kind = h5py.h5t.py_create(array.dtype)
            offsets[name] = h5py.h5d.create(file.id, name.encode(), kind, space, plan).get_offset()
    for at, piece in layout.writes:
        stream.seek(at)
        stream.write(piece)
    stream.truncate(layout.size)
    return offsets


def write_sharded(target: Target, header: Header, arrays: Arrays) -> None:
    """Store all ranks' rows in one file, whole or not at all. Collective."""
    path, overwrite, comm = target
    counts = comm.allgather(len(next(iter(arrays.values()))))
    with ExitStack() as unfinished:
        with together(comm), writing(path):
            if comm.is_root:
                partial = unfinished.enter_context(replacing(path))
                stream = unfinished.enter_context(partial.open("wb"))
                offsets = _lay_out(stream, header, arrays, sum(counts))
        for name, mine in arrays.items():
            done, row_bytes = 0, mine.itemsize * int(np.prod(mine.shape[1:]))
            for owner, count in enumerate(counts):
                for part in spans(count, row_bytes, _BLOCK_BYTES):
                    block = np.empty((part.stop - part.start, *mine.shape[1:]), mine.dtype)
                    if owner == comm.rank:
                        block[:] = mine[part]
                    comm.broadcast_array(block, owner)
                    with together(comm), writing(path):
                        if comm.is_root:
                            stream.seek(offsets[name] + done)
                            stream.write(block.data)
                    done += block.nbytes
        with together(comm), writing(path):
            if comm.is_root:
                if os.path.lexists(path) and not overwrite:
                    raise InputError(f"{path} was written meanwhile: only --overwrite replaces it")
                unfinished.close()
