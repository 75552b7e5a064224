"""How well components and their features come back in refits to random halves of the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from mca_mpi.parallel import Comm
from mca_mpi.pca.prepare import Prepared, Shard
from mca_mpi.pca.resampling import subsets
from mca_mpi.pca.settings import Settings

_NUDGE = 1e-5


class Replicate(NamedTuple):
    cosines: np.ndarray
    """(L,): between each component and its match."""
    selected: np.ndarray
    """The places of the matches' non-zeros in a flat array of L × D."""


def matched(loadings: np.ndarray, refitted: np.ndarray) -> Replicate:
    """One to one, for the largest sum of absolute cosines, whatever the order and the signs."""
    cosines = np.minimum(np.abs(loadings @ refitted.T), 1)
    own, match = linear_sum_assignment(np.round(cosines, 8), maximize=True)
    return Replicate(cosines[own, match], np.flatnonzero(refitted[match]))


def replicate(
    shard: Shard,
    comm: Comm,
    settings: Settings,
    loadings: np.ndarray,
    refit: Callable[[Prepared], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. Each component's stability (L,), and its features' frequencies (L, D)."""
    width = loadings.shape[1]

    def job(number: int) -> Replicate:
        half = subsets.shuffled(shard, settings.seed, 2, number) < shard.n_total // 2
        # Exact ties would go to the lower column every time, and so look stable.
        nudge = 1 + _NUDGE * np.random.default_rng([settings.seed, 3, number]).random(width)
        return matched(loadings, refit(subsets.prepared(shard, half, settings, nudge)))

    what = f"--replicates fits halves of the {shard.n_total:,} rows"
    found = subsets.each(shard, comm, job, settings.replicates, what)
    counts = np.zeros(loadings.shape)
    for _, selected in found:
        counts.flat[selected] += 1
    return comm.broadcast((np.mean([it.cosines for it in found], axis=0), counts / len(found)))
