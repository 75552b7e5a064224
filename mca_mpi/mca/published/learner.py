"""One iteration of truncated EM across ranks."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from mca_mpi.compiled.target import platform_record
from mca_mpi.mca.method import Update, Wanted, held_out_fall
from mca_mpi.mca.params import FitState, Params
from mca_mpi.mca.published import cap, refine, schedule
from mca_mpi.mca.published.engine import Engine
from mca_mpi.mca.published.statistics import Statistics, update_maximum, weights_of_sum
from mca_mpi.mca.published.threshold import top_k
from mca_mpi.mca.streams import Stream, generator
from mca_mpi.parallel import Comm
from mca_mpi.parallel.shares import Shares


class Learner:
    def __init__(self, e_step: Engine, comm: Comm) -> None:
        self.e_step, self.comm = e_step, comm
        self.shard, self.settings = e_step.shard, e_step.settings
        records = comm.allgather(platform_record())
        self._mixed = any(record != records[0] for record in records)
        self.shares = Shares(comm, self.settings.n_units, self.shard.n_features)

    def start(self, given: Params | None) -> Params:
        """Every unit starts near the data's mean."""
        settings = self.settings
        if given is None:
            moments, rule = self.shard.moments(self.comm), settings.rule()
            # The mean of signed data is often 0, and a fraction of it would not tell units apart.
            mean, deviation = moments.means, math.sqrt(moments.variance)
            spread = 0.005 * np.abs(mean) if rule.non_negative else 0.25 * deviation
            shape = settings.n_units, len(mean)
            weights = mean + spread * generator(settings.seed, Stream.START).standard_normal(shape)
            given = Params(
                weights, settings.prior.start(shape[0]), rule, settings.noise.start(moments)
            )
        return self.agreed(given.bounded(self.shard.floor, settings.unit_priors))

    def resume(self, state: FitState) -> None:
        """This method remembers nothing that changes a result."""

    def iterate(
        self, params: Params, cut_share: float = 0.0, iteration: int | None = None
    ) -> Update:
        """W gets the noise of that `iteration`, if one is given."""
        clock, comm, n_points = self.e_step.clock, self.comm, self.shard.n_total
        n_cut = schedule.points_to_keep(cut_share, self.settings, params, n_points)
        if self._mixed:
            n_cut = comm.broadcast(n_cut)

        keep = partial(top_k, k=n_cut, n_total=n_points, comm=comm)
        posterior, stats = self.e_step.accumulate(params, keep, comm)
        comm.allreduce(stats.small)
        if "W" not in self.settings.freeze:
            params = replace(params, weights=self._new_weights(params.weights, stats, iteration))
        updated = self.agreed(self._with_new_parts(params, stats))
        clock.lap("m-step")

        return Update(updated, stats.evidence / n_points, stats.usage.copy(), n_cut, posterior)

    def _with_new_parts(self, params: Params, stats: Statistics) -> Params:
        factors = cap.truncation_factors(params.probabilities, self.settings.max_active)  # Eq. 13
        probabilities = stats.activity / stats.n_kept * factors
        prior = params.prior.with_probabilities(probabilities, self.settings.unit_priors)
        noise = params.noise.updated(np.array([stats.error, stats.n_observed]))
        return params.with_parts(prior, noise.at_least(self.shard.floor), self.settings.freeze)

    def _new_weights(self, old: np.ndarray, stats: Statistics, iteration: int | None) -> np.ndarray:
        clock, shard, rule = self.e_step.clock, self.shard, self.settings.rule
        floor = shard.floor if rule.non_negative else -np.inf
        if rule.additive:  # its solve needs the sums of all units
            shares, sums = Shares(), list(map(self.comm.allreduce, stats.sums))
            clock.lap("allreduce")
            new = weights_of_sum(old, sums, shard.scale)
        else:
            shares, new = self.shares, np.empty(old.shape, np.float32)
            above, below = (shares.summed(it).ravel() for it in stats.sums)
            clock.lap("allreduce")
            new[shares.mine] = old[shares.mine]
            update_maximum(new[shares.mine].ravel(), above, below, 1 / shard.scale, floor)
        if iteration is not None:
            schedule.add_noise(new, iteration, self.settings, floor, shares)
        clock.lap("shared m-step")
        shares.join(new)
        clock.lap("allreduce")
        return new

    def scheduled(self, params: Params, iteration: int) -> Update:
        return self.iterate(params, schedule.cut_share(iteration, self.settings), iteration)

    def refined(self, update: Update, iteration: int) -> Update:
        if not refine.is_due(iteration, self.settings, update.usage):
            return update
        params, usage, n_moves = refine.refine(self, update.params, iteration)
        return replace(update, params=params, usage=usage, n_moves=n_moves)

    def warm_up(self, params: Params) -> None:
        self.scheduled(params, 0)
        if self.settings.refine:
            self.e_step.evaluate(params, Wanted(marginals=True, means=True))

    def warnings(self, state: FitState) -> list[str]:
        found, floor = self._out_of_depth(state), self.shard.floor
        if state.params.noise.level <= 2 * floor and self.settings.learns_noise:
            found.append(
                f"σ is at its floor of {floor:.3g}, a millionth of the largest value, so the "
                "free energy means nothing. Either the units copy the rows, which calls for fewer "
                "--units or more varied data; or the data has no noise, an outlier or a large "
                "offset"
            )
        return found

    def _out_of_depth(self, state: FitState) -> list[str]:
        """Where most points want more than γ causes, π and the cut drive each other up."""
        last, n_points, settings = state.history[-1], self.shard.n_total, self.settings
        causes, most = last.probability * settings.n_units, settings.max_active
        is_crowded = causes > 0.75 * most and most < settings.n_units
        signs = [
            is_crowded and f"πH = {causes:.2f} is not well below γ = {most}",
            last.n_used < 0.8 * n_points
            and f"the cut kept only {last.n_used:,} of {n_points:,} points",
            held_out_fall(state),
        ]
        if not (found := "; ".join(sign for sign in signs if sign)):
            return []
        remedy = "Try --method search, which has no cut and no limit on causes"
        return [f"the published method is out of its depth here: {found}. {remedy}"]

    def agreed(self, params: Params) -> Params:
        """The same parameters on all ranks, even where their processors round differently."""
        return self.comm.broadcast(params) if self._mixed else params
