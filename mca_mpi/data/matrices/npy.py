"""NumPy's .npy and .npz, and SciPy's sparse .npz. Nothing is ever unpickled."""

import math
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from mca_mpi.data.files import refuse_by_kind
from mca_mpi.data.limits import shape_text
from mca_mpi.data.matrices.arrays import Dense, Entry, Sparse, Stream, entry
from mca_mpi.errors import InputError


def _array(file: IO[bytes], size: int, name: object) -> Entry:
    old = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, column_major, dtype = header(file)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    stream = Stream(file, file.tell(), shape[::-1] if column_major else shape, dtype)
    needed = stream.offset + math.prod(shape) * dtype.itemsize
    if size < needed and not dtype.hasobject:
        raise InputError(
            f"{name} is truncated: its header claims {shape_text(shape)} values, or {needed:,} "
            f"bytes, and it has {size:,}"
        )
    return entry(Dense.of(stream, column_major))


def list_npy(path: Path, files: ExitStack) -> dict[str, Entry]:
    return {"": _array(files.enter_context(path.open("rb")), path.stat().st_size, path)}


def list_npz(path: Path, files: ExitStack) -> dict[str, Entry]:
    archive = files.enter_context(zipfile.ZipFile(path))
    entries = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/"):
            name = member.filename.removesuffix(".npy")
            file: Any = files.enter_context(archive.open(member))
            file.MAX_SEEK_READ = 1 << 20  # what a seek decompresses at a time
            entries[name] = _array(file, member.file_size, f"{path}:{name}")
    if not entries:
        refuse_by_kind(path)
        raise InputError(f"{path} is a zip archive with no NumPy array in it: unpack it")
    if {"format", "shape", "data"} <= entries.keys() and not entries["format"].shape:
        return {"": _sparse(path, entries)}
    return entries


def _sparse(path: Path, entries: dict[str, Entry]) -> Entry:
    with np.load(path, allow_pickle=False) as archive:
        layout, shape = archive["format"].astype(str).item(), tuple(archive["shape"].tolist())
    if entries["data"].array is None:
        return Entry(shape, None, entries["data"].instead)
    stored = {name: it.array.stored for name, it in entries.items() if isinstance(it.array, Dense)}
    if layout in ("csr", "csc"):
        vectors = stored["data"], stored["indptr"], stored["indices"]
        return entry(Sparse(shape, *vectors, compressed=True, by_column=layout == "csc"))
    if layout == "coo" and "row" in entries:
        return entry(Sparse(shape, stored["data"], stored["row"], stored["col"], False, False))
    from scipy import sparse

    return entry(Sparse.of(sparse.load_npz(path)))
