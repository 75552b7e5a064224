"""Learning graded causes: the passes of search, and what a sum needs beyond them."""

from dataclasses import replace

import numpy as np

from mca_mpi.mca.method import Update
from mca_mpi.mca.params import Memory, Params
from mca_mpi.mca.search import schedule
from mca_mpi.mca.search.engine import Tally
from mca_mpi.mca.search.graded import start
from mca_mpi.mca.search.graded.engine import GradedEngine, at_typical_size, rescaled
from mca_mpi.mca.search.graded.overhaul import Overhaul, is_cone, is_mixture
from mca_mpi.mca.search.graded.sample import Sample, sample_size
from mca_mpi.mca.search.kernels.draws import Visit
from mca_mpi.mca.search.learner import Learner
from mca_mpi.mca.search.survey import filled
from mca_mpi.mca.settings import MAX_CAUSES
from mca_mpi.mca.streams import Stream, generator
from mca_mpi.parallel import Comm

_FEW_UNITS = 100
"""Up to so many, trials of whole models are affordable; more have only single moves."""
_FIRST_CAUSES = 2
"""That a row may have in the first pass of a larger sum, which starts at random. It doubles with
each pass. With many at once, blends of the causes would fit a row as well as the causes do."""
_FEW_CORNERS = 8
"""Up to so many, the purest rows of a mixture show its causes."""
_FIRST_SUMMED, _ROWS_A_FIRST_UNIT = 16, 50
_MOST_DIRECTIONS = 24
"""That a Gaussian sum of an unknown number of causes starts with."""
_ROWS_A_GROUP = 100
_PERIOD = 3
"""The iterations from one overhaul to the next, and from one measure of the misfit."""
_IN_VAIN, _CHEAP = (2, 8), 1e6
"""The overhauls that may be in vain: more for data of few values, where they cost little."""
_LAST_PASSES = 2
_AMPLE_ROWS, _AMPLE_ROWS_A_UNIT = 30_000, 1000
_ROWS_BEHIND = 2000
_HASTY_PASSES = 8
"""Positive fields start alike, and part sooner if each batch has its way."""
_NEWBORN = 1 / 32
"""The probability that a birth starts with."""
_FLOOR = 1e-6
"""The mean of counts without any cause, as a share of the usual background."""
_PRICE = 3**2 / 2  # nats: three standard errors


class GradedLearner(Learner):
    e_step: GradedEngine

    def __init__(self, e_step: GradedEngine, comm: Comm) -> None:
        super().__init__(e_step, comm)
        self._most_causes = np.array([MAX_CAUSES])
        """That a row may have in the next pass. It never falls."""

    # The start

    def _first_params(self, rng: np.random.Generator) -> Params:
        params, (known, groups, n_pinned) = self._free_start(rng), self.e_step.shard.pinned
        if not n_pinned:
            if params.rule.additive and not self._is_small_sum(params):
                self._most_causes[0] = _FIRST_CAUSES
            return params
        if self.settings.is_auto:  # they come on top
            units = np.append(np.zeros(n_pinned, int), np.arange(params.n_units))
            params = replace(
                params, weights=params.weights[units], prior=params.prior.of_units(units)
            )
        weights, size = (
            params.weights.astype(float),
            np.abs(params.weights).sum(dtype=float) / params.n_units,
        )
        for unit, field in enumerate(known):
            weights[unit] = field * (size / np.abs(field).sum(dtype=float))
        for group, unit in enumerate(range(len(known), n_pinned)):
            own = np.flatnonzero(groups == group)
            rows = self.e_step.shard.pick(own[:: -(-len(own) // _ROWS_A_GROUP)], self.comm)
            weights[unit] = filled(rows).mean(axis=0) - params.offsets + weights[unit] / 20
        negative = params.prior.negative_shares(params.n_units).copy()
        negative[:n_pinned], negative[: len(known)] = 0, 0.5 * self.settings.signed
        prior = params.prior.start(params.n_units, negative)
        return replace(params, weights=weights.astype(np.float32), prior=prior)

    def _free_start(self, rng: np.random.Generator) -> Params:
        params = super()._first_params(rng)
        noise, n_units = params.noise, params.n_units
        if noise.is_positive():
            noise = noise.with_resting(params.resting * _FLOOR)
            return replace(params, weights=params.weights / np.float32(2), noise=noise)
        rows = filled(self.e_step.shard.spaced(sample_size(params.n_features), self.comm))
        is_signed = self.settings.signed or (not params.is_non_negative and rows.min() < 0)
        baseline, levels = params.resting, noise.levels(params.n_features)
        if self._is_small_sum(params) and self.settings.is_auto:
            n_units = start.rank(rows, levels, _MOST_DIRECTIONS, rng) + 1
            params = replace(params, weights=np.zeros((n_units, params.n_features)))
        if self._is_small_sum(params) and n_units + 1 < min(rows.shape):
            found = start.span(rows, n_units, levels, rng)
            if is_signed or (found.shows_baseline and noise.resting_parameter):
                first = start.independent_components(found, rng)
                prior = params.prior.start(n_units, first.negative_shares)
                noise = noise.with_resting(first.baseline).with_levels(first.levels)
                return replace(params, weights=first.weights.astype("f4"), prior=prior, noise=noise)
            baseline = 0 * baseline  # a mixture, in which none can be told
        noise = noise.with_resting(baseline)
        spread = self.survey.moments.means - noise.resting(params.n_features)
        weights = spread + levels / 4 * rng.standard_normal(params.weights.shape)
        prior = params.prior.start(n_units, 0.5 * is_signed)
        return replace(params, weights=weights.astype("f4"), prior=prior, noise=noise)

    def _first_number(self) -> int:
        """Overhauls grow a sum, and their cost grows quickly with its units."""
        is_grown = self.settings.is_auto and self.settings.rule.additive
        few = min(_FIRST_SUMMED, 1 + self.e_step.shard.n_total // _ROWS_A_FIRST_UNIT)
        return few if is_grown else super()._first_number()

    def _is_small(self, params: Params) -> bool:
        return params.n_units <= _FEW_UNITS + self.n_pinned

    def _is_small_sum(self, params: Params) -> bool:
        return params.rule.additive and self._is_small(params)

    def _has_few_corners(self, params: Params) -> bool:
        are_few = np.count_nonzero(~params.is_unused) <= _FEW_CORNERS
        return is_cone(params) and bool(are_few) and not self.n_pinned

    def _begin(self, params: Params) -> None:
        super()._begin(params)
        self._misfit, self._paid = np.ones(1), 0.0
        tries = np.clip(_CHEAP // (self.e_step.shard.n_total * params.n_features), *_IN_VAIN)
        can_move = self.settings.refine and (
            self.settings.is_auto or params.n_units > self.n_pinned
        )
        self._tries_left = np.array([tries if can_move else -1], int)
        """Overhauls that may yet be in vain; −1 once no unit will be moved again."""

    def _memory(self) -> Memory:
        memory = super()._memory()
        own = {"misfit": self._misfit, "tries_left": self._tries_left}
        own |= {"most_causes": self._most_causes}
        return replace(memory, shared=memory.shared | own)

    # A pass

    def rows_of(self, iteration: int, params: Params) -> range:
        """A few units are found as well from a sample. All rows then make them precise."""
        n_total, settings = self.e_step.shard.n_total, self.settings
        is_late = iteration + _LAST_PASSES + 1 >= settings.n_iterations
        needs_all = is_late or schedule.may_be_last_review(iteration, settings)
        if needs_all or not self._is_small_sum(params):
            return range(n_total)
        wanted = max(_AMPLE_ROWS, _AMPLE_ROWS_A_UNIT * params.n_units)
        return range(
            0, n_total, schedule.stride_for(n_total, wanted) if n_total >= 2 * wanted else 1
        )

    def _plan(self, iteration: int, n_rows: int, params: Params) -> schedule.Plan:
        """Summed fields that jitter drift apart, since a wider cone still holds all rows."""
        plan = super()._plan(iteration, n_rows, params)
        if not params.rule.additive:  # a copy must not hide behind the jitter of its field
            is_late = iteration >= _HASTY_PASSES // 2 and self.settings.thin
            return plan._replace(decay=max(plan.decay, 1 - 4 / plan.n_batches)) if is_late else plan
        if iteration < _HASTY_PASSES and params.noise.is_positive():
            return plan
        return plan._replace(
            decay=max(plan.decay, 1 - n_rows / plan.n_batches / min(_ROWS_BEHIND, n_rows))
        )

    def _scaled(self, params: Params, factor: float) -> Params:
        return replace(params, prior=params.prior.scaled(np.full(params.n_units, factor)))

    def _prices(self, params: Params) -> np.ndarray:
        """The nats that a row pays, beyond the prior, for a unit that is on in most rows.

        Only rows that lack a cause pin the other fields: any wider cone fits as well, and fits
        better where causes vary in ways that the model lacks. So such a unit must explain more of a
        row than the `misfit` could. That is measured once the units have found their causes, and
        only in a mixture.
        """
        beyond_half = np.maximum(2 * params.probabilities - 1, 0)
        return np.maximum(params.log_prior.odds, 0) + _PRICE * (self._misfit[0] - 1) * beyond_half

    def step(
        self, params: Params, batch: range, visit: Visit, plan: schedule.Plan
    ) -> tuple[Params, Tally]:
        is_priced = not self.e_step.holds_fields
        prices = self.e_step.prices = self._prices(params) * is_priced
        learnt, tally = super().step(params, batch, visit, plan)
        if self.e_step.pools_zeros and self.e_step.has_sparse_counts and not self.settings.freeze:
            # Sparse counts do not show a weak cause. A slab would narrow to the strong instances.
            wide = np.maximum(learnt.prior.variances(params.n_units), 1)
            learnt = replace(learnt, prior=replace(learnt.prior, slab_variance=wide))  # type: ignore[call-arg]
        self._paid += float((prices * tally.usage).sum())
        return learnt, tally

    def scheduled(self, params: Params, iteration: int) -> Update:
        # The last passes learn the prior without prices, and so must leave priced fields alone.
        is_late = iteration >= max(self.settings.n_iterations - _LAST_PASSES, 2)
        is_held = is_late and params.probabilities.max() > 0.5 and params.n_units > 1
        self.e_step.holds_fields = is_held or "W" in self.settings.freeze
        if not schedule.is_parting(iteration, self.settings) or self.settings.n_iterations == 1:
            self._most_causes[0] = MAX_CAUSES
        self.e_step.most_causes = int(self._most_causes[0])
        self.e_step.is_light = self._is_light(params, iteration)
        update = super().scheduled(params, iteration)
        self.e_step.is_light = False
        self._most_causes[0] = min(2 * self.e_step.most_causes, MAX_CAUSES)
        free_energy = update.free_energy + self._paid / update.n_used
        return replace(update, params=self.presented(update.params), free_energy=free_energy)

    def _is_light(self, params: Params, iteration: int) -> bool:
        """Whether rows have found their states, and no unit will be judged by this pass."""
        settings = self.settings
        may_go = settings.thin or settings.is_auto or schedule.moves_units(iteration, settings)
        return not (self._is_small(params) or may_go or schedule.is_parting(iteration, settings))

    def presented(self, params: Params) -> Params:
        """Fields of counts sum to 1. Others are as they typically stand in a row."""
        if self.settings.freeze and {"W", *params.prior.parameters()} & {*self.settings.freeze}:
            return params
        known, sizes = self.e_step.shard.pinned.known, np.abs(params.weights).sum(1, float)
        if params.noise.is_positive():
            factors, known = 1 / sizes, known / known.sum(axis=1, keepdims=True, dtype=float)
        else:
            factors = params.prior.amplitudes(params.n_units)
            factors[: len(known)] = np.abs(known).sum(axis=1) / sizes[: len(known)]
        params = rescaled(params, factors)
        for unit, field in enumerate(known):
            params.weights[unit] = field
        return params

    # Moving units

    def refined(self, update: Update, iteration: int) -> Update:
        """Units move until that is in vain, or for two thirds of the passes. Prices come then."""
        settings, rng = self.settings, generator(self.settings.seed, Stream.OVERHAULS, iteration)
        if self.e_step.holds_fields:
            return self.concluded(update, iteration)
        moved = replace(update, params=at_typical_size(update.params))
        if self._tries_left[0] < 0:
            if iteration % _PERIOD == 2:
                self._measure_misfit(moved, self.rows_of(iteration, moved.params), rng)
            if not self._is_small_sum(moved.params):
                moved = self.thinned(moved, iteration)
        elif not self._tries_left[0] or 3 * iteration >= 2 * settings.n_iterations:
            if schedule.is_early(iteration, settings) and self._is_small(moved.params):
                moved = self._finally_moved(moved, self.rows_of(iteration, moved.params), rng)
            self._tries_left[0] = -1
            if settings.is_auto:
                self.end_soon(iteration + _PERIOD * is_mixture(moved.params))
        elif not self._is_small_sum(moved.params):
            update = moved = super().refined(moved, iteration)
            update = replace(update, params=self.presented(update.params))
        elif self._overhauls(iteration):
            left = int(self._tries_left[0])
            overhaul = Overhaul.of(self, moved, rng)
            moved, gained_much = (overhaul.grown if settings.is_auto else overhaul.renewed)(moved)
            self._tries_left[0] = left - (not gained_much)
        if moved.n_moves:
            update = replace(moved, params=self.presented(moved.params))
        return self.concluded(replace(update, memory=self._memory()), iteration)

    def _overhauls(self, iteration: int) -> bool:
        """One of sparse counts costs some twenty passes, so they first have a few of those."""
        settings = self.settings
        can_wait = iteration < _PERIOD and schedule.is_early(iteration + _PERIOD, settings)
        is_due = iteration % _PERIOD == 1 and not (can_wait and self.e_step.has_sparse_counts)
        is_due = iteration > 0 if settings.is_auto else is_due
        return is_due and schedule.is_early(iteration, settings)

    def _has_stopped_growing(self, iteration: int) -> None:
        self._tries_left[0] = 0

    def _measure_misfit(self, update: Update, rows: range, rng: np.random.Generator) -> None:
        if is_mixture(update.params):
            sample = Sample.of(self.e_step, update.params, rows)
            self._misfit[0] = max(sample.misfit(rng), 1)

    def _finally_moved(self, update: Update, rows: range, rng: np.random.Generator) -> Update:
        overhaul = Overhaul.of(self, update, rng)
        if self.settings.is_auto and self._is_small_sum(update.params):
            update = overhaul.without_variants(update)
        params = (update := overhaul.thinned(update) if self.settings.thin else update).params
        self._measure_misfit(update, rows, rng)
        return overhaul.anchored(update) if self._has_few_corners(params) else update

    def _pass(
        self, params: Params, rows: range, visit: Visit, plan: schedule.Plan
    ) -> tuple[Params, np.ndarray]:
        self._paid = 0.0
        found = super()._pass(params, rows, visit, plan)
        self.worth[: self.n_pinned] = np.inf
        return found

    def trained(
        self, update: Update, rows: range, n_passes: int, rng: np.random.Generator | None = None
    ) -> Update:
        update = super().trained(update, rows, n_passes, rng)
        return replace(update, params=at_typical_size(update.params))

    def settled(self, update: Update, rng: np.random.Generator) -> tuple[Update, float]:
        """A mixture goes through the same last steps as at the end of a fit."""
        every = range(self.e_step.shard.n_total)
        self._misfit[0] = 1
        update = self.trained(update, every, 2, rng)
        if self._has_few_corners(update.params):
            update = self.trained(update, every, 2, rng)
            self._measure_misfit(update, every, rng)
            update = self.trained(Overhaul(self, every, rng).anchored(update), every, 4, rng)
            self.e_step.holds_fields = True
            update = self.trained(update, every, _LAST_PASSES, rng)
            self.e_step.holds_fields = False
        return update, self.evidence(every)

    def evidence(self, rows: range) -> float:
        """Of the rows that were `trained` on last, without the prices."""
        return self.e_step.total(rows) + self._paid

    def resized(self, update: Update, kept: np.ndarray, born: np.ndarray) -> Update:
        """The kept fields stay as firm as they were, and births have time to find their rows."""
        old, units = self.e_step.running, np.append(kept, -1)
        update = super().resized(update, kept, born)
        params, n_kept, new = update.params, len(kept), self.e_step.running
        self._running[n_kept : params.n_units] = _NEWBORN * self._running[-1]
        places = np.append(np.arange(n_kept), -1)
        new["counts"][places] = old["counts"][units]
        if len(new["pairs"]):
            new["pairs"][np.ix_(places, places)] = old["pairs"][np.ix_(units, units)]
        fresh = params.prior.start(params.n_units, params.prior.negative_shares(params.n_units))
        prior = {
            name: np.where(np.arange(params.n_units) < n_kept, values, fresh.stored()[name])
            for name, values in params.prior.stored().items()
        }
        return replace(update, params=replace(params, prior=replace(params.prior, **prior)))
