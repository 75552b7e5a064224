"""From this rank's rows, or a covariance matrix, to the covariance that the search works on."""

from dataclasses import dataclass
from functools import reduce
from itertools import compress
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from scipy import linalg, sparse

from mca_mpi.data.dataset import precision_of
from mca_mpi.data.rows import canonical, dense, subset
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, on_root, together
from mca_mpi.pca.covariance import Chunk, Covariance, DenseRows, Matrix, SparseRows
from mca_mpi.pca.model import RowSource
from mca_mpi.pca.moments import Moments, centred_blocks, moments
from mca_mpi.pca.settings import Settings
from mca_mpi.pca.streamed import StreamedRows
from mca_mpi.pca.team import Sharded, Source, Team

# C is formed where it is small and no larger than the data; one Allreduce then serves the fit.
MAX_MATRIX_FEATURES = 4096
MAX_SPARSE_MATRIX_FEATURES = 1024
MAX_REPLICATED_VALUES = 1 << 23
MAX_COPIED_VALUES = 1 << 24
"""For a rank. Up to here a centred float64 copy of the rows is worth its memory."""
SPARSE_CHUNK_ROWS = 1 << 14
_FAR = 100  # deviations from zero; centring after a product then costs two digits
_SELECTION_COST = 50  # of one entry of a column of C, in multiplications


class Shard(NamedTuple):
    """This rank's rows of weight above zero, which begin at `start` among `n_total`."""

    rows: RowSource
    weights: np.ndarray
    precision: float | np.ndarray
    start: int
    n_total: int
    comm: Comm


@dataclass(frozen=True)
class Prepared:
    source: Source
    mean: np.ndarray
    scale: np.ndarray
    n_samples: int
    """0 for a covariance matrix."""
    shard: Shard | None = None


class Scaling(NamedTuple):
    divisors: np.ndarray
    """Of the columns, as the user asked."""
    factors: np.ndarray
    """Of the columns, to bring C's diagonal to at most 1."""
    unit: float
    """The variance that then counts as 1."""


def checked(rows: RowSource, weights: npt.ArrayLike | None) -> tuple[RowSource, np.ndarray]:
    """Rows in the form that the passes expect, without those of weight zero."""
    if sparse.issparse(rows):
        rows = canonical(rows, np.float64)
    if weights is None:
        return rows, np.ones(rows.shape[0])
    weights = np.asarray(weights, np.float64)
    if weights.shape != rows.shape[:1]:
        raise InputError(f"{rows.shape[0]} rows need as many weights, not shape {weights.shape}")
    if not np.all((weights >= 0) & (weights < 1e100)):
        raise InputError("weights must be finite and not negative")
    return (rows, weights) if weights.all() else (subset(rows, weights > 0), weights[weights > 0])


def _scaling(deviation: np.ndarray, scale: bool) -> Scaling:
    if not deviation.any():
        raise InputError("every column is constant: there is no variance to explain")
    divisors = np.where(deviation > 0, deviation, 1.0) if scale else np.ones(len(deviation))
    peak = 1.0 if scale else float(deviation.max())
    return Scaling(divisors, (deviation > 0) / (divisors * peak), peak**2)


def _gram(rows: RowSource, shares: np.ndarray, mean: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """This rank's part of C."""
    gram, peak = np.zeros((len(mean), len(mean))), shares.max(initial=0.0)
    for part, block in centred_blocks(rows, mean, least=256):
        if shares[part].min() < peak:
            block *= np.sqrt(shares[part, None] / peak)
        # In place, where NumPy would need a second matrix. It fills the lower triangle.
        linalg.blas.dsyrk(1.0, block.T, 1.0, gram.T, overwrite_c=True)
    for index, row in enumerate(gram):
        row[index:] = gram[index:, index]
    gram *= factors * peak
    gram *= factors[:, None]
    return gram


def _sparse_part(
    rows: sparse.csr_array,
    roots: np.ndarray,
    found: Moments,
    factors: np.ndarray,
    n_total: int,
    comm: Comm,
) -> SparseRows:
    # Only a column without zeros can have a mean that dwarfs its spread. It is centred in place,
    # since the correction of rank one would cancel its digits.
    full = comm.allreduce(np.bincount(rows.indices, minlength=rows.shape[1])) == n_total
    with together(comm):
        chunks, shift = [], found.mean * full
        step = max(SPARSE_CHUNK_ROWS, rows.shape[1])  # each chunk costs a pass over the columns
        for start in range(0, rows.shape[0], step):
            chunk = rows[start : start + step].copy()
            chunk.data -= shift[chunk.indices]
            chunk.data *= factors[chunk.indices]
            chunk.data *= np.repeat(roots[start : start + step], np.diff(chunk.indptr))
            chunks.append(Chunk(chunk, chunk.tocsc()))
    offset = found.mean * ~full * factors * np.sqrt(found.total_weight / found.divisor)
    return SparseRows(tuple(chunks), offset * comm.is_root)  # the sum over ranks needs it once


def from_rows(
    rows: RowSource,
    weights: npt.ArrayLike | None,
    settings: Settings,
    comm: Comm,
    precision: float | np.ndarray | None = None,
    nudge: float | np.ndarray = 1.0,
) -> Prepared:
    """Collective. `rows` (n, D) are finite, dense or SciPy sparse; n may be 0.

    `precision` is the relative rounding of the input or of each column, if not that of `rows`.
    The search sees the columns multiplied by `nudge`.
    """
    precision = precision_of(rows.dtype) if precision is None else precision
    with together(comm):
        rows, weights = checked(rows, weights)
    counts, widths, kinds = zip(*comm.allgather((*rows.shape, sparse.issparse(rows))), strict=True)
    if len(set(widths)) > 1:
        raise InputError(f"the ranks hold different numbers of columns: {sorted(set(widths))}")
    n_total, width, is_sparse = sum(counts), widths[0], any(kinds)
    if n_total == 0:
        raise InputError("there are no rows, or all their weights are zero")
    if n_total == 1:
        raise InputError("found 1 sample: a variance needs at least 2 rows")
    coarsest = reduce(np.maximum, compress(comm.allgather(precision), counts))
    if is_sparse and not sparse.issparse(rows):
        rows = sparse.csr_array(dense(rows), dtype=np.float64)
    limit = MAX_SPARSE_MATRIX_FEATURES if is_sparse else MAX_MATRIX_FEATURES
    as_matrix = width <= min(limit, n_total)
    replicated = not (as_matrix or is_sparse) and n_total * width <= MAX_REPLICATED_VALUES
    holders = comm
    if replicated and comm.size > 1:
        with together(comm):
            rows = dense(rows)
        rows, weights = (np.concatenate(comm.allgather(part)) for part in (rows, weights))
        holders = Comm()

    found = moments(rows, weights, settings.center, holders, coarsest)
    divisors, factors, unit = _scaling(found.deviation, settings.scale)
    factors *= nudge
    roots = np.sqrt(weights / found.divisor)
    local: Covariance
    if is_sparse:
        local = _sparse_part(rows, roots, found, factors, n_total, comm)
    with together(comm):
        if as_matrix and is_sparse:
            gram = np.ascontiguousarray(local.block(np.arange(width)))
        elif as_matrix:
            gram = _gram(rows, weights / found.divisor, found.mean, factors)
        elif not is_sparse and n_total * width > MAX_COPIED_VALUES * holders.size:
            far = (np.abs(found.mean) > _FAR * found.deviation) & (found.deviation > 0)
            local = StreamedRows(rows, found.mean, factors, roots, bool(far.any()))
        elif not is_sparse:
            local = DenseRows(np.empty(rows.shape))
            for part, block in centred_blocks(rows, found.mean):
                block *= factors
                np.multiply(block, roots[part, None], out=local.rows[part])
    if as_matrix:
        local = Matrix(comm.allreduce(gram))
    team = Team(comm, local)
    whole = as_matrix or replicated or comm.size == 1
    depth = 0 if as_matrix else 4 * _SELECTION_COST if is_sparse else n_total
    source = Source(
        covariance=local if whole else Sharded(team, width),
        diagonal=(found.deviation * factors) ** 2,
        unit=unit,
        column_cost=width * (depth + _SELECTION_COST),
        team=team,
        replicated=replicated,
    )
    shard = Shard(rows, weights, coarsest, sum(counts[: holders.rank]), n_total, holders)
    return Prepared(source, found.mean, divisors, n_total, shard)


def working_bytes(n_rows: int, width: int, n_stored: int | None, settings: Settings) -> int:
    """About what a fit needs beside the rows, of which `n_stored` values if they are sparse."""
    vectors = 8 * width * (200 + 12 * settings.restarts + 4 * settings.n_components)
    by_row = n_rows * (64 + 24 * settings.n_components)
    if n_stored is not None:
        return vectors + by_row + 48 * n_stored + 24 * min(width, MAX_SPARSE_MATRIX_FEATURES) ** 2
    held = 2 * width**2 if width <= MAX_MATRIX_FEATURES else min(n_rows * width, MAX_COPIED_VALUES)
    return vectors + by_row + 8 * held + (32 << 20)


def _check_covariance(matrix: np.ndarray) -> None:
    """Tolerant enough for a matrix that was stored in float32."""
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"a covariance matrix must be square, not {matrix.shape}")
    diagonal = matrix.diagonal()
    if diagonal.min() < 0:
        raise InputError("a covariance matrix cannot have a negative diagonal entry")
    deviation = np.sqrt(np.where(diagonal > 0, diagonal, diagonal.max() * 1e-20 or 1.0))
    correlation = matrix / deviation / deviation[:, None]
    if np.abs(correlation - correlation.T).max() > 1e-5:
        raise InputError("a covariance matrix must be symmetric")
    try:
        linalg.cholesky(correlation + 1e-6 * len(matrix) * np.eye(len(matrix)))
    except linalg.LinAlgError:
        raise InputError(
            "the covariance matrix is not positive semi-definite: it has a negative eigenvalue"
        ) from None


def from_covariance(matrix: RowSource | None, settings: Settings, comm: Comm) -> Prepared:
    """Collective. Rank 0's finite `matrix` (D, D) is the covariance."""

    def build() -> tuple[Matrix, Scaling]:
        values = np.asarray(dense(matrix), np.float64)
        _check_covariance(values)
        scaling = _scaling(np.sqrt(values.diagonal()), settings.scale)
        values = values * scaling.factors * scaling.factors[:, None]
        return Matrix((values + values.T) / 2), scaling

    local, scaling = on_root(comm, build)
    diagonal = local.values.diagonal()
    source = Source(
        local, diagonal, scaling.unit, len(diagonal) * _SELECTION_COST, Team(comm, local)
    )
    return Prepared(source, np.zeros(len(diagonal)), scaling.divisors, 0)
