"""Learning graded causes: the passes of search, and what a sum needs beyond them."""

import copy
from dataclasses import replace

import numpy as np

from mca_mpi.mca.method import Update
from mca_mpi.mca.params import FitState, Memory, Params
from mca_mpi.mca.search import schedule
from mca_mpi.mca.search.engine import Tally
from mca_mpi.mca.search.graded import start
from mca_mpi.mca.search.graded.engine import GradedEngine, at_typical_size, rescaled
from mca_mpi.mca.search.graded.overhaul import Overhaul
from mca_mpi.mca.search.graded.sample import Sample, sample_size
from mca_mpi.mca.search.kernels.draws import Visit
from mca_mpi.mca.search.learner import Learner
from mca_mpi.mca.search.survey import filled
from mca_mpi.mca.streams import Stream, generator

_FEW_UNITS = 100
"""Up to so many, trials of whole models are affordable; more have only single moves."""
_PERIOD = 3
"""The iterations from one overhaul to the next, and from one measure of the misfit."""
_IN_VAIN, _CHEAP = (2, 8), 1e6
"""The overhauls that may be in vain: more for data of few values, where they cost little."""
_LAST_PASSES = 2
_ROWS_BEHIND = 2000
_HASTY_PASSES = 8
"""Positive fields start alike, and part sooner if each batch has its way."""
_FLOOR = 1e-6
"""The mean of counts without any cause, as a share of the usual background."""
_PRICE = 3**2 / 2  # nats: three standard errors


def _is_mixture(params: Params) -> bool:
    """Whether several units are on in most rows. A single one is a background."""
    return bool((params.probabilities > 0.5).sum() > 1)


class GradedLearner(Learner):
    e_step: GradedEngine

    # The start

    def _first_params(self, rng: np.random.Generator) -> Params:
        params = super()._first_params(rng)
        noise, n_units = params.noise, params.n_units
        if noise.is_positive():
            noise = noise.with_resting(params.resting * _FLOOR)
            return replace(params, weights=params.weights / np.float32(2), noise=noise)
        rows = filled(self.e_step.shard.spaced(sample_size(params.n_features), self.comm))
        is_signed = self.settings.signed or (not params.is_non_negative and rows.min() < 0)
        baseline, levels = params.resting, noise.levels(params.n_features)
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

    def _is_small_sum(self, params: Params) -> bool:
        return params.rule.additive and params.n_units <= _FEW_UNITS

    def _begin(self, params: Params) -> None:
        super()._begin(params)
        self._misfit, self._paid = np.ones(1), 0.0
        tries = np.clip(_CHEAP // (self.e_step.shard.n_total * params.n_features), *_IN_VAIN)
        self._tries_left = np.array([tries if self.settings.refine else -1], int)
        """Overhauls that may yet be in vain; −1 once no unit will be moved again."""

    def _memory(self) -> Memory:
        memory = super()._memory()
        own = {"misfit": self._misfit, "tries_left": self._tries_left}
        return replace(memory, shared=memory.shared | own)

    # A pass

    def _plan(self, iteration: int, n_rows: int, params: Params) -> schedule.Plan:
        """Summed fields that jitter drift apart, since a wider cone still holds all rows."""
        plan = super()._plan(iteration, n_rows, params)
        if not params.rule.additive or (iteration < _HASTY_PASSES and params.noise.is_positive()):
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
        self._paid += float((prices * tally.usage).sum())
        return learnt, tally

    def scheduled(self, params: Params, iteration: int) -> Update:
        # The last passes learn the prior without prices, and so must leave priced fields alone.
        is_late = iteration >= max(self.settings.n_iterations - _LAST_PASSES, 2)
        is_held = is_late and params.probabilities.max() > 0.5 and params.n_units > 1
        self.e_step.holds_fields = is_held or "W" in self.settings.freeze
        self._paid = 0.0
        update = super().scheduled(params, iteration)
        free_energy = update.free_energy + self._paid / update.n_used
        return replace(update, params=self._presented(update.params), free_energy=free_energy)

    def _presented(self, params: Params) -> Params:
        """Fields of counts sum to 1. Others are as they typically stand in a row."""
        if self.settings.freeze and {"W", *params.prior.parameters()} & {*self.settings.freeze}:
            return params
        if params.noise.is_positive():
            return rescaled(params, 1 / params.weights.sum(axis=1, dtype=float))
        return at_typical_size(params)

    # Moving units

    def refined(self, update: Update, iteration: int) -> Update:
        """Units move until that is in vain, or for two thirds of the passes. Prices come then."""
        settings, rng = self.settings, generator(self.settings.seed, Stream.OVERHAULS, iteration)
        if self.e_step.holds_fields:
            return update
        moved = replace(update, params=at_typical_size(update.params))
        if self._tries_left[0] < 0:
            if iteration % _PERIOD == 2:
                self._measure_misfit(moved, rng)
        elif not self._tries_left[0] or 3 * iteration >= 2 * settings.n_iterations:
            if schedule.is_early(iteration, settings) and moved.params.n_units <= _FEW_UNITS:
                moved = self._finally_moved(moved, rng)
            self._tries_left[0] = -1
        elif not self._is_small_sum(moved.params):
            moved = super().refined(moved, iteration)
        elif iteration % _PERIOD == 1 and schedule.is_early(iteration, settings):
            left = int(self._tries_left[0])
            moved, gained_much = Overhaul.of(self, moved, rng).renewed(moved)
            self._tries_left[0] = left - (not gained_much)
        if moved.n_moves:
            update = replace(moved, params=self._presented(moved.params))
        return replace(update, memory=self._memory())

    def _measure_misfit(self, update: Update, rng: np.random.Generator) -> None:
        if _is_mixture(update.params):
            sample = Sample.of(self.e_step, update.params, range(update.n_used))
            self._misfit[0] = max(sample.misfit(rng), 1)

    def _finally_moved(self, update: Update, rng: np.random.Generator) -> Update:
        overhaul = Overhaul.of(self, update, rng)
        params = (update := overhaul.thinned(update) if self.settings.thin else update).params
        self._measure_misfit(update, rng)
        is_cone = not (params.offsets.any() or params.prior.negative_shares(params.n_units).any())
        if _is_mixture(params) and is_cone and params.rule.additive:
            return overhaul.anchored(update)
        return update

    def trained(
        self, update: Update, rows: range, n_passes: int, rng: np.random.Generator | None = None
    ) -> Update:
        """After passes over these rows: in batches with `rng`, else whole and unperturbed."""
        params = update.params
        plan = self._plan(2, len(rows), params) if rng else schedule.Plan(1, 0.0, 0.25)
        for _ in range(n_passes):
            key = int(rng.integers(1, 1 << 40)) if rng else 0
            self._paid = 0.0
            params, usage = self._pass(params, rows, Visit(key, 1, 0, self._twins), plan)
        return replace(update, params=at_typical_size(params), usage=usage * rows.step)

    def evidence(self, rows: range) -> float:
        """Of the rows that were `trained` on last, without the prices."""
        return self.e_step.total(rows) + self._paid

    def snapshot(self, update: Update) -> FitState:
        """What `resume` can go back to."""
        return FitState(update.params, (), update.usage, copy.deepcopy(self._memory()))

    def resized(self, update: Update, kept: np.ndarray, born: np.ndarray) -> Update:
        own, n_kept = (self._misfit, self._tries_left), len(kept)
        update = super().resized(update, kept, born)
        (self._misfit, self._tries_left), params = own, update.params
        self._running[n_kept : params.n_units] = 0
        fresh = params.prior.start(params.n_units, params.prior.negative_shares(params.n_units))
        prior = {
            name: np.where(np.arange(params.n_units) < n_kept, values, fresh.stored()[name])
            for name, values in params.prior.stored().items()
        }
        return replace(update, params=replace(params, prior=replace(params.prior, **prior)))
