"""One iteration of truncated EM across ranks."""

from dataclasses import dataclass

import numpy as np

from mca_mpi.compiled.target import platform_record
from mca_mpi.mca import schedule
from mca_mpi.mca.engine import Engine, Posterior
from mca_mpi.mca.m_step import m_step
from mca_mpi.mca.params import Params
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.sums import exact_sum
from mca_mpi.parallel.threshold import top_k


@dataclass(frozen=True)
class Update:
    params: Params
    free_energy: float
    """At the parameters that entered the iteration, like `posterior` and `usage`."""
    posterior: Posterior
    usage: np.ndarray
    n_used: int


class Learner:
    """An engine and the ranks that it works with. Every method is collective."""

    def __init__(self, engine: Engine, comm: Comm) -> None:
        self.engine, self.comm = engine, comm
        self.shard, self.settings = engine.shard, engine.settings
        records = comm.allgather(platform_record())
        self._mixed = any(record != records[0] for record in records)

    def iterate(self, params: Params, cut_share: float = 0.0) -> Update:
        engine, comm, n_points = self.engine, self.comm, self.shard.n_total
        n_cut = schedule.points_to_keep(cut_share, self.settings, params, n_points)
        if self._mixed:
            n_cut = comm.broadcast(n_cut)

        posterior = engine.e_step(params)
        engine.clock.restart()
        kept = top_k(posterior.evidence, n_cut, n_points, comm)
        engine.clock.lap("threshold")
        stats = engine.statistics(posterior, kept)
        comm.allreduce(stats.buffer)
        engine.clock.lap("allreduce")
        updated = self.agreed(m_step(params, stats, self.settings, self.shard))
        engine.clock.lap("m-step")

        return Update(updated, stats.evidence / n_points, posterior, stats.usage.copy(), n_cut)

    def agreed(self, params: Params) -> Params:
        """The same parameters on all ranks, even where their processors round differently."""
        return self.comm.broadcast(params) if self._mixed else params


def free_energy(engine: Engine, params: Params, comm: Comm) -> float:
    """Collective. The mean evidence of the engine's data."""
    return exact_sum(engine.evaluate(params).evidence, comm) / engine.shard.n_total
