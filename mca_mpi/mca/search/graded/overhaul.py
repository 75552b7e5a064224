"""Changes of many units at once. Each is tried on some rows, and kept if their score rises.

The score is the rows' evidence, less the nats that it takes to tell the fields.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mca_mpi.mca.method import Update
from mca_mpi.mca.params import DEAD_USAGE, FitState, Params
from mca_mpi.mca.search import schedule
from mca_mpi.mca.search.graded import purify
from mca_mpi.mca.search.graded.engine import GradedEngine
from mca_mpi.mca.search.graded.sample import Sample
from mca_mpi.mca.search.proposals import LEAST_SUPPORT
from mca_mpi.mca.search.thinning import SLIGHT, field_costs, may_grow
from mca_mpi.mca.shard import Pinned

_ROWS, _ROWS_A_UNIT = 4000, 100
_MOST_TRIALS = 8
_MOST_GROWN = 100
_SPLIT_STEPS, _SPLIT_PARTS = 6, 3
_FEW_ROWS = 4 * LEAST_SUPPORT
"""A field that was fitted to so few follows their noise, and seems worth more than it is."""
_DOUBTFUL = 2  # A unit's worth over its cost. The other units will learn to do without it.


def is_mixture(params: Params) -> bool:
    """Whether several units are on in most rows. A single one is a background."""
    return bool((params.probabilities > 0.5).sum() > 1)


def is_cone(params: Params) -> bool:
    """Whether it is a mixture of summed fields, with neither a baseline nor negative amplitudes."""
    is_signed = params.offsets.any() or params.prior.negative_shares(params.n_units).any()
    return is_mixture(params) and params.rule.additive and not is_signed


class Trainer(Protocol):
    """What is needed of the `GradedLearner`."""

    e_step: GradedEngine
    worth: np.ndarray

    def trained(
        self, update: Update, rows: range, n_passes: int, rng: np.random.Generator | None = None
    ) -> Update: ...
    def evidence(self, rows: range) -> float: ...
    def snapshot(self, update: Update) -> FitState: ...
    def resume(self, state: FitState) -> None: ...
    def resized(self, update: Update, kept: np.ndarray, born: np.ndarray) -> Update: ...
    def without(self, update: Update, units: list[int]) -> Update: ...


@dataclass(frozen=True)
class Overhaul:
    """Its methods are collective, and take models whose typical amplitudes are 1."""

    learner: Trainer
    rows: range
    rng: np.random.Generator

    @classmethod
    def of(cls, learner: Trainer, update: Update, rng: np.random.Generator) -> "Overhaul":
        wanted = max(_ROWS, _ROWS_A_UNIT * update.params.n_units)
        stride = schedule.stride_for(n_total := learner.e_step.shard.n_total, wanted)
        return cls(learner, range(int(rng.integers(stride)), n_total, stride), rng)

    def renewed(self, update: Update) -> tuple[Update, bool]:
        """Learn with half as many units again, and keep those that are worth most.

        Spare units let EM out of most of its local optima. Also says whether much was gained.
        """
        n_units, before = update.params.n_units, self.learner.snapshot(update)
        trial, n_spare = self._rival(update), n_units // 2 + 1
        to_beat = self._score(self._costs(trial))
        trial, shears = self._enlarged(trial, n_spare), True
        for left in (n_spare // 2, n_spare // 4, 0):
            trial, shears = self._purified(trial, shears)
            trial = self._pruned(trial, n_units + left)
        trial = self._settled(trial, 2)
        costs = self._costs(trial)
        gain = self._score(costs) - to_beat
        is_much = bool(gain > np.median(costs) / 2)
        if gain > 0:
            return replace(trial, n_moves=n_spare), is_much
        self.learner.resume(before)
        return update, False

    def grown(self, update: Update) -> tuple[Update, bool]:
        """Learn with half as many units again, and keep all that are worth their fields.

        Also says whether much was gained.
        """
        n_units, before = update.params.n_units, self.learner.snapshot(update)
        trial = self._rival(update)
        if not may_grow(trial.params):
            return replace(trial, n_moves=1), False
        to_beat = self._score(self._costs(trial))
        n_spare = min(max(n_units // 2, 3), _MOST_GROWN + self._pinned.n_units - n_units)
        trial, shears = self._enlarged(trial, n_spare), True
        for left in (n_spare // 2, n_spare // 4, -n_units):
            trial, shears = self._purified(trial, shears)
            trial = self._weeded(trial, SLIGHT / 2, n_units + left)
        trial = self._weeded(self._stirred(trial, 1), SLIGHT / 2)
        trial = self._settled(trial, 2)
        costs = self._costs(trial)
        gain = self._score(costs) - to_beat
        if gain > 0:
            return replace(trial, n_moves=n_spare + 1), bool(gain > np.median(costs) / 2)
        self.learner.resume(before)
        return update, False

    def _rival(self, update: Update) -> Update:
        """What a trial must beat. Fields go on fitting the same sparse rows for several passes."""
        return self._settled(update, 5 if self.learner.e_step.has_sparse_counts else 2)

    def _enlarged(self, update: Update, count: int) -> Update:
        """With further units. A few rows of sparse counts hardly show a field, so there up to half
        of them come from splitting units."""
        params, born = update.params, self._sample(update).births(update.params, count, self.rng)
        if self.learner.e_step.has_sparse_counts:
            parents, halves = self._splits(params, -(-count // 2))
            params = replace(params, weights=params.weights.copy())
            params.weights[parents], born[: len(parents)] = halves[:, 0], halves[:, 1]
        wider = self.learner.resized(
            replace(update, params=params), np.arange(params.n_units), born
        )
        return self._stirred(wider, 4)

    def _splits(self, params: Params, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The units that gain most by it, and their halves (·, 2, D), by 2-means on fresh rows."""
        engine, none = self.learner.e_step, np.zeros((0, params.n_features), np.float32)
        directions = engine.first_directions(params, self.rng)
        for step in range(_SPLIT_STEPS):
            sums = engine.probe(
                params, self.rows[step % _SPLIT_PARTS :: _SPLIT_PARTS], directions, none
            ).fields
            sums = sums.reshape(params.n_units, 2, 2, params.n_features)
            gains = engine.compare(params, sums, directions)
        gains[: self._pinned.n_units] = 0
        parents = np.argsort(-gains, kind="stable")[: min(most, (gains > 0).sum())]
        old = params.weights[parents, None]
        return parents, np.maximum(engine.estimate(params, sums[parents], old, 1, False), old / 16)

    def without_variants(self, update: Update) -> Update:
        """Real causes vary, so a mixture's evidence goes on rising with units that follow that."""
        kept = self._settled(update, 1)
        while (fewer := self._weeded(kept, SLIGHT)) is not kept:
            kept = self._settled(self._stirred(fewer, 2), 1)
        return replace(kept, n_moves=1)

    def _weeded(self, update: Update, slight: float, least: int = 1) -> Update:
        net = self.learner.worth - self._costs(update)
        if is_cone(update.params):
            uses = update.usage / self.rows.step
            variant = slight * uses * self._sample(update).distinctions()
            net = np.minimum(net, self.learner.worth - variant)
        is_rare = update.usage < _FEW_ROWS * self.rows.step
        is_rare &= self.learner.worth <= _DOUBTFUL * self._costs(update)
        order = np.argsort(np.where(is_rare, -np.inf, net), kind="stable")
        doubtful = order[: min(((net < 0) | is_rare).sum(), max(len(net) - max(least, 1), 0))]
        gone = [*doubtful[is_rare[doubtful]], *self._unlike(update, doubtful[~is_rare[doubtful]])]
        if not gone:
            return update
        none = np.zeros((0, update.params.n_features), np.float32)
        return self._settled(self.learner.resized(update, np.setdiff1d(order, gone), none), 1)

    def thinned(self, update: Update) -> Update:
        """With the units unused that are not worth their fields. They would only be copies."""
        first, most, n_gone = self.learner.snapshot(update), update.params.n_units, 0
        # Each trial is stirred, which costs a little. So is the model that it must beat.
        kept = self._settled(self._stirred(update, 2), 2)
        to_beat = self._score(self._costs(kept))

        def goes(units: list[int]) -> bool:
            nonlocal kept, to_beat
            before = self.learner.snapshot(kept)
            trial = self._settled(self._stirred(self.learner.without(kept, units), 2), 2)
            if (score := self._score(self._costs(trial))) > to_beat:
                kept, to_beat, is_used[units] = trial, score, False
                return True
            self.learner.resume(before)
            return False

        is_used = kept.usage >= DEAD_USAGE
        # A rare unit seems worth much even where several others could do its work together.
        is_rare = is_used & (kept.usage < LEAST_SUPPORT * self.rows.step)
        for unit in np.flatnonzero(is_rare)[:_MOST_TRIALS].tolist():
            if unit >= self._pinned.n_units and goes([unit]):
                n_gone += 1
            else:
                kept = self._settled(kept, 1)
        for _ in range(_MOST_TRIALS):
            if not most or is_used.sum() < 2:
                break
            costs = self._costs(kept)
            ratios = np.where(is_used, self.learner.worth / (costs + 1), np.inf)
            n_doubtful = min(max((ratios < _DOUBTFUL).sum(), n_gone + 1), most, is_used.sum() - 1)
            gone = self._unlike(kept, np.argsort(ratios, kind="stable")[:n_doubtful])
            if not gone:
                break
            if goes(gone):
                n_gone += len(gone)
            else:
                most = len(gone) // 2
                kept = self._settled(kept, 1) if most else kept
        if n_gone:
            return replace(kept, n_moves=n_gone)
        self.learner.resume(first)
        return update

    def anchored(self, update: Update) -> Update:
        """With a mixture's fields learnt anew from its purest rows, if the rows gain by that.

        Here they pay the prices, and the fields cost nothing: both count against a wide cone.
        """
        before, is_used = self.learner.snapshot(update), update.usage >= DEAD_USAGE
        kept = self._settled(self._stirred(update, 3), 1)
        to_beat = self.learner.e_step.total(self.rows)
        born = self._sample(kept).purest(kept.params, np.flatnonzero(is_used))
        trial = self.learner.resized(kept, np.flatnonzero(~is_used), born)
        trial = self._settled(self._stirred(trial, 3), 1)
        if self.learner.e_step.total(self.rows) > to_beat:
            return replace(trial, n_moves=len(born))
        self.learner.resume(before)
        return update

    @property
    def _pinned(self) -> Pinned:
        return self.learner.e_step.shard.pinned

    def _settled(self, update: Update, n_passes: int) -> Update:
        return self.learner.trained(update, self.rows, n_passes)

    def _stirred(self, update: Update, n_passes: int) -> Update:
        return self.learner.trained(update, self.rows, n_passes, self.rng)

    def _sample(self, update: Update, first: int = 0) -> Sample:
        return Sample.of(self.learner.e_step, update.params, self.rows, first)

    def _costs(self, update: Update) -> np.ndarray:
        params, uses = update.params, update.usage / self.rows.step
        return field_costs(self.learner.e_step, params, params.weights, uses)

    def _score(self, costs: np.ndarray) -> float:
        """Just after the rows were visited."""
        return self.learner.evidence(self.rows) - float(costs.sum())

    def _purified(self, update: Update, shears: bool) -> tuple[Update, bool]:
        """A true shear costs the rows little. It is undone if they lose half of what it saves.

        Also says whether another may be worth its trial.
        """
        params, weights, n_known = update.params, update.params.weights, len(self._pinned.known)
        if shears:
            shear = purify.purified if params.noise.is_positive() else purify.completed
            weights = shear(weights, self._sample(update, int(self.rng.integers(1 << 30))))
            weights[:n_known] = params.weights[:n_known]
        if not np.array_equal(weights, params.weights):
            before, to_beat = self.learner.snapshot(update), self._score(self._costs(update) / 2)
            trial = self._stirred(replace(update, params=replace(params, weights=weights)), 2)
            if self._score(self._costs(trial) / 2) > to_beat:
                return trial, True
            self.learner.resume(before)
            shears = False
        return self._stirred(update, 2), shears

    def _unlike(self, update: Update, units: np.ndarray) -> list[int]:
        """Of two units that are alike each seems worth little, so only the first is taken."""
        alike, taken = self.learner.e_step.most_alike(update.params), list[int]()
        for unit in units.tolist():
            is_free = unit >= self._pinned.n_units
            if is_free and alike[unit] not in taken and unit not in alike[taken]:
                taken.append(unit)
        return taken

    def _pruned(self, update: Update, n_units: int) -> Update:
        while (excess := update.params.n_units - n_units) > 0:
            order = np.argsort(self.learner.worth - self._costs(update), kind="stable")
            kept = np.setdiff1d(order, self._unlike(update, order[:excess]))
            none = np.zeros((0, update.params.n_features), np.float32)
            update = self._settled(self.learner.resized(update, kept, none), 1)
        return update
