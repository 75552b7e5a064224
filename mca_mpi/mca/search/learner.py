"""One pass of search across ranks: batches of visits, each followed by an update."""

import copy
import math
from dataclasses import replace

import numpy as np

from mca_mpi.mca.method import Update, held_out_fall
from mca_mpi.mca.params import VACANT, FitState, Memory, Params
from mca_mpi.mca.search import recycling, schedule, thinning
from mca_mpi.mca.search.engine import Engine, Tally
from mca_mpi.mca.search.kernels.draws import NONE, Visit
from mca_mpi.mca.search.proposals import LEAST_SUPPORT, Proposals, propose
from mca_mpi.mca.search.survey import SAMPLE, modes, survey
from mca_mpi.mca.settings import MAX_CAUSES
from mca_mpi.mca.streams import Stream, generator
from mca_mpi.parallel import Comm
from mca_mpi.parts.negative_binomial import NegativeBinomial
from mca_mpi.parts.poisson import Poisson
from mca_mpi.parts.prior import SlabSums

_FIRST_ROUNDS = 3
_VALUES_A_COLUMN = 20
_NOTABLE_DISPERSION = 1
"""The variance that it adds, over Poisson's."""
_ALWAYS, _RARE, _FADING = 0.9, 0.25, 0.4
_IDLE_ROUNDS, _ROWS_A_FIRST_UNIT = 2, 10
MOST_FOUND = 256
"""Units, under `--units auto`."""


class Learner:
    LASTING = ("growth", "misfit", "tries_left")
    """What is remembered whatever the number of units."""
    _holds_noise = False
    rows_a_row = 1
    """For a projection: it plans its batches as if there were so many times the rows."""

    def __init__(self, e_step: Engine, comm: Comm) -> None:
        self.e_step, self.comm, self.settings = e_step, comm, e_step.settings
        self.survey = survey(e_step.shard, comm, self.settings)
        self._twins, self.n_pinned = np.zeros(0, int), e_step.shard.pinned.n_units
        self._growth = np.array([0, 0, self.settings.n_iterations])
        """For `auto`: the used units, the rounds that have left them so, and the last pass."""
        e_step.is_growing = self.settings.is_auto

    def start(self, given: Params | None) -> Params:
        settings = self.settings
        given = given or self._first_params(generator(settings.seed, Stream.START))
        if not isinstance(given.noise, settings.noise) or settings.outliers != (
            given.outlier_limits is not None
        ):
            given = Params.restored(self._bounded(given).stored(), settings)
        if settings.row_sizes and not given.sizes.variance:
            given = replace(given, sizes=given.sizes.with_variance(self.survey.size_variance))
        return self._bounded(given)

    def _first_params(self, rng: np.random.Generator) -> Params:
        settings, moments = self.settings, self.survey.moments
        noise = settings.noise.start(moments)
        if settings.column_noise:
            rows = self.e_step.shard.spaced(SAMPLE // 4, self.comm)
            noise = noise.with_resting(modes(rows, lowest=settings.rule.non_negative))
        weights = noise.first_weights(moments, self._first_number(), rng)
        return Params(weights, settings.prior.start(len(weights)), settings.rule(), noise)

    def _first_number(self) -> int:
        """It is easier to drop copies than to part wholes, so `auto` starts with many units."""
        most = max(self.e_step.shard.n_total // _ROWS_A_FIRST_UNIT, 2)
        return min(self.settings.n_units, most) if self.settings.is_auto else self.settings.n_units

    def _bounded(self, params: Params) -> Params:
        return params.bounded(self.e_step.floor(self.survey), self.settings.has_unit_priors)

    def _begin(self, params: Params) -> None:
        self.e_step.begin(params, self.survey, self.comm)
        of_noise = params.noise.statistics(*np.zeros((2, params.n_features)))
        self._running = np.zeros(params.n_units + len(of_noise) + 1)
        """Each unit's usage, the noise's statistics, and the number of rows."""
        self._twins, self.worth = np.full(params.n_units, NONE), np.zeros(params.n_units)
        self._lately = np.zeros(params.n_units)
        """The most that each was worth of late, in nats. A pass may never try a rare unit out."""
        self._last = np.zeros(2)
        """The free energy of the last pass, and whether it was calm."""

    def _memory(self) -> Memory:
        shared = {"running": self._running, "twins": self._twins, "last_pass": self._last}
        shared |= {"lately": self._lately} if self.settings.thin else {}
        shared |= {"growth": self._growth} if self.settings.is_auto else {}
        return self.e_step.memory(shared)

    def resume(self, state: FitState) -> None:
        self._begin(state.params)
        if known := state.memory:
            own, first = self._memory(), self.e_step.shard.start - known.first
            for name in own.shared.keys() & known.shared.keys():
                own.shared[name][:] = known.shared[name]
            for mine, theirs in ((own.states, known.states), (own.amplitudes, known.amplitudes)):
                if mine is not None and theirs is not None:
                    theirs = theirs[first : first + len(mine), : mine.shape[1]]
                    mine[:, : theirs.shape[1]] = theirs
        if self.settings.is_auto:
            self.settings = replace(self.settings, n_iterations=int(self._growth[2]))

    def resized(self, update: Update, kept: np.ndarray, born: np.ndarray) -> Update:
        """With only the `kept` units, and then new ones with the fields `born`.

        The rows keep their states, and the running sums behind W start again.
        """
        params, numbers = update.params, np.full(update.params.n_units, VACANT)
        numbers[kept] = np.arange(len(kept))
        self.e_step.renumber(numbers)
        models = np.append(kept, np.full(len(born), update.usage.argmax()))
        running = np.append(self._running[models], self._running[params.n_units :])
        weights = np.vstack([params.weights[kept], born])
        params = self._bounded(
            replace(params, weights=weights, prior=params.prior.of_units(models))
        )
        shared = {name: it for name, it in self._memory().shared.items() if name in self.LASTING}
        memory = replace(self._memory(), shared=shared | {"running": running})
        memory.shared["lately"] = np.append(self._lately[kept], np.zeros(len(born)))
        usage = np.append(update.usage[kept], np.zeros(len(born)))
        self.resume(FitState(params, (), usage, memory))
        return replace(update, params=params, usage=usage, memory=self._memory())

    def softened(self, params: Params, iteration: int) -> Params:
        """The model that this iteration learns: for a while, counts are taken to vary by a tenth.

        Until fields that hide each other have parted, a learnt dispersion would explain all the
        counts. And the exactness of large ones would hold every row to its first guess.
        """
        noise, dispersion = params.noise, schedule.dispersion(iteration, self.settings)
        is_due = not (
            params.rule.additive or self.settings.freeze or self.e_step.amplitudes is None
        )
        if isinstance(noise, Poisson):
            is_due = is_due and dispersion * self.survey.moments.means.max() > _NOTABLE_DISPERSION
        else:
            is_due = is_due and isinstance(noise, NegativeBinomial) and dispersion == schedule.SOFT
        self._holds_noise = is_due
        return (
            replace(params, noise=NegativeBinomial(params.resting, dispersion))
            if is_due
            else params
        )

    def scheduled(self, params: Params, iteration: int) -> Update:
        if len(self._twins) != params.n_units:
            self._begin(params)
        engine, rows = self.e_step, self.rows_of(iteration, params)
        plan = self._plan(iteration, n_rows := len(rows), params)
        rng = generator(self.settings.seed, Stream.VISITS, iteration)
        key, turn = rng.integers(1 << 40, size=2).tolist()
        visit = Visit(key, 1 if self._running[-1] else _FIRST_ROUNDS, turn, self._twins)
        params = replace(params, weights=params.weights.copy())  # an engine may update it in place
        engine.clock.restart()
        params, usage = self._pass(params, rows, visit, plan)
        free_energy = (engine.total(rows) if rows.step > 1 else engine.end_pass()) / n_rows
        values_a_row = max(self.survey.moments.counts.sum() / min(SAMPLE, n_rows), 1)
        gain = (free_energy - self._last[0]) / values_a_row
        self._last[:] = free_energy, schedule.is_calm(iteration, params, n_rows, gain)
        self._twins[:] = NONE
        self._lately[:] = np.maximum(self.worth / engine.nat, self._lately * _FADING)
        return Update(params, free_energy, usage * rows.step, n_rows, memory=self._memory())

    def rows_of(self, iteration: int, params: Params) -> range:
        """Those that this pass visits."""
        return range(self.e_step.shard.n_total)

    def _pass(
        self, params: Params, rows: range, visit: Visit, plan: schedule.Plan
    ) -> tuple[Params, np.ndarray]:
        """A step for each batch of these rows. Also returns each unit's usage, and sets `worth`."""
        usage, self.worth = np.zeros((2, params.n_units))
        n_batches, n_rows = min(plan.n_batches, len(rows)), len(rows) * self.rows_a_row
        may_be_late = schedule.may_be_late(params, n_rows, n_batches, visit.rounds > 1)
        for first in range(n_batches):
            plan = plan._replace(is_late=may_be_late and first + 1 < n_batches)
            params, tally = self.step(params, rows[first :: plan.n_batches], visit, plan)
            usage, self.worth = usage + tally.usage, self.worth + tally.worth
        self.e_step.finish_pass(params)
        self.e_step.clock.lap("allreduce")
        return params, usage

    def trained(
        self, update: Update, rows: range, n_passes: int, rng: np.random.Generator | None = None
    ) -> Update:
        """After passes over these rows: in batches with `rng`, else whole and unperturbed."""
        params = replace(update.params, weights=update.params.weights.copy())
        plan = self._plan(2, len(rows), params) if rng else schedule.Plan(1, 0.0, 0.25)
        for _ in range(n_passes):
            key = int(rng.integers(1, 1 << 40)) if rng else 0
            rounds = 1 if self._running[-1] else _FIRST_ROUNDS
            params, usage = self._pass(params, rows, Visit(key, rounds, 0, self._twins), plan)
        return replace(update, params=params, usage=usage * rows.step)

    def snapshot(self, update: Update) -> FitState:
        """What `resume` can go back to."""
        return FitState(update.params, (), update.usage, copy.deepcopy(self._memory()))

    def settled(self, update: Update, rng: np.random.Generator) -> tuple[Update, float]:
        """A model that is nearly learnt, after a few passes; and the rows' log probability."""
        every = range(self.e_step.shard.n_total)
        update = self.trained(update, every, 1, rng)
        self.e_step.end_pass()
        return self.trained(update, every, 1, rng), self.e_step.end_pass()

    def presented(self, params: Params) -> Params:
        """In the form that users see."""
        return params

    def _plan(self, iteration: int, n_rows: int, params: Params) -> schedule.Plan:
        # Sparse rows say little of each column, and an update costs all the columns.
        least = _VALUES_A_COLUMN / self.survey.density if self.e_step.pools_zeros else 0
        sizes = n_rows * self.rows_a_row, params.n_units, least
        return schedule.plan(iteration, self.settings, *sizes, bool(self._last[1]))

    def step(
        self, params: Params, batch: range, visit: Visit, plan: schedule.Plan
    ) -> tuple[Params, Tally]:
        """Visit a batch, and update every parameter."""
        params, tally = self.e_step.learn(params, batch, visit, plan)
        self._running *= plan.decay
        self._running += np.concatenate([tally.usage, tally.of_noise, [len(batch)]])
        usage, of_noise = self._running[: params.n_units], self._running[params.n_units : -1]
        unused = params.is_unused if self.settings.thin else False
        prior = params.prior.updated(
            usage, self._running[-1], self.settings.has_unit_priors, unused
        )
        if prior.is_graded and tally.logs is not None:
            logs, squares, negative = tally.logs[:-1].T
            sums = SlabSums(tally.usage, logs, squares, negative, len(batch) / self._running[-1])
            prior = prior.with_slabs(sums, usage)
        noise = params.noise if self._holds_noise else params.noise.updated(of_noise)
        noise = noise.at_least(self.e_step.least_noise(params))
        params = params.with_parts(prior, noise, self.settings.freeze)
        if params.sizes.variance and tally.logs is not None:
            params = self._with_sizes(params, tally.logs[-1, 0], tally.logs[-1, 1], len(batch))
        self.e_step.clock.lap("m-step")
        return params, tally

    def _with_sizes(self, params: Params, logs: float, squares: float, n_rows: int) -> Params:
        """The median size stays 1, so the rest of the model takes up any change of it."""
        frozen, old, behind = self.settings.freeze, params.sizes, self._running[-1]
        scaled = None if frozen else self._scaled(params, math.exp(logs / behind))
        variance = old.variance + (squares - n_rows * old.variance) / behind
        variance -= (logs / behind) ** 2 if scaled else 0
        return replace(scaled or params, sizes=old.with_variance(variance).keeping(old, frozen))

    def _scaled(self, params: Params, factor: float) -> Params:
        """With every mean times this."""
        noise = params.noise.with_resting(params.resting * factor)
        return replace(params, weights=params.weights * np.float32(factor), noise=noise)

    def without(self, update: Update, units: np.ndarray | list[int]) -> Update:
        """With these units unused: off in all rows, and with no field."""
        params, numbers, usage = (
            update.params,
            np.arange(update.params.n_units),
            update.usage.copy(),
        )
        weights, probabilities = params.weights.copy(), params.probabilities.copy()
        numbers[units] = VACANT
        self._running[units] = self._lately[units] = usage[units] = weights[units] = probabilities[
            units
        ] = 0
        self.e_step.renumber(numbers)
        for unit in units:
            self.e_step.restart(unit, np.zeros(params.n_features))
        prior = params.prior.with_probabilities(probabilities, True)
        params = self._bounded(replace(params, weights=weights, prior=prior))
        return replace(update, params=params, usage=usage, n_moves=update.n_moves + len(units))

    def thinned(self, update: Update, iteration: int) -> Update:
        """With the needless units unused, if that is due."""
        if not schedule.thins(iteration, self.settings):
            return update
        update, engine = self._with_common_part_at_rest(update), self.e_step
        behind = self._running[: update.params.n_units]
        gone, originals = thinning.needless(
            engine, update.params, self._lately, update.usage, behind
        )
        if (is_copy := originals != VACANT).any():
            # Else their rows would seem to ask for new units, and the originals to be worth little.
            numbers, usage = np.arange(len(behind)), update.usage.copy()
            numbers[gone] = originals
            engine.renumber(numbers)
            np.add.at(usage, originals[is_copy], usage[gone[is_copy]])
            self.worth[originals[is_copy]], update = self.worth.max(), replace(update, usage=usage)
        update = self.without(update, gone) if len(gone) else update
        if (params := update.params).rule.additive and not params.prior.is_graded:
            # A unit b − a keeps the rows that have it beside a, since no single move leads to b.
            usual = np.median(update.usage[update.usage > 0]) if update.usage.any() else 0
            engine.forget(np.flatnonzero(update.usage < _RARE * usual))
        return update

    def refined(self, update: Update, iteration: int) -> Update:
        engine = self.e_step
        update = self.thinned(update, iteration)
        is_round = schedule.thins(iteration, self.settings) and self.settings.is_auto
        if is_round and schedule.moves_units(iteration, self.settings):
            update = self._with_spares(update, iteration)
        can_move = update.params.n_units > 1 or update.params.is_unused.any()
        if schedule.moves_units(iteration, self.settings) and can_move:
            update = self._recycled(update, iteration)
        engine.clock.lap("recycling")
        return self.concluded(update, iteration)

    def _with_spares(self, update: Update, iteration: int) -> Update:
        """With unused units for the next births. If their number has stopped changing, the end."""
        used, worth = np.flatnonzero(~update.params.is_unused), self.worth
        before, idle, _ = self._growth
        self._growth[:2] = len(used), 0 if abs(len(used) - before) > before // 32 else idle + 1
        if self._growth[1] == _IDLE_ROUNDS or not thinning.may_grow(update.params):
            self._has_stopped_growing(iteration)
            return update
        n_spare = min(schedule.most_moves(len(used), True), MOST_FOUND - len(used))
        update = self.resized(update, used, np.zeros((n_spare, update.params.n_features), "f4"))
        self.worth = np.append(worth[used], np.zeros(n_spare))
        spares = np.arange(len(used), len(used) + n_spare)
        return replace(self.without(update, spares), n_moves=update.n_moves)

    def _has_stopped_growing(self, iteration: int) -> None:
        self.end_soon(iteration)

    def end_soon(self, iteration: int) -> None:
        """Shorten the schedule, so that after this iteration it only settles."""
        self._growth[2] = min(schedule.shortest(iteration), self.settings.n_iterations)
        self.settings = replace(self.settings, n_iterations=int(self._growth[2]))

    def concluded(self, update: Update, iteration: int) -> Update:
        """After the last iteration of `--units auto`: the used units alone, the most used first."""
        if not self.settings.is_auto or iteration + 1 != self.settings.n_iterations:
            return update
        params, usage = update.params, update.usage
        typical = params.weights * params.prior.amplitudes(params.n_units)[:, None]
        costs = thinning.field_costs(self.e_step, params, typical, usage)
        has_faded = (usage < LEAST_SUPPORT) & (self.worth / self.e_step.nat < 2 * costs)
        ranks = np.where(np.arange(len(usage)) < self.n_pinned, np.inf, usage * ~has_faded)
        kept = np.argsort(-ranks, kind="stable")[: max(np.count_nonzero(ranks), 1)]
        none = np.zeros((0, update.params.n_features), np.float32)
        return replace(self.resized(update, kept, none), is_last=True)

    def _with_common_part_at_rest(self, update: Update) -> Update:
        """A binary unit that is on in nearly all rows is no cause. Nor is a floor that all units
        have, from which the sizes of rows without a cause can hide the background."""
        params, unit = update.params, int(update.usage.argmax())
        if params.prior.is_graded or params.noise.resting_parameter in (
            None,
            *self.settings.freeze,
        ):
            return update
        used = params.weights[~params.is_unused]
        if params.sizes.variance and params.rule.exclusive and len(used) > 2:
            noise = params.noise.with_resting(np.maximum(params.resting, used.min(axis=0)))
            return replace(update, params=replace(params, noise=noise))
        if params.noise.is_positive() or update.usage[unit] < _ALWAYS * update.n_used:
            return update
        field, weights = params.weights[unit], params.weights
        if not params.rule.additive:
            weights = params.rule.lacking(weights, field)
            weights = np.where(weights, weights - field, 0).astype(np.float32)
        noise = params.noise.with_resting(params.resting + field)
        update = replace(update, params=replace(params, weights=weights, noise=noise))
        return self.without(update, [unit])

    def _recycled(self, update: Update, iteration: int) -> Update:
        engine, params = self.e_step, update.params
        found = propose(engine, params, generator(self.settings.seed, Stream.REFINEMENT, iteration))
        can_join = self.settings.thin and not params.prior.is_graded
        if can_join and (pairs := recycling.inseparable(found.states, params.n_units)):
            return self._joined(update, pairs)
        of_units, of_births = (engine.profiles(params, it) for it in (params.weights, found.births))
        costs, partners = recycling.costs_of_freeing(self.worth, update.usage, found, engine.shares)
        if self.settings.thin:  # a further field must be paid for, and one that goes is saved
            uses = np.append(update.usage, found.counts.max(axis=1) * found.stride)
            fields = np.vstack([params.weights, found.births])
            prices = engine.nat * thinning.field_costs(engine, params, fields, uses)
            costs = np.maximum(costs - prices[: params.n_units], 1e-9) * ~params.is_unused
            prices[: params.n_units] += 2 * thinning.of_a_variant(params, self.worth)
            found = found._replace(gains=found.gains - prices)
        moves = recycling.choose(of_units, of_births, found.gains, costs, partners)
        moved, probabilities = (
            replace(params, weights=params.weights.copy()),
            params.probabilities.copy(),
        )
        parents = [move.proposal for move in moves if move.proposal < params.n_units]
        halves = dict(zip(parents, engine.shares.picked(found.halves, parents), strict=True))
        for move in moves:
            self._carry_out(move, found, halves, moved)
            share = self._running[move.freed] / self._running[-1]
            probabilities[move.freed] = max(share, probabilities.mean() / 8, 1 / self._running[-1])
        if self.settings.has_unit_priors:
            prior = params.prior.with_probabilities(probabilities, True)
            moved = moved.with_parts(prior, params.noise, self.settings.freeze)
        if moves:
            numbers = np.arange(params.n_units)
            numbers[[move.freed for move in moves]] = VACANT
            engine.renumber(numbers)
        return replace(update, params=self._bounded(moved), n_moves=update.n_moves + len(moves))

    def _joined(self, update: Update, pairs: list[tuple[int, int]]) -> Update:
        """With the second of each pair merged into the first."""
        params = replace(update.params, weights=update.params.weights.copy())
        for kept, freed in pairs:
            self._merge(params, kept, freed)
        return self.without(replace(update, params=params), [freed for _, freed in pairs])

    def _merge(self, params: Params, kept: int, freed: int) -> None:
        """In place."""
        both, nothing = np.ones((1, 2), bool), np.zeros(params.n_features)
        params.weights[kept] = params.rule.mean(params.weights[[kept, freed]], both, nothing)[0]
        self.e_step.merge(kept, freed)

    def _carry_out(
        self, move: recycling.Move, found: Proposals, halves: dict[int, np.ndarray], params: Params
    ) -> None:
        """In place. `halves` has those of the units that are split."""
        (freed, partner, parent), engine = move, self.e_step
        weights, usage = params.weights, self._running[: params.n_units]
        if partner != NONE:
            self._merge(params, partner, freed)
        if (birth := parent - params.n_units) >= 0:
            weights[freed] = found.births[birth]
            engine.restart(freed, found.counts[birth])
            usage[freed] = usage.mean() or found.counts[birth].max()
        else:
            old, self._twins[parent] = weights[parent].copy(), freed
            for unit, half in zip((parent, freed), halves[parent], strict=True):
                weights[unit] = engine.estimate(params, half, old, 1, born=False)
                engine.restart(unit, half[1])
            usage[parent] = usage[freed] = usage[parent] / 2

    def warm_up(self, params: Params) -> None:
        self.scheduled(params, 0)
        if self.settings.refine:
            propose(self.e_step, params, np.random.default_rng(0))

    def warnings(self, state: FitState) -> list[str]:
        found = []
        if fall := held_out_fall(state):
            found.append(
                f"{fall}: the model may be learning noise. Try fewer --units, or more data"
            )
        top, largest = np.nanmax(np.abs(self.survey.extremes)), self.e_step.shard.largest
        if top < largest and self.e_step.amplitudes is None:
            found.append(
                f"a few rows hold values up to {largest:.3g}, far beyond the others: "
                f"learning took them to be ±{top:.3g}. Add --outliers"
            )
        if self.settings.is_auto and state.params.n_units >= MOST_FOUND:
            found.append(
                f"--units auto stops at {MOST_FOUND}, and the data may have more: set --units"
            )
        if state.params.causes_a_row > 0.75 * self.e_step.settings.max_active == 0.75 * MAX_CAUSES:
            found.append(f"many points are at the ceiling of {MAX_CAUSES} causes")
        return found
