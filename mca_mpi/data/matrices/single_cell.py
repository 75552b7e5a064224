"""Single-cell counts in HDF5: AnnData's names, and Cell Ranger's matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mca_mpi.data.dataset import Notes
from mca_mpi.data.files import counted, some
from mca_mpi.data.matrices.arrays import Array, Entry, Sparse, entry

if TYPE_CHECKING:
    import h5py

GENES = "Gene Expression"


def texts(stored: h5py.Dataset | np.ndarray) -> tuple[str, ...]:
    values = stored[()].tolist()
    return tuple(it.decode(errors="replace") if isinstance(it, bytes) else str(it) for it in values)


def by_feature_type(
    counts: Sparse, cells: Sequence[str], features: Sequence[Sequence[str]]
) -> dict[str, Entry]:
    """Cell Ranger's CSR counts, apart for genes, antibodies and the like, whose scales differ.

    `features` holds the id, the name and perhaps the type of each column.
    """
    if (len(cells), len(features)) != counts.shape:
        raise ValueError(f"it names {len(cells):,} cells and {len(features):,} features")
    types = np.array([(*feature, GENES, GENES)[2] for feature in features])
    found = {}
    for kind in dict.fromkeys(types.tolist()):
        kept = np.flatnonzero(types == kind)
        others = sorted({*types.tolist()} - {kind})
        left = f"; left out {counted(len(types) - len(kept), 'feature')} ({some(others)})"
        names = tuple(features[at][:2][-1] for at in kept.tolist())
        summary = "; a cell a row" + left * bool(others)
        notes = Notes(row_names=tuple(cells), feature_names=names, summary=summary)
        columns = np.where(types == kind, np.cumsum(types == kind) - 1, -1) if others else None
        part = replace(counts, shape=(len(cells), len(kept)), renumbered=columns, notes=notes)
        found[kind] = replace(entry(part), is_main=kind == GENES, alias=kind)
    return found if len(found) > 1 else {"": entry(part)}


def cell_ranger_entries(group: h5py.Group) -> dict[str, Entry]:
    """Nothing, unless the group is such a matrix. It is stored by cell, with cells as columns."""
    if not {"barcodes", "data", "indices", "indptr", "shape"} <= group.keys():
        return {}
    new = "features/id", "features/name", "features/feature_type"
    columns = [texts(group[name]) for name in (*new, "genes", "gene_names") if name in group]
    shape = tuple(map(int, group["shape"][()][::-1]))
    counts = Sparse(shape, group["data"], group["indptr"], group["indices"], True, False)
    return by_feature_type(counts, texts(group["barcodes"]), list(zip(*columns, strict=True)))


def _index(frame: h5py.Group | h5py.Dataset) -> tuple[str, ...]:
    if not hasattr(frame, "keys"):  # before anndata 0.7, an array of records
        return texts(frame[frame.dtype.names[0]])
    index = frame[frame.attrs["_index"]]
    if not hasattr(index, "keys"):
        return texts(index)
    if "categories" in index:
        return tuple(map(texts(index["categories"]).__getitem__, index["codes"][()]))
    return texts(index["values"])


def with_anndata_names(file: h5py.File, entries: dict[str, Entry]) -> dict[str, Entry]:
    """`X` becomes the main array, and a layer or `raw` can be chosen by its short name."""
    if not all(name in file for name in ("obs", "var")) or not any(
        "_index" in file[name].attrs or getattr(file[name], "dtype", np.dtype(int)).names
        for name in ("obs", "var")
    ):
        return entries
    genes = {name: "var" for name in entries if name == "X" or name.startswith("layers/")}
    genes |= {name: name[:4] + "var" for name in ("raw/X", "raw.X") if name in entries}

    def add_names(name: str, array: Array) -> Array:
        cells = _index(file["obs"])
        columns = _index(file[genes[name]]) if name in genes else None
        if len(cells) != array.shape[0] or (columns and len(columns) != array.shape[1]):
            raise ValueError(f"its names do not fit the shape of {name}")
        others = some([other for other in genes if other != name])
        summary = "; a cell a row" + f"; the file also holds {others}" * bool(others)
        notes = replace(array.notes, row_names=cells, feature_names=columns, summary=summary)
        return replace(array, notes=notes)

    named = {}
    for name, found in entries.items():
        if (name in genes or name.startswith("obsm/")) and found.array and len(found.shape) == 2:
            short = "raw" if name.startswith("raw") else name.partition("/")[2]
            found = replace(found, is_main=name == "X", alias=short)
            named[name] = replace(found, on_open=(*found.on_open, partial(add_names, name)))
    return entries | named
