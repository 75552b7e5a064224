"""Binary files of arrays: telling the format, and choosing the array."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from mca_mpi.data.files import first_bytes, reading, some
from mca_mpi.data.limits import shape_text
from mca_mpi.data.matrices import hdf5, market, matlab, npy
from mca_mpi.data.matrices.arrays import Array, Dense, Entry
from mca_mpi.data.tables.workbook import is_workbook
from mca_mpi.data.text import unpacked
from mca_mpi.errors import InputError

SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".hdf", ".mat")


def container_format(path: Path) -> str | None:
    """The format, told by content; None if the file is not one of arrays."""
    head = first_bytes(path, 4104)
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "xlsx" if is_workbook(path) else "npz"
    if any(head[at:].startswith(hdf5.SIGNATURE) for at in (0, 512, 1024, 2048, 4096)):
        return "mat73" if head.startswith(b"MATLAB") else "hdf5"
    if head[124:128] in (b"\x00\x01IM", b"\x01\x00MI"):
        return "matlab"
    if head[0] == 0x80 and head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05"):
        raise InputError(
            f"{path} is pickled, and pickles are never loaded as they can run code: "
            "save the array with numpy.save"
        )
    with reading(path), unpacked(path) as stream:
        if market.BANNER.match(stream.read(64)):
            return "mtx"
    suffix = path.suffix.lower()
    if suffix == ".mat" and 0 in head[:4]:
        return "matlab"
    table = suffix == ".mat" and 0 not in head and head[:6] != b"MATLAB"  # from `save -ascii`
    if suffix in (*SUFFIXES, ".h5ad", ".xlsx") and not table and (suffix != ".xlsx" or 0 in head):
        raise InputError(f"cannot read {path}: it is damaged, or is not really a {suffix} file")
    return None


def list_entries(path: Path, wanted: str | None, files: ExitStack) -> dict[str, Entry]:
    match container_format(path):
        case "npy":
            return npy.list_npy(path, files)
        case "npz":
            return npy.list_npz(path, files)
        case "matlab":
            return matlab.list_matlab(path, wanted)
        case "mtx":
            return market.list_market(path)
        case None | "xlsx":
            raise InputError(f"{path} is not an .npy, .npz, HDF5 or MATLAB file")
        case kind:
            return hdf5.list_hdf5(path, files, matlab=kind == "mat73")


def _choose(path: Path, entries: dict[str, Entry], wanted: str | None) -> str:
    listed = [
        f"{name} ({', '.join(filter(None, [shape_text(found.shape), found.instead]))})"
        for name, found in sorted(entries.items(), key=lambda item: len(item[1].shape) < 2)
    ]
    contents = some(listed, 20) or "nothing"
    if wanted is not None:
        if list(entries) == [""]:
            raise InputError(f"{path} holds one array with no name: leave out ':{wanted}'")
        aliased = [name for name, found in entries.items() if found.alias == wanted]
        for name in (wanted.strip("/"), wanted.strip("/").replace("/", "."), *aliased):
            if name in entries:
                return name
        raise InputError(f"{path} has no array named {wanted!r}. It holds: {contents}")
    layout = max((found.part_of for found in entries.values()), default="")
    if layout and not any(found.is_main for found in entries.values()):
        raise InputError(f"{path} {layout}. To read one array, name it as {path}:NAME: {contents}")
    if len(entries) == 1:
        return next(iter(entries))
    arrays = [name for name, found in entries.items() if found.array and len(found.shape) >= 2]
    # In MATLAB even a scalar or a vector of labels has two dimensions.
    matrices = [name for name in arrays if sum(side > 1 for side in entries[name].shape) >= 2]
    candidates = [name for name in arrays if entries[name].is_main] or matrices or arrays
    if not candidates:
        raise InputError(f"{path} holds no matrix of real numbers. It holds: {contents}")
    if len(candidates) > 1:
        raise InputError(
            f"{path} holds several arrays: {contents}. Choose one, as in {path}:{candidates[0]}"
        )
    return candidates[0]


@contextmanager
def open_array(
    path: Path, wanted: str | None, transpose: bool, least_axes: int = 2
) -> Iterator[tuple[str, Array]]:
    """The chosen array, and its name for messages. No value is read."""
    with ExitStack() as files:
        with reading(path):
            entries = list_entries(path, wanted, files)
            chosen = _choose(path, entries, wanted)
            name, found = f"{path}:{chosen}" if chosen else str(path), entries[chosen]
            if found.array is None:
                raise InputError(f"{name} holds {found.instead}; real numbers are needed")
            if len(found.shape) < least_axes:
                raise InputError(
                    f"{name} is not a matrix (its shape is {found.shape}): "
                    "save one data point a row, in two dimensions"
                )
            array = found.array
            for step in found.on_open:
                array = step(array)
        yield name, array.transposed() if transpose else array


def read_whole(path: Path, wanted: str | None = None, least_axes: int = 2) -> np.ndarray:
    """A dense array in its own type, for this process alone."""
    with open_array(path, wanted, False, least_axes) as (name, array), reading(name):
        if not isinstance(array, Dense):
            raise InputError(f"{name} is sparse, where a dense array is needed")
        values = np.empty(array.shape, array.dtype.type)
        array.fill(range(len(values) if values.size else 0), values)
        return values


def last_axis_warnings(name: object, shape: tuple[int, ...], transposed: bool) -> list[str]:
    """A warning if N × height × width looks like height × width × N, as MATLAB users store it."""
    if transposed or len(shape) != 3 or not shape[0] == shape[1] != shape[2]:
        return []
    return [
        f"{name} is read as {shape[0]:,} pictures of {shape_text(shape[1:])}. "
        f"If it holds {shape[2]:,} of {shape_text(shape[:2])}, add --transpose"
    ]
