"""A component's K, chosen by the variance that it explains in held-out rows."""

from functools import partial
from itertools import pairwise

import numpy as np

from mca_mpi.data.rows import subset
from mca_mpi.parallel import Comm, together
from mca_mpi.pca.deflation import orthonormal
from mca_mpi.pca.model import VALIDATION, scores
from mca_mpi.pca.prepare import Shard
from mca_mpi.pca.resampling import subsets
from mca_mpi.pca.search.component import along_path
from mca_mpi.pca.search.threshold import TIE, first_best
from mca_mpi.pca.settings import Settings

FOLDS = 5
_RESOLUTION = 1.05
_MAX_ROUNDS = 5


def _held_out(
    shard: Shard, settings: Settings, earlier: np.ndarray, sizes: list[int], fold: int
) -> np.ndarray:
    """For each K, what a component of the other folds adds to the variance of this one."""
    held = subsets.shuffled(shard, settings.seed, 1, 0) % FOLDS == fold
    data = subsets.prepared(shard, ~held, settings)
    loadings = data.source.team.lead(
        lambda: list(along_path(data.source, settings, sizes, earlier))
    )
    with together(shard.comm):
        new = np.array([orthonormal(np.vstack([earlier, loading]))[-1] for loading in loadings])
        squares = scores(subset(shard.rows, held), new, data.mean, data.scale) ** 2
    weights = shard.weights[held]
    sums = shard.comm.allreduce(np.append(weights @ squares, weights.sum()))
    return sums[:-1] / sums[-1]


def judged(sizes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The `VALIDATION` table for rising `sizes`, from their held-out `variances` (sizes, folds).

    The error is of the difference from the best K within each fold. It leaves out what the folds
    differ by anyway, which is far more.
    """
    table = np.zeros(len(sizes), VALIDATION)
    table["cardinality"], table["variance"] = sizes, variances.mean(axis=1)
    best = variances[first_best(table["variance"])]
    table["error"] = (best - variances).std(axis=1, ddof=1) / np.sqrt(variances.shape[1])
    close = table["variance"] + table["error"] >= best.mean() * (1 - TIE)
    table["chosen"][np.argmax(close)] = True
    return table


def _between(table: np.ndarray) -> list[int]:
    """Further K to try, on both sides of the chosen one and of the best."""
    sizes, new = table["cardinality"], set()
    for row in np.argmax(table["chosen"]), first_best(table["variance"]):
        for low, high in pairwise(sizes[max(0, row - 1) : row + 2]):
            if high > low * _RESOLUTION:
                new |= {round(k) for k in np.geomspace(low, high, 4)}
    return sorted(new - {*sizes})


def validate(
    shard: Shard, comm: Comm, settings: Settings, earlier: np.ndarray, most: int
) -> np.ndarray:
    """Collective. The `VALIDATION` table of the component after `earlier`, for K up to `most`."""
    sizes = sorted({min(1 << power, most) for power in range(most.bit_length() + 1)})
    tried: dict[int, np.ndarray] = {}
    what = f"--cardinality auto fits {FOLDS - 1} in {FOLDS} of the {shard.n_total:,} rows"
    for _ in range(_MAX_ROUNDS):
        job = partial(_held_out, shard, settings, earlier, sizes)
        tried |= zip(sizes, np.transpose(subsets.each(shard, comm, job, FOLDS, what)), strict=True)
        table = judged(np.array(sorted(tried)), np.array([tried[k] for k in sorted(tried)]))
        table = comm.broadcast(table)  # rank 0's rounding decides
        if not (sizes := _between(table)):
            break
    table["component"] = len(earlier)
    return table
