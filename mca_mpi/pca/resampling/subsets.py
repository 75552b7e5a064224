"""Fits to subsets of the rows, which are the same subsets on any number of ranks."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from mca_mpi.data.rows import dense, is_sparse
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, together
from mca_mpi.parallel.workers import Workers
from mca_mpi.pca import prepare
from mca_mpi.pca.prepare import Prepared, Shard
from mca_mpi.pca.settings import Settings

T = TypeVar("T")
LEAST_ROWS = 10


def shard_for(data: Prepared, wanted_by: str) -> Shard:
    """Collective. All the rows on every rank, if they are few enough; or else this rank's."""
    if (shard := data.shard) is None:
        raise InputError(f"{wanted_by} needs rows of data, and not a covariance matrix")
    if shard.n_total < LEAST_ROWS:
        raise InputError(
            f"{wanted_by} fits parts of the rows, and {shard.n_total} are too few: it needs at "
            f"least {LEAST_ROWS}"
        )
    comm, rows = shard.comm, shard.rows
    n_values = rows.nnz if is_sparse(rows) else math.prod(rows.shape)
    if comm.size == 1 or sum(comm.allgather(n_values)) > prepare.MAX_REPLICATED_VALUES:
        return shard
    if is_sparse(rows):
        rows = sparse.vstack(comm.allgather(rows), "csr")
    else:
        with together(comm):
            rows = dense(rows)
        rows = np.vstack(comm.allgather(rows))
    weights = np.concatenate(comm.allgather(shard.weights))
    return shard._replace(rows=rows, weights=weights, start=0, comm=Comm())


def shuffled(shard: Shard, *seeds: int) -> np.ndarray:
    """The places of the shard's rows in a random order of all rows."""
    order = np.random.default_rng(seeds).permutation(shard.n_total)
    return order[shard.start : shard.start + len(shard.weights)]


def prepared(
    shard: Shard, kept: np.ndarray, settings: Settings, nudge: float | np.ndarray = 1.0
) -> Prepared:
    """Collective over the shard's ranks. The `kept` rows, with a mean and scale of their own."""
    weights = shard.weights * kept
    return prepare.from_rows(shard.rows, weights, settings, shard.comm, shard.precision, nudge)


def each(shard: Shard, comm: Comm, job: Callable[[int], T], count: int, what: str) -> list[T]:
    """Collective. Ranks that hold all rows share out the jobs; others do every job together."""
    try:
        if shard.comm.size == comm.size:
            return [job(number) for number in range(count)]
        return Workers(comm).map(job, count)
    except InputError as error:
        raise InputError(f"{what}, which are too few or too much alike: {error}") from error
