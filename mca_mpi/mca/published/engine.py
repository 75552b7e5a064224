"""The published E-step over a shard: what its back ends share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from mca_mpi.data.rows import ALONE, agreeing
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.published.statistics import Statistics, sum_shapes
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.stopwatch import Stopwatch
from mca_mpi.parallel import Comm
from mca_mpi.parallel.sums import grid_offset

Keep = Callable[[np.ndarray], np.ndarray]
"""From each point's evidence to a mask of the points to learn from."""


def precision(params: Params, scale: float) -> float:
    """Nats for each unit of squared error, in rows that were multiplied by `scale`."""
    return 0.5 / (params.noise.level * scale) ** 2


def log_evidence(params: Params, summed: np.ndarray, n_observed: np.ndarray | int) -> np.ndarray:
    """L_n, from log Σ_s exp(log odds of s − precision·error)."""
    normaliser = math.log(params.noise.level) + math.log(math.tau) / 2
    return summed + (params.log_prior.none - n_observed * normaliser)


class Engine(ABC):
    """The cut is known only once every evidence is, and posteriors are too large to keep that long.

    So a pass adds up the points that the last cut kept, while their posteriors are at hand, and
    then revisits the few that changed sides. That is sound because this method finds the same
    states on every visit; and the sums are exact, so the result does not depend on the guess.
    """

    def __init__(self, shard: Shard, settings: Settings) -> None:
        self.shard, self.settings = shard, settings
        self.offset = grid_offset(shard.n_total, 1.0)
        self.clock = Stopwatch()
        self._added = np.ones(shard.n_rows, bool)

    @cached_property
    def _statistics(self) -> Statistics:
        return Statistics(self.settings.n_units, sum_shapes(self.settings, self.shard.n_features))

    def evaluate(self, params: Params, wanted: Wanted = EVIDENCE) -> Posterior:
        settings, shape = self.settings, (self.settings.n_units, self.shard.n_features)
        if params.weights.shape != shape:
            raise ValueError(f"W is {params.weights.shape}, where units by values are {shape}")
        n_states = min(wanted.n_states, 1 + settings.n_units + settings.n_multi_states)
        self._set_params(params)
        return self._visit(None, None, wanted._replace(n_states=n_states))

    def accumulate(
        self, params: Params, keep: Keep, comm: Comm = ALONE
    ) -> tuple[Posterior, Statistics]:
        """Collective. A pass that learns. The statistics are this rank's, until the next call."""
        self._set_params(params)
        with agreeing(self.shard.rows, comm):
            posterior = self._visit(None, self._added.astype(np.float64))
        self.clock.restart()
        kept = keep(posterior.evidence)
        self.clock.lap("threshold")
        with agreeing(self.shard.rows, comm):
            if len(changed := np.flatnonzero(kept != self._added)):
                self._visit(changed, np.where(kept[changed], 1.0, -1.0))
        self._added, stats = kept, self._statistics
        self.clock.restart()
        self._drain(stats)
        n_observed = int(self.shard.n_observed.sum(where=kept))
        stats.set_totals(posterior.evidence, posterior.errors[kept], n_observed)
        self.clock.lap("packing")
        return posterior, stats

    def _visit(
        self, index: np.ndarray | None, signs: np.ndarray | None, wanted: Wanted = EVIDENCE
    ) -> Posterior:
        n = self.shard.n_rows if index is None else len(index)
        found = Posterior.empty(n, self.shard.n_features, self.settings, wanted)
        self._sweep(index, signs, found)
        return found

    @abstractmethod
    def _set_params(self, params: Params) -> None: ...

    @abstractmethod
    def _sweep(self, index: np.ndarray | None, signs: np.ndarray | None, found: Posterior) -> None:
        """Fill `found` for the rows at `index`, or all, and add each to the sums with its sign.

        A sweep of all rows with signs also adds every row to the usage.
        """

    @abstractmethod
    def _drain(self, statistics: Statistics) -> None:
        """Move the sums into `statistics`, in the place of its own, and start them anew."""
