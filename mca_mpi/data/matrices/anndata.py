"""What an AnnData file says of its matrices: which is the main one, and the names of both axes.

The anndata package is not used: its releases for Python 3.11 cannot read its encoding of 0.14.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mca_mpi.data.files import some
from mca_mpi.data.matrices.arrays import Array, Entry
from mca_mpi.data.matrices.cell_ranger import texts
from mca_mpi.errors import InputError

if TYPE_CHECKING:
    import h5py


def members(group: h5py.Group) -> dict[str, str]:
    """Each member's name, and what it is stored as. From 0.14 on, a mapping numbers them."""
    if (
        group.attrs.get("encoding-type") == "dict"
        and group.attrs.get("encoding-version") == "0.2.0"
    ):
        return {name: f"item_{at}" for at, name in enumerate(texts(group["keys"]))}
    return {name: name for name in group}


def is_anndata(group: h5py.Group) -> bool:
    frames = [group.get(name) for name in ("obs", "var")]
    return None not in frames and any(
        {"_index", "encoding-type"} & {*it.attrs} or getattr(it, "dtype", np.dtype(int)).names
        for it in frames
    )


def column_texts(column: h5py.Group | h5py.Dataset) -> list[str]:
    """Plain, categorical or nullable. A missing value is empty."""
    if "categories" in column.attrs:  # in anndata 0.7, a reference to them
        codes, categories = column, column.file[column.attrs["categories"]]
    elif not hasattr(column, "keys"):
        return list(texts(column))
    elif "categories" in column:
        codes, categories = column["codes"], column["categories"]
    else:
        return np.where(column.get("mask", False), "", texts(column["values"])).tolist()
    return np.take(
        [*column_texts(categories), ""], codes[()]
    ).tolist()  # the code −1 stands for none


def _index(frame: h5py.Group | h5py.Dataset) -> tuple[str, ...] | None:
    if not hasattr(frame, "keys"):  # before anndata 0.7, an array of records
        return texts(frame[frame.dtype.names[0]])
    if "_index" in frame.attrs:
        names = column_texts(frame[frame.attrs["_index"]])
    elif "df:index" in frame.attrs:
        names = column_texts(frame[f"column_{frame.attrs['df:index']}"])
    elif "df:shape" in frame.attrs:
        return None
    else:
        raise InputError(
            f"{frame.file.filename} has its names in an encoding of AnnData that is not known: "
            "write it again with write_h5ad(compat='0.13')"
        )
    return tuple(name or f"unnamed {number}" for number, name in enumerate(names, 1))


def with_names(group: h5py.Group, entries: dict[str, Entry]) -> dict[str, Entry]:
    """`X` becomes the main array, and a layer or `raw` can be chosen by its short name."""
    genes = {name: "var" for name in entries if name == "X" or name.startswith("layers/")}
    genes |= {name: name[:4] + "var" for name in ("raw/X", "raw.X") if name in entries}

    def add_names(name: str, array: Array) -> Array:
        cells, columns = _index(group["obs"]), _index(group[genes[name]]) if name in genes else None
        if any(it and len(it) != n for it, n in zip((cells, columns), array.shape, strict=True)):
            raise ValueError(f"its names do not fit the shape of {name}")
        others = some([other for other in genes if other != name])
        summary = "; a cell a row" + f"; the file also holds {others}" * bool(others)
        is_logged = "/" not in name.removeprefix("raw/") and "log1p" in members(
            group.get("uns", group)
        )
        notes = replace(array.notes, row_names=cells, feature_names=columns, summary=summary)
        return replace(array, notes=replace(notes, is_logged=is_logged))

    entries = {name: replace(it, part_of="is AnnData without X") for name, it in entries.items()}
    for name, found in entries.items():
        if (name in genes or name.startswith("obsm/")) and found.array and len(found.shape) == 2:
            short = "raw" if name.startswith("raw") else name.partition("/")[2]
            found = replace(found, is_main=name == "X", alias=short)
            entries[name] = replace(found, on_open=(*found.on_open, partial(add_names, name)))
    return entries
