"""Reference causes, such as known signatures or spectra, in the order of the data's features."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.data.files import some, split_name
from mca_mpi.data.limits import shape_text
from mca_mpi.data.matrices.matrix import open_matrix
from mca_mpi.data.names import are_numbers, places_by_name, spelling
from mca_mpi.data.options import MatrixOptions
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm

Names = Sequence[str] | None


class References(NamedTuple):
    names: tuple[str, ...]
    fields: np.ndarray
    """float64 (G, D), in the file's own scale."""


class _Table(NamedTuple):
    values: np.ndarray
    rows: Names
    columns: Names

    def transposed(self) -> "_Table":
        return _Table(self.values.T, self.columns, self.rows)


def _of_file(text: str) -> _Table:
    with open_matrix(*split_name(text), MatrixOptions(), Comm()) as matrix:
        values = np.empty((matrix.shape[0], matrix.n_columns))
        matrix.fill(range(len(values)), values)
        return _Table(values, matrix.row_names, matrix.feature_names)


def _texts(index: Any) -> list[str]:
    """Several levels make one name, as several columns of a file do."""
    return [" ".join(map(str, it)) if isinstance(it, tuple) else str(it) for it in index]


def _of_values(source: Any) -> _Table:
    try:
        values = np.atleast_2d(np.asarray(source, float))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"it must hold only numbers, with any names as its index: {error}"
        ) from None
    if not values.size or not np.isfinite(values).all():
        raise InputError("it must hold numbers, all of them finite")
    if hasattr(source, "columns"):
        return _Table(values, _texts(source.index), _texts(source.columns))
    return _Table(values.reshape(len(values), -1), None, None)


def _with_features_as_columns(table: _Table, features: Names, n_features: int) -> _Table:
    ways = table, table.transposed()
    if features and not are_numbers(features):
        wanted = set(map(spelling, features))
        shared = [len(wanted.intersection(map(spelling, it.columns or ()))) for it in ways]
        if max(shared):
            table = ways[shared[1] > shared[0]]
            order = places_by_name(table.columns or (), features, "it", "the data")
            return table._replace(values=table.values[:, order])
    fitting = [it for it in ways if it.values.shape[1] == n_features]
    # Where either side has no names, the position counts.
    for way in fitting:
        if not all(names and not are_numbers(names) for names in (features, way.columns)):
            return way
    if features and (table.rows or table.columns):
        rows, columns = (some(list(map(repr, it or ()))) for it in (table.rows, table.columns))
        raise InputError(
            f"it names none of the data's features, {some(list(map(repr, features)))}. "
            f"Its rows are {rows or 'unnamed'}, and its columns {columns or 'unnamed'}"
        )
    shape = shape_text(table.values.shape)
    raise InputError(f"it holds {shape} values, and neither side is the data's {n_features:,}")


def read_references(
    source: Any, features: Names, n_features: int, option: str = "--reference"
) -> References:
    """Local. From FILE or FILE:NAME in any format of a matrix, a DataFrame or an array.

    The features may be its rows or its columns, in any order, and it may have more of them.
    An error starts with `option`.
    """
    is_file = isinstance(source, str | os.PathLike)
    try:
        table = _of_file(os.fspath(source)) if is_file else _of_values(source)
    except InputError as error:
        raise InputError(f"{option}: {error}") from error
    try:
        values, names, _ = _with_features_as_columns(table, features, n_features)
        if not names or are_numbers(names):
            names = [f"reference_{number}" for number in names or range(len(values))]
        if empty := [repr(it) for it, field in zip(names, values, strict=True) if not field.any()]:
            raise InputError(f"{some(empty)} is 0 in all of the data's features")
    except InputError as error:
        raise InputError(f"{option}{f' {source}' if is_file else ''}: {error}") from error
    return References(tuple(names), np.ascontiguousarray(values))
