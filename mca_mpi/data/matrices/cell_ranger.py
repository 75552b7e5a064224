"""Cell Ranger's counts, by the type and the genome of their features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mca_mpi.data.dataset import Notes
from mca_mpi.data.files import counted, some
from mca_mpi.data.matrices.arrays import Entry, Sparse, entry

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

    `features` holds the id, the name and perhaps the type and the genome of each column.
    """
    if (len(cells), len(features)) != counts.shape:
        raise ValueError(f"it names {len(cells):,} cells and {len(features):,} features")
    types = np.array([(*feature, GENES, GENES)[2] for feature in features])
    genomes = np.array([(*feature, "", "", "")[3] for feature in features])
    main = GENES if len(set(types)) > 1 else types[0]

    def part(name: str, kept: np.ndarray) -> Entry:
        others = some(np.unique(np.where(types == types[kept][0], genomes, types)[~kept]).tolist())
        left = f"; left out {counted(int((~kept).sum()), 'feature')} ({others})" * bool(others)
        names = tuple(features[at][:2][-1] for at in np.flatnonzero(kept).tolist())
        notes = Notes(row_names=tuple(cells), feature_names=names, summary=f"; a cell a row{left}")
        columns = None if kept.all() else np.where(kept, np.cumsum(kept) - 1, -1)
        array = replace(counts, shape=(len(cells), len(names)), renumbered=columns, notes=notes)
        return replace(entry(array), is_main=name == main, alias=name)

    found = {kind: part(kind, types == kind) for kind in dict.fromkeys(types.tolist())}
    found = found if len(found) > 1 else {"": found[main]}
    for genome in filter(None, np.unique(genomes[types == main]).tolist()):
        found[genome] = part(genome, (genomes == genome) & (types == main))
    return found


def cell_ranger_entries(group: h5py.Group) -> dict[str, Entry]:
    """Nothing, unless the group is such a matrix. It is stored by cell, with cells as columns."""
    if not {"barcodes", "data", "indices", "indptr", "shape"} <= group.keys():
        return {}
    new = "features/id", "features/name", "features/feature_type", "features/genome"
    columns = [texts(group[name]) for name in (*new, "genes", "gene_names") if name in group]
    shape = tuple(map(int, group["shape"][()][::-1]))
    counts = Sparse(shape, group["data"], group["indptr"], group["indices"], True, False)
    return by_feature_type(counts, texts(group["barcodes"]), list(zip(*columns, strict=True)))
