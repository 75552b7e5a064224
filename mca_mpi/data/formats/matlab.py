"""MATLAB files up to v7.

SciPy reads a variable whole. A plain numeric one is found here instead, by its tags, so that a
rank can read its own rows alone.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.formats.arrays import Dense, Entry, Sparse, Stream, entry
from mca_mpi.data.limits import shape_text
from mca_mpi.errors import InputError

_DTYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_COMPRESSED = 15
_STRUCT, _SPARSE, _NUMERIC = 2, 5, range(6, 16)
_OTHERS = {1: "a cell array", 4: "text"}
_OPAQUE = 17
_COMPLEX = 0x800
_PIECE = 1 << 20


class _Inflated:
    """A zlib stream inside a file, as a file. Seeking backwards starts again."""

    def __init__(self, file: Any, start: int) -> None:
        self.file, self.start, self.size = file, start, 0
        self._rewind()

    def _rewind(self) -> None:
        self.inflater, self.source, self.position = zlib.decompressobj(), self.start, 0

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        if position < self.position:
            self._rewind()
        while self.position < position and self.read(min(_PIECE, position - self.position)):
            pass

    def read(self, count: int) -> bytes:
        pieces = []
        while count and not self.inflater.eof:
            packed = self.inflater.unconsumed_tail
            if not packed:
                self.file.seek(self.source)
                packed = self.file.read(1 << 14)
                self.source += len(packed)
            pieces.append(self.inflater.decompress(packed, count))
            if not packed and not pieces[-1]:
                break
            count -= len(pieces[-1])
            self.position += len(pieces[-1])
        return b"".join(pieces)

    def readinto(self, buffer: memoryview) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        if self.size - self.position < 8:
            self.read(16)  # to the end, where zlib compares its checksum
        return len(content)


def _element(file: Any, order: str) -> tuple[int, int, int]:
    """The type, size and padded size of the element whose data comes next."""
    (kind,) = struct.unpack(order + "I", file.read(4))
    if kind >> 16:  # up to four bytes share the tag's eight
        return kind & 0xFFFF, kind >> 16, 4
    (size,) = struct.unpack(order + "I", file.read(4))
    return kind, size, size + -size % 8


def _small_element(file: Any, order: str) -> bytes:
    _, size, padded = _element(file, order)
    if size > _PIECE:
        raise ValueError("a variable's header is not valid")
    return file.read(padded)[:size]


def _loaded(name: str, value: Any) -> Iterator[tuple[str, Entry]]:
    """The entries of a variable that SciPy has read."""
    if hasattr(value, "tocsc"):
        csc = value.tocsc()
        matrix = Sparse(csc.shape, csc.data, csc.indptr, csc.indices, True, True)
        yield name, entry(csc.shape, csc.dtype, lambda: matrix)
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _loaded(f"{name}.{field}", value[field].item())
    elif value.dtype.hasobject:
        yield name, Entry(value.shape, None, "a cell or struct array")
    else:
        yield name, entry(value.shape, value.dtype, lambda: Dense.of(value))


def _through_scipy(path: Path, names: list[str] | None) -> Iterator[tuple[str, Entry]]:
    from scipy.io import loadmat

    for name, value in loadmat(path, appendmat=False, variable_names=names).items():
        if not name.startswith("__"):
            yield from _loaded(name, value)


def _variable(file: Any, order: str, path: Path) -> Iterator[tuple[str, Entry]]:
    (flags,) = struct.unpack(order + "I", _small_element(file, order)[:4])
    kind = flags & 0xFF
    shape: tuple[int, ...] = ()
    if kind != _OPAQUE:
        shape = tuple(np.frombuffer(_small_element(file, order), order + "u4").tolist())
    name = _small_element(file, order).decode("latin-1")
    if not name:  # MATLAB's own workspace for objects
        return
    if flags & _COMPLEX:
        yield name, Entry(shape, None, "complex numbers")
    elif kind in _NUMERIC:
        stored_as, size, _ = _element(file, order)
        dtype = np.dtype(order + _DTYPES[stored_as])
        if size != math.prod(shape) * dtype.itemsize:
            raise InputError(f"{path}:{name} claims {shape_text(shape)} values in {size:,} bytes")
        stream = Stream(file, file.tell(), shape[::-1], dtype)
        yield name, Entry(shape, lambda: Dense.of(stream, column_major=True))
    elif kind in (_STRUCT, _SPARSE):
        yield from _through_scipy(path, [name])
    else:
        yield name, Entry(shape, None, _OTHERS.get(kind, "a MATLAB object, such as a table"))


def list_v4(path: Path) -> dict[str, Entry]:
    return dict(_through_scipy(path, None))


def list_v5(path: Path, files: ExitStack) -> dict[str, Entry]:
    file = files.enter_context(path.open("rb"))
    order = "<" if file.read(128)[126:] == b"IM" else ">"
    entries: dict[str, Entry] = {}
    start, file_size = 128, path.stat().st_size
    while start < file_size:
        file.seek(start)
        kind, size, _ = _element(file, order)
        if start + 8 + size > file_size:
            raise EOFError("it ends inside a variable")
        source: Any = file
        if kind == _COMPRESSED:
            source = _Inflated(file, start + 8)
            source.size = 8 + _element(source, order)[1]
        entries.update(_variable(source, order, path))
        start += 8 + size
    return entries
