"""One pass of the search method across ranks: batches of visits, each followed by an update."""

import math
from dataclasses import replace

import numpy as np

from mca_mpi.mca.method import Update, held_out_fall
from mca_mpi.mca.params import FitState, Memory, Params
from mca_mpi.mca.search import recycling, schedule
from mca_mpi.mca.search.engine import Engine
from mca_mpi.mca.search.kernels import grid, sums
from mca_mpi.mca.search.kernels.tile import NONE
from mca_mpi.mca.search.kernels.visit import Tally, Visit
from mca_mpi.mca.search.proposals import Proposals, propose
from mca_mpi.mca.settings import MAX_CAUSES
from mca_mpi.mca.streams import Stream, generator
from mca_mpi.parallel import Comm

_SAMPLE = 2048
_HEADROOM = 8
_BLOCKS_A_VISIT = 2
_FIRST_ROUNDS = 3


class Learner:
    def __init__(self, e_step: Engine, comm: Comm) -> None:
        self.e_step, self.comm = e_step, comm
        self.settings, self.family = e_step.settings, e_step.family
        self._sample = e_step.shard.spaced(_SAMPLE, comm)
        peaks = np.sort(np.fmax.reduce(np.abs(self._sample), axis=1, initial=0))
        peaks = peaks[peaks > 0]
        usual = float(peaks[(len(peaks) - 1) * 99 // 100]) if len(peaks) else math.inf
        self.shard = replace(e_step.shard, largest=min(e_step.shard.largest, _HEADROOM * usual))
        """As the grid has it: a value beyond `largest` is clipped."""
        n_units, n_features = shape = self.settings.n_units, self.shard.n_features
        self._mass = np.zeros(shape, np.float32)
        self._running = np.zeros(n_units + 3)
        """Each unit's usage; the squared error, the observed values and the points."""
        self._twins, self._worth = np.full(n_units, NONE), np.zeros(n_units)
        self._totals = np.zeros((n_units, 2, n_features), np.int32)
        self._units: grid.Units | None = None

    def start(self, given: Params | None) -> Params:
        return self.family.bounded(given or self._first_params(), self.shard)

    def _first_params(self) -> Params:
        n_units, top = self.settings.n_units, self.shard.largest
        rng = generator(self.settings.seed, Stream.START)
        rows = np.clip(self._sample.astype(float), -top, top)
        seen = ~np.isnan(rows)
        mean = np.nansum(rows, axis=0) / np.maximum(seen.sum(axis=0), 1)
        deviations = np.where(seen, rows - mean, 0)
        sigma = self.family.noise.level(math.fsum((deviations**2).sum(axis=0)) / max(seen.sum(), 1))
        weights = mean + sigma / 4 * rng.standard_normal((n_units, len(mean)), np.float32)
        return Params(weights, sigma, np.asarray(min(2 / n_units, 0.5)))

    def resume(self, state: FitState) -> None:
        if memory := state.memory:
            known = memory.states[self.shard.start - memory.first :][: self.shard.n_rows]
            self.e_step.states[:, : known.shape[1]] = known
            for name, values in self._shared().items():
                values[:] = memory.shared[name]

    def _shared(self) -> dict[str, np.ndarray]:
        return {"mass": self._mass, "running": self._running, "twins": self._twins}

    def _pack(self, params: Params) -> grid.Units:
        self._units = grid.pack(params, self.family, self.shard.largest, self._units)
        self.e_step.clock.lap("packing")
        return self._units

    def scheduled(self, params: Params, iteration: int) -> Update:
        engine, settings, n_points = self.e_step, self.settings, self.shard.n_total
        n_batches, decay, inertia = schedule.plan(iteration, settings, n_points)
        rng = generator(settings.seed, Stream.VISITS, iteration)
        params, is_first = replace(params, weights=params.weights.copy()), not self._running[-1]
        usage, self._worth, joints = np.zeros(settings.n_units), np.zeros(settings.n_units), []
        key, turn = rng.integers(1 << 40, size=2).tolist()
        engine.clock.restart()
        for first in range(min(n_batches, n_points)):
            units, batch = self._pack(params), range(first, n_points, n_batches)
            n_blocks = len(units.sketches.starts)
            rounds = _FIRST_ROUNDS if is_first else 1
            each = -(-n_blocks // rounds) if is_first else min(n_blocks, _BLOCKS_A_VISIT)
            visit = Visit(key, rounds, (turn + first * each) % n_blocks, each, self._twins)
            counted = engine.accumulate(units, batch, visit, self._totals)
            tally = Tally.of(self.comm.allreduce(counted), settings.n_units)
            if "W" not in settings.freeze:
                self.comm.allreduce(self._totals)
            engine.clock.lap("allreduce")
            error, n_observed = int(tally.scalars[0]) / float(units.scale) ** 2, tally.scalars[1]
            joints.append(self._log_joint(params, tally.usage, error, n_observed, len(batch)))
            usage, self._worth = usage + tally.usage, self._worth + tally.worth
            self._running *= decay
            self._running += np.append(tally.usage, (error, n_observed, len(batch)))
            params = self._m_step(params, (decay, inertia), 1 / float(units.scale))
            engine.clock.lap("m-step")
        self._twins[:] = NONE
        memory = Memory(self._shared(), engine.states, self.shard.start)
        return Update(params, math.fsum(joints) / n_points, usage, n_points, memory=memory)

    def _log_joint(
        self, params: Params, usage: np.ndarray, error: float, n_observed: int, n: int
    ) -> float:
        (log_odds, log_none), noise = grid.log_prior(params), self.family.noise
        fit = noise.precision(params, 1.0) * error + noise.log_normaliser(params, n_observed)
        return math.fsum(usage * log_odds) + n * log_none - fit

    def _m_step(self, params: Params, rates: tuple[float, float], step: float) -> Params:
        """W is changed in place."""
        (error, n_observed, count), frozen = self._running[-3:], self.settings.freeze
        sigma, pi = params.sigma, params.pi
        if "W" in frozen:
            self._totals[:] = 0
        else:
            top = self.shard.largest
            bounds = step, max(self.family.weight_floor(self.shard), -top), top
            sums.update(self._totals, rates, bounds, params.weights, self._mass)
        if "sigma" not in frozen and n_observed:
            sigma = max(self.family.noise.level(error / n_observed), step / 2)
        if "pi" not in frozen:  # a little is added, so that an idle unit may come back
            pi = self.family.bounded_pi((self._running[:-3] + 0.1) / (count + 0.2))
        return Params(params.weights, sigma, pi)

    def refined(self, update: Update, iteration: int) -> Update:
        engine, params, usage = self.e_step, update.params, update.usage
        if not schedule.moves_units(iteration, self.settings) or len(usage) < 2:
            return update
        units, rng = self._pack(params), generator(self.settings.seed, Stream.REFINEMENT, iteration)
        found = propose(engine, params, units, rng, self.comm)
        recruits = np.rint(found.recruits * units.scale)
        baseline = units.sketches.baseline[: recruits.shape[1]]
        costs = recycling.costs_of_freeing(self._worth, usage, found)
        moves = recycling.choose(
            units.weights[:, : len(baseline)], recruits, baseline, found.gains, *costs
        )
        moved = replace(params, weights=params.weights.copy(), pi=params.pi.copy())
        for move in moves:
            self._carry_out(move, found, moved, 1 / float(units.scale))
        engine.forget([move.spare for move in moves])
        engine.clock.lap("recycling")
        return replace(update, params=self.family.bounded(moved, self.shard), n_moves=len(moves))

    def _carry_out(
        self, move: recycling.Move, found: Proposals, params: Params, step: float
    ) -> None:
        """In place."""
        (spare, heir, parent), weights, usage = move, params.weights, self._running
        if heir != NONE:
            weights[heir] = self.family.rule.mean(weights[[heir, spare]], np.ones((1, 2), bool))[0]
            self._mass[heir] = np.minimum(self._mass[heir], self._mass[spare])
        if (recruit := parent - len(weights)) >= 0:
            weights[spare], self._mass[spare] = found.recruits[recruit], found.counts[recruit]
            usage[spare] = usage[: len(weights)].mean()
        else:
            old, self._twins[parent] = weights[parent].copy(), spare
            for unit, (summed, counts) in zip((parent, spare), found.halves[parent], strict=True):
                weights[unit], self._mass[unit] = (summed * step + old) / (counts + 1), counts
            usage[parent] = usage[spare] = usage[parent] / 2
        if params.pi.ndim and "pi" not in self.settings.freeze:
            params.pi[spare] = max(usage[spare] / usage[-1], params.pi.mean() / 8)

    def rehearse(self, params: Params) -> None:
        self.scheduled(params, 0)
        if self.settings.refine:
            propose(self.e_step, params, self._pack(params), np.random.default_rng(0), self.comm)

    def doubts(self, state: FitState) -> list[str]:
        top, largest, found = self.shard.largest, self.e_step.shard.largest, []
        if fall := held_out_fall(state):
            found.append(
                f"{fall}: the model may be learning noise. Try fewer --units, or more data"
            )
        if top < largest:
            found.append(
                f"a few rows hold values up to {largest:.3g}, far beyond the others: "
                f"learning took them to be ±{top:.3g}"
            )
        if state.params.sigma < top / grid.LIMIT and "sigma" not in self.settings.freeze:
            found.append(
                f"σ is below {top / grid.LIMIT:.3g}, the step to which search rounds this data, "
                "and so may be too high. If the data has a large offset, subtract that"
            )
        if state.params.unit_pi.sum() > 0.75 * self.settings.max_active == 0.75 * MAX_CAUSES:
            found.append(f"many points are at the ceiling of {MAX_CAUSES} causes")
        return found
