"""Writing an HDF5 file whose arrays have their rows spread over the ranks.

HDF5 lays the file out, with a fixed place for every array; rank 0 then fills those places with
plain writes as the ranks hand over their rows, a block at a time. So no rank holds more than its
shard, only rank 0 needs to see the folder, and a full disk is an ordinary error.
"""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from mca_mpi.errors import StorageError
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import together
from mca_mpi.store.files import cause, check_target, replacing, stamp

_BLOCK_BYTES = 1 << 24


@dataclass(frozen=True)
class ShardedFile:
    kind: str
    format_version: int
    arrays: Mapping[str, np.ndarray]
    """This rank's rows of each."""
    texts: Mapping[str, Sequence[str] | None]
    """Whole on rank 0, like the attributes. Empty ones are left out."""
    attributes: Mapping[str, Any]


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


def _lay_out(stream: BinaryIO, content: ShardedFile, n_total: int) -> dict[str, int]:
    """Write everything but the arrays' values, and return the offset of each array."""
    layout, offsets = _Layout(), {}
    with h5py.File(layout, "w", libver=("v108", "v108")) as file:
        stamp(file, content.kind, content.format_version)
        file.attrs.update(content.attributes)
        for name, values in content.texts.items():
            if values:  # a file's name need not be valid UTF-8
                encoded = [text.encode("utf-8", "backslashreplace") for text in values]
                file.create_dataset(name, data=encoded, dtype=h5py.string_dtype())
        for name, array in content.arrays.items():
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


@contextmanager
def _writing(path: Path, comm: Comm) -> Iterator[None]:
    with together(comm):
        try:
            yield
        except StorageError:
            raise
        except OSError as error:
            raise StorageError(f"cannot write {path}: {cause(error)}") from error


def write_sharded(path: Path, content: ShardedFile, comm: Comm, overwrite: bool) -> None:
    """Store all ranks' rows in one file, whole or not at all. Collective."""
    counts = comm.allgather(len(next(iter(content.arrays.values()))))
    with ExitStack() as unfinished:
        with _writing(path, comm):
            if comm.is_root:
                check_target(path, overwrite)
                path.parent.mkdir(parents=True, exist_ok=True)
                stream = unfinished.enter_context(
                    unfinished.enter_context(replacing(path)).open("wb")
                )
                offsets = _lay_out(stream, content, sum(counts))
        for name, mine in content.arrays.items():
            step = max(1, _BLOCK_BYTES // (mine.itemsize * int(np.prod(mine.shape[1:]))))
            done = 0
            for owner, count in enumerate(counts):
                for start in range(0, count, step):
                    block = np.empty((min(step, count - start), *mine.shape[1:]), mine.dtype)
                    if owner == comm.rank:
                        block[:] = mine[start : start + step]
                    comm.broadcast_array(block, owner)
                    with _writing(path, comm):
                        if comm.is_root:
                            stream.seek(offsets[name] + done)
                            stream.write(block.data)
                    done += block.nbytes
        with _writing(path, comm):
            if comm.is_root:
                check_target(path, overwrite)  # another job may have written it meanwhile
                unfinished.close()
