"""One iteration of truncated EM across ranks."""

from dataclasses import replace

from mca_mpi.compiled.target import platform_record
from mca_mpi.mca import prior
from mca_mpi.mca.families.family import Family
from mca_mpi.mca.method import EStep, Update
from mca_mpi.mca.params import Params
from mca_mpi.mca.published import schedule
from mca_mpi.parallel import Comm
from mca_mpi.parallel.threshold import top_k


class Learner:
    def __init__(self, e_step: EStep, comm: Comm) -> None:
        self.e_step, self.comm = e_step, comm
        self.shard, self.settings = e_step.shard, e_step.settings
        records = comm.allgather(platform_record())
        self._mixed = any(record != records[0] for record in records)

    def iterate(self, params: Params, cut_share: float = 0.0) -> Update:
        clock, comm, n_points = self.e_step.clock, self.comm, self.shard.n_total
        n_cut = schedule.points_to_keep(cut_share, self.settings, params, n_points)
        if self._mixed:
            n_cut = comm.broadcast(n_cut)

        posterior, stats = self.e_step.accumulate(params, lambda L: top_k(L, n_cut, n_points, comm))
        comm.allreduce(stats.buffer)
        clock.lap("allreduce")
        factors = prior.truncation_factors(params.unit_pi, self.settings.max_active)  # Eq. 13
        updated = self.agreed(Family(self.settings).m_step(params, stats, self.shard, factors))
        clock.lap("m-step")

        return Update(updated, stats.evidence / n_points, posterior, stats.usage.copy(), n_cut)

    def scheduled(self, params: Params, iteration: int) -> Update:
        update = self.iterate(params, schedule.cut_share(iteration, self.settings))
        noisy = schedule.with_noise(update.params, iteration, self.settings, self.shard)
        return replace(update, params=self.agreed(noisy))

    def agreed(self, params: Params) -> Params:
        return self.comm.broadcast(params) if self._mixed else params
