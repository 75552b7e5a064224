"""An AnnData as the estimators' input. It is known by its attributes, so anndata is not needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mca_mpi.data.files import some
from mca_mpi.data.names import places_by_name
from mca_mpi.data.rows import BLOCK_VALUES, Compressed, canonical
from mca_mpi.errors import InputError
from mca_mpi.parallel import spans

_PIECE_ROWS = 2048


@dataclass(frozen=True)
class Layer:
    """One matrix of an AnnData: in memory, or still in its file if it is CSR there."""

    stored: Any
    features: tuple[str, ...]

    def values(self, wanted: Sequence[str] | None, compact: bool) -> Any:
        """The `wanted` columns by name, so an AnnData may have further genes, and another order.

        With `compact`, those of a file become `Compressed` rows, piece by piece.
        """
        is_whole = wanted is None or tuple(wanted) == self.features
        places = (
            None
            if is_whole
            else places_by_name(self.features, wanted or (), "var_names", "the fit")
        )

        def columns(values: Any) -> Any:
            return values if places is None else values[:, places]

        if not hasattr(self.stored, "to_memory"):
            return columns(self.stored)
        if not (compact and self.stored.shape[0]):
            return columns(self.stored.to_memory())
        parts = spans(self.stored.shape[0], 1, _PIECE_ROWS)
        with np.errstate(over="ignore"):  # whoever checks the rows reports infinities
            return Compressed(canonical(columns(self.stored[it]), np.float32) for it in parts)


def is_annotated(X: object) -> bool:
    return hasattr(X, "var_names") and hasattr(X, "obsm")


def _in_memory(stored: Any) -> Any:
    """A backed matrix takes room in proportion to its non-zeros, even if its file is dense."""
    if hasattr(stored, "to_memory"):
        return stored if getattr(stored, "format", None) == "csr" else stored.to_memory()
    if isinstance(stored, np.ndarray) or sparse.issparse(stored):
        return stored
    parts = list(spans(stored.shape[0], stored.shape[1], BLOCK_VALUES))
    if 4 * sum(np.count_nonzero(np.asarray(stored[it])) for it in parts) >= np.prod(stored.shape):
        return np.asarray(stored)
    return sparse.vstack([sparse.csr_array(np.asarray(stored[it])) for it in parts], "csr")


def layer_of(X: Any, name: str | None) -> Any:
    """The `Layer` of that name, "X" or "raw"; or X itself, if it is no AnnData."""
    if not is_annotated(X):
        if name is not None:
            raise InputError(f"layer={name!r} needs an AnnData, not a {type(X).__name__}")
        return X
    layers = [key for key in getattr(X, "layers", ()) if key is not None]
    if name in layers:
        return Layer(_in_memory(X.layers[name]), tuple(map(str, X.var_names)))
    owners = {"X": X, "raw": getattr(X, "raw", None)}
    owner = owners.get(name or "X")
    if owner is None or (values := owner.X) is None:
        known = [key for key, it in owners.items() if it is not None and it.X is not None]
        listed = some(list(map(repr, [*known, *layers])), 20) or "none"
        raise InputError(f"the AnnData has no layer {name or 'X'!r}. It has: {listed}")
    return Layer(_in_memory(values), tuple(map(str, owner.var_names)))


def row_names(X: Any) -> tuple[str, ...] | None:
    """Of an AnnData, or a DataFrame whose index is text."""
    index = X.index if hasattr(X, "iloc") else getattr(X, "obs_names", None)
    return tuple(map(str, index)) if index is not None and index.dtype.kind == "O" else None


def fields_by_gene(adata: Any, fields: np.ndarray, features: Sequence[str] | None) -> np.ndarray:
    """(genes, H), for `varm`. As in scanpy, a gene that the fit left out gets zeros."""
    if not is_annotated(adata):
        raise InputError(f"annotate needs an AnnData, not a {type(adata).__name__}")
    genes = tuple(map(str, adata.var_names))
    if not features or tuple(features) == genes:
        if len(genes) != fields.shape[1]:
            raise InputError(f"the AnnData has {len(genes):,} genes, the fit {fields.shape[1]:,}")
        return fields.T.copy()
    # A fit to `raw` has genes that the AnnData itself lacks.
    shared, table = set(genes), np.zeros((len(genes), len(fields)), fields.dtype)
    kept = [at for at, name in enumerate(features) if name in shared]
    places = places_by_name(genes, [features[at] for at in kept], "var_names", "the fit")
    table[places] = fields.T[kept]
    return table
