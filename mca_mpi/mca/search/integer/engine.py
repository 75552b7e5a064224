"""A maximum, or the largest magnitude, under Gaussian noise: what the kernels are written for.

A `ceiling` is the largest magnitude that the grid holds.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from mca_mpi.compiled.jit import kernel
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.params import Memory, Params
from mca_mpi.mca.search.engine import CHUNK, RARE, Engine, Explorer, Probed, Tally, readable
from mca_mpi.mca.search.integer import explore, grid, messages, probe, sums, visit
from mca_mpi.mca.search.integer.grid import SpacedRows, Units
from mca_mpi.mca.search.integer.tile import Tile, make_tile
from mca_mpi.mca.search.kernels import posterior
from mca_mpi.mca.search.kernels.draws import Visit
from mca_mpi.mca.search.kernels.found import Found
from mca_mpi.mca.search.kernels.row import Chunk, Model
from mca_mpi.mca.search.kernels.visit import SHORTLIST
from mca_mpi.mca.search.schedule import Plan, most_moves
from mca_mpi.mca.search.survey import Survey
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import largest_magnitude
from mca_mpi.parallel import on_root
from mca_mpi.parallel.comm import Transfer
from mca_mpi.parallel.shares import Shares
from mca_mpi.parallel.threads import share_out

_BLOCKS_A_VISIT = 2
_STEPS_A_SIGMA = 2
"""At least. Rounding then adds 2% to σ at most."""
_ROWS_FOR_COLUMNS = 256
"""Of a batch, from which each column's baseline and noise are learnt."""


@kernel
def _compare(halves: np.ndarray, nat: float, directions: np.ndarray, gains: np.ndarray) -> None:
    n_features = halves.shape[3]
    apart, terms = np.empty(n_features, np.float32), np.empty(n_features, np.float32)
    noise, zero, one = np.float32(nat / 2), np.float32(0), np.float32(1)
    sizes = apart.view(np.int32)
    for h in range(len(gains)):
        low, high = halves[h, 0], halves[h, 1]
        for d in range(n_features):
            few, many = np.float32(low[1, d]), np.float32(high[1, d])
            gap = np.float32(high[0, d]) / max(many, one) - np.float32(low[0, d]) / max(few, one)
            apart[d] = gap * (few * many / max(few + many, one))
            terms[d] = apart[d] * gap - noise if few * many > 0 else zero
        gain, largest, most = np.int64(0), np.int32(0), np.int32(0)
        for d in range(n_features):  # as integers, which add in any order
            gain += np.int64(terms[d])
            largest = max(largest, np.int32(sizes[d] & 0x7FFFFFFF))
            most = max(most, np.int32(low[1, d] + high[1, d]))
        factor = np.float32(1023 / (np.int32(largest).view(np.float32) + 1))
        for d in range(n_features):
            directions[h, d] = np.int16(apart[d] * factor)
        gains[h] = gain - most * nat * math.log(2)  # which half it is must be told, too


class MaximumEngine(Engine):
    """Worth and gains are errors on the grid."""

    MODEL = "binary", "max", "gaussian"
    TOP = grid.LIMIT
    """The ceiling, on the grid."""
    PLACES = 1
    """That a value takes on the grid."""
    EXTRA_ROWS = 0
    """Of sums, beyond one for each unit. All ranks have them."""
    IS_BY_UNIT = True
    """Whether a unit's update needs only its own sums. In a pass, a rank then has only its own
    true weights."""

    @classmethod
    def supports(cls, settings: Settings) -> bool:
        parts = settings.amplitudes, settings.combine, settings.noise_model
        return parts == cls.MODEL and not settings.row_sizes

    def holds(self, params: Params, survey: Survey) -> bool:
        return self._is_fine(params, self._ceiling(params, survey))

    def _is_fine(self, params: Params, ceiling: float) -> bool:
        return _STEPS_A_SIGMA * ceiling <= grid.LIMIT * params.noise.level

    def _ceiling(self, params: Params, survey: Survey) -> float:
        return largest_magnitude((survey.extremes - params.offsets) / params.widths)

    @property
    def nat(self) -> int:  # type: ignore[override]
        return self.units.nat

    @property
    def form(self) -> str:
        """Kernels are cached under it."""
        return f"{self.settings.rule.__name__}_{self.settings.noise_model}"

    @property
    def width(self) -> int:
        return grid.width_of(self.PLACES * self.shard.n_features)

    def make_tile(self, length: int, n_units: int) -> Tile:
        return make_tile(self.width, length)

    def pack(self, params: Params, ceiling: float, old: Units | None = None) -> Units:
        """The model on the grid. With `old`, whose arrays it takes over, it is collective."""
        signed = self.settings.signed
        units = self._rounded(params, ceiling, old, signed)._replace(form=signed or None)
        whole = signed or self.width <= 2 * grid.SKETCH
        grid.sketch(units, whole, self.shares if old else Shares())
        return units

    def _rounded(self, params: Params, ceiling: float, old: Units | None, uneven: bool) -> Units:
        scale = np.float32(grid.LIMIT / max(ceiling, 1e-34))
        weights = old.weights if old else aligned_zeros((params.n_units, self.width), np.int16)
        lowest = 0 if params.is_non_negative else -grid.LIMIT
        nat = 1 / (0.5 / (params.noise.level * float(scale)) ** 2)
        units = grid.units_of(params, weights, nat, float(scale), self.settings.max_active, old)
        shares = self._holders(params, old)
        with messages.rewriting(weights, shares) as own:
            true = readable(params.weights[shares.mine])
            grid.round_weights(true, units.scales, uneven, lowest, own)
        return units

    def _holders(self, params: Params, old: Units | None) -> Shares:
        """Who has the true weights of each unit."""
        return self.shares if old and params.weights is self._updated else Shares()

    # Inference

    def reach(self, params: Params) -> float:
        """The ceiling for new rows: from the model alone, so that none depends on another."""
        weights = params.weights.clip(0 if params.is_non_negative else -np.inf)
        largest = largest_magnitude(weights / params.widths)
        return largest + max(largest, 4 * params.noise.level)

    def explorer(self, params: Params, model: Model) -> Explorer:
        """The grid only chooses the states. The general engine weighs them, by the true values.

        It also searches for the rows that lie beyond the grid.
        """
        ceiling, general = self.reach(params), super().explorer(params, model)
        if not self._is_fine(params, ceiling):
            return general
        units = self.pack(params, ceiling)._replace(cap=model.cap)
        tiles = [self.make_tile(posterior.SHORTLIST, params.n_units) for _ in self.threads]
        low, high = (params.offsets + np.outer([-ceiling, ceiling], params.widths)).astype("f4")

        def explore_chunk(thread: int, chunk: Chunk) -> Found:
            rows = chunk.values.reshape(-1, params.n_features)
            found = Found.empty(len(rows), model.cap)
            explore.explorer(self.form)(units, tiles[thread], SpacedRows.of(rows), found)
            if (beyond := ((rows < low) | (rows > high)).any(axis=1)).any():
                starts = chunk.starts[: beyond.sum() + 1]
                others = chunk._replace(values=readable(rows[beyond].ravel()), starts=starts)
                for whole, some in zip(found, general(thread, others), strict=True):
                    whole[beyond] = some
            return found

        return explore_chunk

    # Learning

    def _make_room(self, params: Params) -> None:
        n_units, n_features = params.weights.shape
        self.running["mass"] = np.zeros((n_units + self.EXTRA_ROWS, n_features), np.float32)
        self._tiles = [self.make_tile(SHORTLIST, n_units) for _ in self.threads]
        # With the rows that a probe needs. Memory that is never touched costs nothing.
        n_rows, width = 2 * n_units + most_moves(n_units, True), self.width // self.PLACES
        self._totals = aligned_zeros((n_rows, 2, n_features), np.int64)
        self._used: list[np.ndarray] = []
        """The parts of those that are not zero."""
        is_drained = np.zeros(n_rows, bool)
        self._packed = [sums.make_packed(n_rows, width, is_drained) for _ in self.threads]
        self._joints_by_batch: list[float] = []
        self._top, self._floor = self._ceiling(params, self.survey), self.floor(self.survey)
        self.units = self.pack(params, self._top)
        if self.settings.column_noise:
            self.running["behind_baseline"] = np.zeros(n_features)
        self.shares = Shares(self.comm, n_units, n_features)
        self._updated: np.ndarray | None = None
        """The last W of which each rank has updated only its share."""
        self._late: sums.Stepping | None = None
        """For the batch before, if its sums are yet to be sent."""
        self._transfer: Transfer | None = None
        if self.shares.levels:
            on_root(self.comm, messages.warm_up)

    def floor(self, survey: Survey) -> float:
        return self._tiny(survey)

    def least_noise(self, params: Params) -> float | np.ndarray:
        half_step = 1 / float(self.units.scale) / 2
        if self.settings.column_noise:
            return np.maximum(self._least_levels(params), half_step * params.widths)
        return half_step

    def _repack(self, params: Params) -> None:
        if self.settings.column_noise:
            self._top = self._ceiling(params, self.survey)
        self.units = self.pack(params, self._top, self.units)
        self.clock.lap("packing")

    def _add_up(self, batch: range, work: Callable[[int, visit.Points], None]) -> None:
        """Do the work on this rank's points of the batch. `collected` then has their sums."""
        while self._used:
            self._used.pop()[:] = 0
        lock = threading.Lock()

        def chunk(thread: int, part: slice) -> None:
            indices = np.arange(*part.indices(self.shard.n_rows))
            rows = SpacedRows.of(self.shard.rows.read(part, self.buffers[thread][: len(indices)]))
            points = visit.Points(rows, self.states[indices], self.shard.start + indices)
            work(thread, points)
            self.states[part] = points.states
            with lock:
                sums.drain(self._packed[thread], sums.ROOM - CHUNK, self._totals)
            if self._transfer and not thread:
                self._transfer.advance()

        self.clock.lap("packing")
        self.sweep(batch, chunk)

    def _sent(self, rows: slice, shares: Shares) -> Transfer:
        """The message that completes this rank's share of these rows of the totals."""
        totals, packed = self._totals[rows], [it.rows(rows) for it in self._packed]
        unsent = packed[bool(shares.levels) :]  # a message is made straight from the first

        def drain(_: int, part: slice) -> None:
            for each in unsent:
                sums.drain(each.rows(part), 0, totals[part])

        share_out(self.threads, len(totals) * bool(unsent), max(1, (1 << 17) // self.width), drain)
        self.clock.lap("packing")
        if shares.levels:
            return messages.send(packed[0], totals, shares)
        shares.comm.allreduce(totals)
        return Transfer(np.zeros(0, np.int32))

    def collected(self, rows: slice, shares: Shares, for_all: bool) -> np.ndarray:
        """These rows of all ranks' sums (·, 2, D): sums, and counts. They last until the next work.

        Unless they are `for_all`, a rank has those that the `shares` give it, and zeros elsewhere.
        """
        totals = self._totals[rows]
        messages.add(self._sent(rows, shares).result(), totals)
        if for_all:
            messages.spread(totals, shares)
        self._used.append(totals if for_all else totals[shares.mine])
        self.clock.lap("allreduce")
        return totals

    def _blocks_a_round(self, rounds: int) -> int:
        """The rounds of a first visit screen all units between them."""
        n_blocks = len(self.units.sketches.starts)
        return -(-n_blocks // rounds) if rounds > 1 else min(n_blocks, _BLOCKS_A_VISIT)

    def visit(self, batch: range, how: Visit) -> np.ndarray:
        """Local. Returns each unit's usage and worth, the error, the observed values, and from
        2H + 8 on the sums of the columns."""
        n_units, each = len(self.units.weights), self._blocks_a_round(how.rounds)
        first = (how.turn + batch.start * each) % len(self.units.sketches.starts)
        n_columns, mine = self.shard.n_features * self.settings.column_noise, self.mine(batch)
        tallies = np.zeros((len(self.threads), 2 * n_units + 8 + 4 * n_columns), np.int64)
        period, jobs = max(len(batch) // _ROWS_FOR_COLUMNS, 1) if n_columns else 0, []
        at_rest = 0 if self.settings.rule.additive else math.isqrt(self.units.nat // 32) + 1  # σ/4
        for packed, tally in zip(self._packed, tallies, strict=True):
            of_units = tally[:n_units], tally[n_units : 2 * n_units], tally[2 * n_units :]
            columns = tally[2 * n_units + 8 :].reshape(4, -1)
            jobs.append(visit.Job(how, first, each, packed, *of_units, columns, at_rest, period))

        def work(thread: int, points: visit.Points) -> None:
            visit.visitor(self.form)(self.units, self._tiles[thread], points, jobs[thread])

        self._add_up(batch, work)
        tallies[0, 2 * n_units + 1] = self.shard.n_observed[mine.start :: mine.step].sum()
        return tallies.sum(axis=0)

    @contextmanager
    def _catching_up(self, params: Params) -> Iterator[None]:
        """Around a visit. The sums of the batch before travel meanwhile, and then update W."""
        late, self._late, n_units = self._late, None, params.n_units
        if late is None:
            yield
            return
        self._transfer = self._sent(slice(n_units), self.shares)
        totals, arrived = self._totals[:n_units], self._totals[n_units : 2 * n_units]
        if not self.shares.levels:  # no message has taken them out of the visit's way
            arrived[:], totals[:] = totals, 0
        self.clock.lap("allreduce")
        try:
            yield
        finally:  # the other ranks wait for theirs, whatever has happened here
            message, self._transfer = self._transfer.result(), None
        messages.add(message, arrived)
        self.clock.lap("allreduce")
        self._update(params, range(0), arrived, late)

    def learn(self, params: Params, batch: range, how: Visit, plan: Plan) -> tuple[Params, Tally]:
        self._repack(params)
        n_units, seen = params.n_units, params.weights[self.shares.mine].copy()
        with self._catching_up(params):
            tally = self.visit(batch, how)
        self.comm.allreduce(tally)
        usage, worth, scale = tally[:n_units], tally[n_units : 2 * n_units], float(self.units.scale)
        of_noise = np.array([int(tally[2 * n_units]) / scale**2, tally[2 * n_units + 1]])
        self.clock.lap("allreduce")
        if self.EXTRA_ROWS:
            extra = slice(n_units, n_units + self.EXTRA_ROWS)
            self.comm.allreduce(self.collected(extra, Shares(), True))
        prior = math.fsum(usage * params.log_prior.odds) + len(batch) * params.log_prior.none
        self._joints_by_batch.append(prior - self._loss(params, *of_noise))
        top, widths = self._top, params.widths.astype(np.float32)
        lowest = self._floor if params.is_non_negative else -top
        stepping = sums.Stepping(plan.decay, plan.prior_count, 1 / scale, lowest, top, widths, seen)
        if "W" in self.settings.freeze:
            self.collected(slice(n_units), Shares(), True)  # only to be rid of them
        elif plan.is_late:
            self._late = stepping
        else:
            totals = self.collected(slice(n_units), self.shares, not self.IS_BY_UNIT)
            self._update(params, batch, totals, stepping)
        params = self._with_background(params, stepping)
        if self.settings.column_noise:
            params, of_noise = self._with_columns(params, tally[2 * n_units + 8 :], plan)
        return params, Tally(usage, worth, of_noise)

    def _with_columns(
        self, params: Params, tally: np.ndarray, plan: Plan
    ) -> tuple[Params, np.ndarray]:
        """The baseline moves as a unit that is always on. Also returns the noise's statistics."""
        squares, counts, resting, n_resting = tally.reshape(4, -1)
        steps = 1 / self.units.scales.astype(float)
        if self._learns_resting(params):
            behind = self.running["behind_baseline"]
            behind[:] = behind * plan.decay + n_resting
            baseline = params.resting + resting * steps / (behind + plan.prior_count)
            params = replace(params, noise=params.noise.with_resting(baseline))
        return params, np.concatenate([squares * steps * steps, counts])

    def _loss(self, params: Params, error: float, n_observed: float) -> float:
        """−log p(y | s) over a batch."""
        level = params.noise.level
        return 0.5 / level**2 * error + n_observed * (math.log(level) + math.log(math.tau) / 2)

    def _update(self, params: Params, batch: range, totals: np.ndarray, how: sums.Stepping) -> None:
        """W is changed in place."""
        mine, self._updated = self.shares.mine, params.weights
        sums.update(totals[mine], how, params.weights[mine], self.running["mass"][mine])
        self._used.clear()
        self.clock.lap("shared m-step")

    def _with_background(self, params: Params, how: sums.Stepping) -> Params:
        """After the update that the `EXTRA_ROWS` ask for."""
        return params

    def memory(self, shared: dict[str, np.ndarray]) -> Memory:
        if not (self.shares.levels and self.IS_BY_UNIT):
            return super().memory(shared)
        mine = self.shares.mine
        if mine.stop == len(self.units.weights):  # the last rank speaks for the extra rows
            mine = slice(mine.start, None)
        return replace(super().memory(shared), scattered=(("mass", mine),))

    def end_pass(self) -> float:
        joints, self._joints_by_batch = self._joints_by_batch, []
        return math.fsum(joints)

    # Moving units

    def first_directions(self, params: Params, rng: np.random.Generator) -> np.ndarray:
        self._repack(params)
        directions = aligned_zeros(self.units.weights.shape, np.int16)
        directions[:] = rng.integers(-1023, 1024, self.width)
        return directions

    def _pack_births(self, births: Params) -> Units:
        """On the grid of the model's own units."""
        return self.pack(births, grid.LIMIT / float(self.units.scale))

    def probe(
        self, params: Params, batch: range, directions: np.ndarray, births: np.ndarray
    ) -> Probed:
        used = params.probabilities[~params.is_unused]
        prior = params.prior.with_probabilities(used if len(used) else np.full(1, RARE), False)
        born = self._pack_births(replace(params, weights=births, prior=prior))
        unexplained = np.zeros(len(self.mine(batch)), np.int64)
        gains = np.zeros((len(self.threads), len(births)), np.int64)

        def work(thread: int, points: visit.Points) -> None:
            results = unexplained[(points.indices[0] - self.shard.start) // batch.step :]
            how = probe.Probe(directions, born, self._packed[thread], results, gains[thread])
            probe.prober(self.form)(self.units, self._tiles[thread], points, how)

        self._add_up(batch, work)
        first, stop = 2 * params.n_units, 2 * params.n_units + len(births)
        self.collected(slice(first), self.shares.of_rows(np.arange(first) // 2), False)
        self.collected(slice(first, stop), self.shares.over(len(births)), True)
        return Probed(self._totals[:stop], self.comm.allreduce(gains.sum(0)), unexplained)

    def _summed(self, totals: np.ndarray, about: np.ndarray | int = 0) -> np.ndarray:
        """The values that a probe added up in `totals` (..., 2, D), for weights `about`."""
        return totals[..., 0, :] / self.units.scales.astype(float)

    def estimate(
        self, params: Params, sums: np.ndarray, old: np.ndarray, prior_count: float, born: bool
    ) -> np.ndarray:
        summed = self._summed(sums, 0 if born else old)
        return (summed + old * prior_count) / (sums[..., 1, :] + prior_count)

    def gain_by_chance(self, params: Params, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.count_nonzero(counts, axis=1) * (self.units.nat // 2)

    def compare(self, params: Params, halves: np.ndarray, directions: np.ndarray) -> np.ndarray:
        gains = np.empty(len(halves))
        _compare(halves, float(self.units.nat), directions, gains)
        return gains

    def seeds(self, params: Params, rows: np.ndarray, causes: np.ndarray) -> np.ndarray:
        ceiling, means = self.TOP / self.units.scales.astype(float), params.mean(causes > 0)
        lacking = self._lacking(params, rows - params.offsets, means - params.offsets)
        return np.clip(lacking, -ceiling, ceiling)

    def _lacking(self, params: Params, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
        return np.where(
            np.abs(rows) > np.abs(means) + 1.5 * params.noise.levels(params.n_features), rows, 0
        )

    def profiles(self, params: Params, weights: np.ndarray) -> np.ndarray:
        rounded = np.rint(weights * self.units.scales).astype(np.int16)
        return rounded - self.units.sketches.baseline[: params.n_features]

    def restart(self, unit: int, counts: np.ndarray) -> None:
        self.running["mass"][unit] = counts

    def merge(self, kept: int, freed: int) -> None:
        self.restart(kept, self.shares.picked(self.running["mass"], [kept, freed]).min(axis=0))
