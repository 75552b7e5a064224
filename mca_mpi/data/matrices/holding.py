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
from mca_mpi.data.rows import BLOCK_VALUES, RowSource
from mca_mpi.parallel import spans, together

_BYTES_A_STORED_VALUE = 32  # at the peak of reading it


def left_on_disk(matrix: Matrix, request: Request, dtype: DTypeLike) -> OnDisk:
    """Collective."""
    with together(request.comm):
        rows = OnDisk(matrix, request.comm.share(matrix.shape[0]), dtype)
        rows.check_values(request.missing)
    return rows


def _sparse(matrix: Matrix, array: Sparse, request: Request, split: bool) -> RowSource:
    comm, n_stored = request.comm, array.values.shape[0]
    check_matrix_size(matrix.name, matrix.shape, n_stored)
    span = comm.share(matrix.shape[0])
    mine = n_stored * len(span) // max(1, array.shape[0])  # a guess, unless it was dealt out
    if request.reserve:
        shape = matrix.shape[0], matrix.n_columns * (1 + split)
        request.reserve(Demand(*shape, _BYTES_A_STORED_VALUE * mine, n_stored=mine))
    with together(comm):
        rows = matrix.read_sparse(span, request.dtype, request.missing)
        return split_signs(rows) if split else rows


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
            matrix.fill(request.comm.share(matrix.shape[0]), rows, request.missing)
    return split_signs(rows) if split else rows


def held_halves(matrix: Matrix, request: Request) -> RowSource:
    """Collective. Rows that are stored as ON and OFF, held signed if that loses nothing."""
    check_matrix_size(matrix.name, matrix.shape)
    if matrix.array.dtype != np.float32 or matrix.n_columns % 2:
        return held_rows(matrix, request, False)
    comm, shape = request.comm, (matrix.shape[0], matrix.n_columns // 2)
    if (signed := request.allocate(matrix.name, shape, True, True)) is None:
        return left_on_disk(matrix, request, np.float32)
    span, lossless = comm.share(shape[0]), True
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
