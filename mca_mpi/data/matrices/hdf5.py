"""HDF5 files, which include MATLAB's v7.3, NetCDF-4, AnnData and Cell Ranger's."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mca_mpi.data.dataset import Notes
from mca_mpi.data.limits import shape_text
from mca_mpi.data.matrices import anndata
from mca_mpi.data.matrices.arrays import Array, Dense, Entry, Sparse, entry
from mca_mpi.data.matrices.cell_ranger import cell_ranger_entries
from mca_mpi.errors import InputError

if TYPE_CHECKING:
    import h5py

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LAYOUTS = {
    "pandas_type": "is a store of pandas: convert it with pandas.read_hdf(FILE).to_csv",
    "row_attrs col_attrs": "is a loom file: convert it to .h5ad with anndata.io.read_loom",
    "observation/matrix sample/matrix": "is a BIOM table: convert it with `biom convert --to-tsv`",
    "barcode_idx umi": "lists Cell Ranger's molecules: give its filtered_feature_bc_matrix.h5",
    "nwb_version": "is an NWB file: read a series with pynwb, and save it with numpy.save",
    "assays cell.names": "is an h5Seurat file: convert it to .h5ad with SeuratDisk's Convert",
}
"""The members or attributes that mark each. No one array of theirs is the data by itself."""


def open_file(path: Path) -> h5py.File:
    import h5py

    try:
        return h5py.File(path, "r", locking=False)  # many cluster file systems have no locks
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")  # this process has it open already, with a lock


def _text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def files_behind(dataset: h5py.Dataset) -> list[Path]:
    """The file that has the dataset, which may be a link's, and then any that hold its values."""
    own = Path(dataset.file.filename).absolute()
    names = [name for name, _, _ in dataset.external or ()]
    names += [it.file_name for it in dataset.virtual_sources()] if dataset.is_virtual else []
    places = (folder / name for name in {*names} - {"."} for folder in (own.parent, Path.cwd()))
    return [own, *filter(Path.exists, places)]


def _check_stored(dataset: h5py.Dataset, name: str) -> None:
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


def _unwritten(dataset: h5py.Dataset, name: str, row_axis: int = 0) -> tuple[str, ...]:
    """A warning, and no error: a program may leave out chunks of zeros on purpose."""
    if dataset.is_virtual:
        n_written = sum(source.vspace.get_select_npoints() for source in dataset.virtual_sources())
        where = ""
    elif dataset.chunks:
        grid = [-(-side // step) for side, step in zip(dataset.shape, dataset.chunks, strict=True)]
        if dataset.id.get_num_chunks() >= math.prod(grid):
            return ()
        corners: list[tuple[int, ...]] = []
        dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
        sides = np.minimum(dataset.chunks, np.subtract(dataset.shape, corners))
        n_written, n_rows = sides.prod(axis=1).sum(), dataset.shape[row_axis]
        bands = {
            corner[row_axis]: side[row_axis] for corner, side in zip(corners, sides, strict=True)
        }
        n_empty = n_rows - sum(bands.values())
        where = f", among them {n_empty:,} whole rows of {n_rows:,}," * bool(n_empty)
    else:
        return ()
    if n_written >= dataset.size:
        return ()
    return (
        f"{name} has {dataset.size - n_written:,} of {dataset.size:,} values{where} that were "
        f"never written, and are read as {dataset.fillvalue}. "
        "If its writer was cut short, write it again",
    )


def _checked(path: Path, array: Array) -> Array:
    """With a dense array's marks of missing values, and a warning of those never written."""
    if isinstance(array, Sparse):
        for vector in (array.values, array.major, array.minor):
            if hasattr(vector, "id"):
                _check_stored(vector, name := f"{path}:{vector.name[1:]}")
                if _unwritten(vector, name):  # a sparse matrix leaves nothing out on purpose
                    raise InputError(f"{name} was written only in part")
        return array
    dataset = array.stored
    _check_stored(dataset, name := f"{path}:{dataset.name[1:]}")
    notes = Notes(warnings=_unwritten(dataset, name, array.axes[0]))
    marks = [dataset.attrs.get(name, []) for name in ("_FillValue", "missing_value")]
    missing = tuple(value for mark in marks for value in np.ravel(mark))
    return replace(array, missing=missing, notes=notes)


def _dataset(dataset: h5py.Dataset, matlab: bool) -> Entry:
    shape = (dataset.shape or ())[:: -1 if matlab else 1]
    if "MATLAB_empty" in dataset.attrs:
        return Entry((0, 0), None, "an empty array")
    if dataset.dtype.hasobject or _text(dataset.attrs.get("MATLAB_class")) == "char":
        return Entry(shape, None, "text or a cell array")
    if "MATLAB_object_decode" in dataset.attrs:
        return Entry(shape, None, "a MATLAB object, such as a table")
    if dataset.dtype.names == ("real", "imag"):
        return Entry(shape, None, "complex numbers")
    return entry(Dense.of(dataset, matlab))


def _sparse(group: h5py.Group) -> dict[str, Entry]:
    """The matrix that a group is, or its parts by name; nothing for any other group."""
    layout = _text(group.attrs.get("encoding-type", group.attrs.get("h5sparse_format")))
    if "MATLAB_sparse" in group.attrs:
        shape = (int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1)
        values, indices = (group.get(name, np.zeros(0)) for name in ("data", "ir"))
        matrix = Sparse(shape, values, group["jc"], indices, True, True)
    elif layout in ("csr_matrix", "csc_matrix", "csr", "csc"):  # the last two before anndata 0.7
        vectors = group["data"], group["indptr"], group["indices"]
        sides = group.attrs["shape" if "_" in layout else "h5sparse_shape"]
        matrix = Sparse(tuple(map(int, sides)), *vectors, True, layout[2] == "c")
    else:
        return cell_ranger_entries(group)
    return {"": entry(matrix)}


def list_hdf5(path: Path, files: ExitStack, matlab: bool) -> dict[str, Entry]:
    """MATLAB stores its arrays with the axes reversed; they are given in MATLAB's order."""
    import h5py

    def listed(group: h5py.Group, above: tuple[h5py.Group, ...]) -> dict[str, Entry]:
        entries = {}
        for name, key in anndata.members(group).items():
            item = group.get(key)  # None for a broken link
            if isinstance(item, h5py.Dataset):
                entries[name] = replace(_dataset(item, matlab), on_open=checks)
            elif isinstance(item, h5py.Group) and item not in above and key[0] != "#":
                parts = {part: replace(it, on_open=checks) for part, it in _sparse(item).items()}
                for part, found in (parts or listed(item, (*above, item))).items():
                    entries[name + ("." if matlab else "/") * bool(part) + part] = found
        for marks, layout in _LAYOUTS.items():
            if all(mark in group or mark in group.attrs for mark in marks.split()):
                entries = {name: replace(it, part_of=layout) for name, it in entries.items()}
        return anndata.with_names(group, entries) if anndata.is_anndata(group) else entries

    file, checks = files.enter_context(open_file(path)), (partial(_checked, path),)
    return listed(file, (file,))
