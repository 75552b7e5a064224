"""The E-step over a shard: what every back end shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from mca_mpi.mca.packed import unit_scale
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.statistics import Statistics
from mca_mpi.mca.stopwatch import Stopwatch
from mca_mpi.parallel.sums import grid_offset


@dataclass(frozen=True)
class Posterior:
    """All that is kept of each point of the shard."""

    evidence: np.ndarray
    errors: np.ndarray
    """⟨‖y − mean(s)‖²⟩"""


class Engine(ABC):
    """Local work only: no method is collective.

    The cut is known only once every evidence is, and the posteriors are too large to keep until
    then. So `e_step` adds up the points that the last cut kept, while their posteriors are at
    hand, and `statistics` revisits the few that changed sides. The sums are exact, so the result
    does not depend on that guess.
    """

    def __init__(self, shard: Shard, settings: Settings) -> None:
        self.shard, self.settings = shard, settings
        self.scale = unit_scale(shard.largest)
        self.offset = grid_offset(shard.n_total, 1.0)
        self.clock = Stopwatch()
        self._added = np.ones(len(shard.rows), bool)
        self._statistics = Statistics(settings.n_units, shard.rows.shape[1])

    def evaluate(self, params: Params) -> Posterior:
        """An E-step that adds nothing to the statistics."""
        self._set_params(params)
        return self._sweep(None, None)

    def e_step(self, params: Params) -> Posterior:
        """Must be followed by `statistics`."""
        self._set_params(params)
        return self._sweep(None, self._added.astype(np.float64))

    def statistics(self, posterior: Posterior, kept: np.ndarray) -> Statistics:
        """This rank's sums over the `kept` points. Valid until the next call."""
        changed = np.flatnonzero(kept != self._added)
        if len(changed):
            self._sweep(changed, np.where(kept[changed], 1.0, -1.0))
        self._added = kept
        self.clock.restart()
        self._statistics.buffer[:] = 0
        self._drain(self._statistics)
        n_observed = self.shard.n_observed(kept)
        self._statistics.set_totals(posterior.evidence, posterior.errors[kept], n_observed)
        self.clock.lap("packing")
        return self._statistics

    @abstractmethod
    def _set_params(self, params: Params) -> None: ...

    @abstractmethod
    def _sweep(self, index: np.ndarray | None, signs: np.ndarray | None) -> Posterior:
        """Evaluate the rows at `index`, or all, and add each to the sums with its sign.

        A sweep of all rows with signs also adds every row to the usage.
        """

    @abstractmethod
    def _drain(self, statistics: Statistics) -> None:
        """Move the sums into the zeroed `statistics`, and start them anew."""


def make_engine(shard: Shard, settings: Settings, threads: int = 1, device: str = "cpu") -> Engine:
    """`device` is "cpu", or "cuda:N" for the N-th GPU, counted round those that are visible."""
    if device == "cpu":
        from mca_mpi.mca.cpu import CpuEngine

        return CpuEngine(shard, settings, threads)
    from mca_mpi.mca.cuda import CudaEngine

    return CudaEngine(shard, settings, int(device.partition(":")[2] or 0))
