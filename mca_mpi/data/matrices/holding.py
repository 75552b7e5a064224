"""A rank's rows of an open matrix, in the form that takes least room: or left in the file."""

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.dataset import Demand
from mca_mpi.data.limits import check_matrix_size
from mca_mpi.data.matrices.arrays import Sparse
from mca_mpi.data.matrices.matrix import Matrix
from mca_mpi.data.matrices.on_disk import OnDisk
from mca_mpi.data.preprocess.signs import Split, fold_signs, split_signs
from mca_mpi.data.request import Request
from mca_mpi.data.rows import BLOCK_VALUES, Compressed, RowSource, column_type, stacked
from mca_mpi.parallel import spans, together

_BYTES_A_SIFTED_VALUE = 32
"""At the peak of reading a matrix that is not stored row by row."""


def left_on_disk(matrix: Matrix, request: Request, dtype: DTypeLike) -> OnDisk:
    """Collective."""
    with together(request.comm):
        rows = OnDisk(matrix, matrix.span, dtype)
    return rows


def _bytes_a_value(array: Sparse, request: Request) -> int:
    """At most: whole numbers that are stored as floats will take fewer."""
    if not array.seeks_rows or request.dtype != np.float32:
        return _BYTES_A_SIFTED_VALUE
    index = column_type(array.shape[1]).itemsize
    is_copied = (request.stored or request.options).normalisation
    return min(array.dtype.itemsize, 4) + index + (4 + index) * bool(is_copied)


def _sparse(matrix: Matrix, array: Sparse, request: Request, split: bool) -> RowSource:
    comm, n_stored = request.comm, array.values.shape[0]
    check_matrix_size(matrix.name, matrix.shape, n_stored)
    is_dealt_out = array.shape[0] < matrix.shape[0]
    mine = n_stored if is_dealt_out else n_stored // comm.size  # a guess, if shared by rows
    if request.reserve:
        shape = matrix.shape[0], matrix.n_columns * (1 + split)
        request.reserve(Demand(*shape, _bytes_a_value(array, request) * mine, n_stored=mine))
    with together(comm):
        pieces = matrix.read_sparse(request.dtype, request.missing)
        pieces = map(split_signs, pieces) if split else pieces
        return Compressed(pieces) if request.dtype == np.float32 else stacked(list(pieces))


def held_rows(matrix: Matrix, request: Request, split: bool) -> RowSource:
    """Collective. With `split`, as ON and OFF halves."""
    if isinstance(matrix.array, Sparse) and request.compact:
        return _sparse(matrix, matrix.array, request, split)
    check_matrix_size(matrix.name, matrix.shape)
    dtype = np.float32 if np.can_cast(matrix.array.dtype, np.float32) else request.dtype
    shape, may_stay = (matrix.shape[0], matrix.n_columns), matrix.origin is not None
    rows: RowSource | None = request.allocate(matrix.name, shape, split, may_stay, dtype)
    if not isinstance(rows, np.ndarray):
        rows = left_on_disk(matrix, request, dtype)
    else:
        with together(request.comm):
            matrix.fill(matrix.span, rows, request.missing)
    return split_signs(rows) if split else rows


def held_halves(matrix: Matrix, request: Request) -> RowSource:
    """Collective. Rows that are stored as ON and OFF, held signed if that loses nothing."""
    check_matrix_size(matrix.name, matrix.shape)
    if matrix.array.dtype != np.float32 or matrix.n_columns % 2:
        return held_rows(matrix, request, False)
    comm, shape = request.comm, (matrix.shape[0], matrix.n_columns // 2)
    if (signed := request.allocate(matrix.name, shape, True, True)) is None:
        return left_on_disk(matrix, request, np.float32)
    span, lossless = matrix.span, True
    with together(comm):
        for part in spans(len(span), matrix.n_columns, BLOCK_VALUES):
            block = np.empty((len(span[part]), matrix.n_columns), np.float32)
            matrix.fill(span[part], block, request.missing)
            if not (lossless := fold_signs(block, signed[part])):
                break
    if not comm.any(not lossless):
        return Split(signed)
    del signed  # as for samples of a model, whose halves both have noise
    return held_rows(matrix, request, False)
