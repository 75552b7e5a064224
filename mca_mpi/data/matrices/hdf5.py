"""HDF5 files, which include MATLAB's v7.3, NetCDF-4 and AnnData."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.limits import shape_text
from mca_mpi.data.matrices.arrays import Dense, Entry, Sparse, entry
from mca_mpi.errors import InputError

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def open_file(path: Path) -> Any:
    import h5py

    try:
        return h5py.File(path, "r", locking=False)  # many cluster file systems have no locks
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")  # this process has it open already, with a lock


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _check_stored(dataset: Any, name: str) -> None:
    """HDF5 reads absent values as zeros, without a word."""
    if dataset.is_virtual:
        folder = Path(dataset.file.filename).parent
        for source in {source.file_name for source in dataset.virtual_sources()} - {"."}:
            if not (folder / source).exists() and not Path(source).exists():
                raise InputError(f"{name} takes its values from {source}, which is missing")
    elif dataset.size and not dataset.external and dataset.id.get_storage_size() == 0:
        raise InputError(f"{name} claims {shape_text(dataset.shape)} values, but none was written")
    import h5py

    plan = dataset.id.get_create_plist()
    for code, _, _, label in map(plan.get_filter, range(plan.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{name} is compressed with filter {code} ({_text(label)[:20]}), which this HDF5 "
                "lacks: set HDF5_PLUGIN_PATH, or save it with gzip"
            )


def _dataset(dataset: Any, path: Path, matlab: bool) -> Entry:
    shape = (dataset.shape or ())[:: -1 if matlab else 1]
    if "MATLAB_empty" in dataset.attrs:
        return Entry((0, 0), None, "an empty array")
    if dataset.dtype.hasobject or _text(dataset.attrs.get("MATLAB_class")) == "char":
        return Entry(shape, None, "text or a cell array")
    if "MATLAB_object_decode" in dataset.attrs:
        return Entry(shape, None, "a MATLAB object, such as a table")
    if dataset.dtype.names == ("real", "imag"):
        return Entry(shape, None, "complex numbers")

    def open_dense() -> Dense:
        _check_stored(dataset, f"{path}:{dataset.name[1:]}")
        marks = [dataset.attrs.get(name, []) for name in ("_FillValue", "missing_value")]
        missing = tuple(value for mark in marks for value in np.ravel(mark))
        return Dense(dataset, Dense.of(dataset, matlab).axes, missing)

    return entry(shape, dataset.dtype, open_dense)


def _sparse(group: Any) -> Entry | None:
    layout = _text(group.attrs.get("encoding-type"))
    if "MATLAB_sparse" in group.attrs:
        shape = (int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1)
        values, indices = (group.get(name, np.zeros(0)) for name in ("data", "ir"))
        matrix = Sparse(shape, values, group["jc"], indices, True, True)
    elif layout in ("csr_matrix", "csc_matrix"):
        vectors = group["data"], group["indptr"], group["indices"]
        matrix = Sparse(tuple(map(int, group.attrs["shape"])), *vectors, True, layout[2] == "c")
    else:
        return None
    return entry(matrix.shape, matrix.values.dtype, lambda: matrix)


def list_hdf5(path: Path, files: ExitStack, matlab: bool) -> dict[str, Entry]:
    """MATLAB stores its arrays with the axes reversed; they are given in MATLAB's order."""
    import h5py

    entries: dict[str, Entry] = {}

    def visit(group: Any, prefix: str, above: tuple[Any, ...]) -> None:
        for name in group:
            item = group.get(name)  # None for a broken link
            if isinstance(item, h5py.Dataset):
                entries[prefix + name] = _dataset(item, path, matlab)
            elif isinstance(item, h5py.Group) and item not in above and name[0] != "#":
                if found := _sparse(item):
                    entries[prefix + name] = found
                else:
                    visit(item, prefix + name + ("." if matlab else "/"), (*above, item))

    file = files.enter_context(open_file(path))
    visit(file, "", (file,))
    return entries
