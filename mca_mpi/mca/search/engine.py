"""The general engine: search for any model, on dense or sparse rows, in floating point.

Threads take chunks of the rows, each into sums of its own. A fast path is a subclass that replaces
what it can do quicker.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.data.rows import Rows, agreeing, is_sparse
from mca_mpi.errors import InputError
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.params import VACANT, Memory, Params
from mca_mpi.mca.search.by_column import ColumnShares, Summed
from mca_mpi.mca.search.kernels import posterior, row, visit
from mca_mpi.mca.search.kernels.draws import NONE, Visit
from mca_mpi.mca.search.kernels.found import N_STATES, Found
from mca_mpi.mca.search.kernels.sums import LARGE, SMALL, Scales, Work, make_sums
from mca_mpi.mca.search.schedule import Plan
from mca_mpi.mca.search.survey import Survey
from mca_mpi.mca.settings import MAX_CAUSES, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.stopwatch import Stopwatch
from mca_mpi.parallel import Comm
from mca_mpi.parallel.shares import Shares
from mca_mpi.parallel.sums import exact_sum, grid_offset
from mca_mpi.parallel.threads import share_out, spans
from mca_mpi.parts.rule import FieldSums

CHUNK = 256
_CHANCE = 3  # standard errors
RARE = 0.05
"""The probability of a birth, where no unit is in use."""
Explorer = Callable[[int, row.Chunk], Found]
"""Finds the states of a chunk's rows, in the thread of this number."""


class Tally(NamedTuple):
    """What a batch found, on all ranks."""

    usage: np.ndarray
    worth: np.ndarray
    """(H,): an estimate of what the rows would lose if the unit were gone."""
    of_noise: np.ndarray
    """The noise's `statistics`."""
    logs: np.ndarray | None = None
    """As in `Sums`, if amplitudes or sizes vary."""


class Probed(NamedTuple):
    fields: np.ndarray
    """(2H + R, 2, D): the sums of each unit's two halves and of each birth, and their counts."""
    gains: np.ndarray
    """(R,): what the rows would gain by each birth."""
    unexplained: np.ndarray
    """How much of each of this rank's rows nothing explains."""


class Engine:
    """Worth and gains are in nats here. A fast path may have a unit of its own for them."""

    nat = 1
    amplitudes: np.ndarray | None = None
    """Of each row's units, while learning. A fast path has none."""
    shares = Shares()
    """A rank may have the weights, in a pass, and the halves of a probe, only of its own units."""
    is_growing = False
    """Whether the number of units is being found."""
    most_causes = MAX_CAUSES
    """That a row of the general engine may have in this pass. None may have more already."""

    def __init__(self, shard: Shard, settings: Settings, threads: int) -> None:
        self.shard, self.settings, self.clock = shard, settings, Stopwatch()
        self.threads = range(max(1, min(threads, shard.n_rows // 64)))
        shape = min(CHUNK, shard.n_rows), shard.n_features
        self.buffers = [np.empty(shape, np.float32) for _ in self.threads]
        self.pools_zeros = (
            settings.noise.poolable and settings.rule.additive and not settings.missing
        )

    @property
    def projects(self) -> bool:
        """Whether rows are visited by their products with the fields."""
        return False

    def _read(self, thread: int, part: slice, pools_zeros: bool) -> row.Chunk:
        return read_chunk(self.shard.rows, part, self.buffers[thread], pools_zeros)

    # Inference

    def _settings_for(self, params: Params) -> Settings:
        if params.n_features != (width := self.shard.n_features):
            raise ValueError(f"W is {params.weights.shape}, for rows of {width} values")
        return self.settings.for_units(params.n_units)

    def evaluate(self, params: Params, wanted: Wanted = EVIDENCE) -> Posterior:
        shard, settings = self.shard, self._settings_for(params)
        wanted = wanted._replace(n_states=min(wanted.n_states, N_STATES), candidates=False)
        out = Posterior.empty(shard.n_rows, shard.n_features, settings, wanted)
        out.states[:], out.log_probabilities[:] = NONE, -np.inf
        model = row.pack(params, settings.max_active, self.pools_zeros and not wanted.means)
        rooms, explore = [row.make_room(model) for _ in self.threads], self.explorer(params, model)

        def work(thread: int, part: slice) -> None:
            chunk = self._read(thread, part, model.pools_zeros)
            results = (getattr(out, name)[part] for name in posterior.Results._fields)
            found = explore(thread, chunk)
            posterior.weigh(model, *rooms[thread], chunk, found, posterior.Results(*results))

        share_out(self.threads, shard.n_rows, CHUNK // 4, work)
        out.evidence[:] += params.log_prior.none
        np.minimum(out.means, params.noise.limits[1], out=out.means)
        return out

    def explorer(self, params: Params, model: row.Model) -> Explorer:
        rooms = [row.make_room(model) for _ in self.threads]

        def explore(thread: int, chunk: row.Chunk) -> Found:
            found = Found.empty(len(chunk.starts) - 1, model.cap)
            posterior.explore(model, *rooms[thread], chunk, found)
            return found

        return explore

    # Learning: from here on, methods are collective or the same on every rank.

    def begin(self, params: Params, survey: Survey, comm: Comm) -> None:
        """Make room to learn a model of this size, with empty states."""
        self.survey, self.comm = survey, comm
        self.settings = self.settings.for_units(params.n_units)
        self.states = np.full((self.shard.n_rows, self.settings.max_active), VACANT, np.uint16)
        self.running: dict[str, np.ndarray] = {}
        """What stands behind the weights, under its name in a checkpoint."""
        self._make_room(params)

    def _make_room(self, params: Params) -> None:
        n_fields = params.n_units + 1
        self.amplitudes = np.ones(self.states.shape, np.float32)
        self._joints = np.zeros(self.shard.n_rows)
        is_whole = not (self.settings.missing or self.settings.outliers)
        are_even = self.pools_zeros or (
            params.rule.additive and params.noise.is_steady and is_whole
        )
        self.running["counts"] = np.zeros((n_fields, 1 if are_even else params.n_features))
        is_by_column = params.rule.is_built_in()  # another rule's `step` may need whole fields
        self._columns = ColumnShares(self.comm, params.n_features, n_fields * is_by_column)
        """Who updates each column. In a pass, a rank has only its own running counts."""
        has_pairs = params.rule.additive and not params.noise.is_positive()
        self.running["pairs"] = np.zeros((n_fields * has_pairs,) * 2)

    def floor(self, survey: Survey) -> float:
        """The least noise and non-negative weight."""
        return (1e-3 if self.settings.noise.discrete else self._tiny(survey)) / self.shard.n_total

    def _tiny(self, survey: Survey) -> float:
        sizes = survey.deviations[survey.deviations > 0] if self.settings.column_noise else ()
        return 1e-6 * min(survey.largest, np.min(sizes, initial=np.inf))

    def holds(self, params: Params, survey: Survey) -> bool:
        """Whether its arithmetic is fine enough for these rows and this noise."""
        return True

    def remembered(self, params: Params, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """The units and the amplitudes of some of this rank's rows."""
        units = self.states[rows.start : rows.stop : rows.step]
        if self.amplitudes is None:
            return units, np.broadcast_to(np.float32(1), units.shape)
        amplitudes = self.amplitudes[rows.start : rows.stop : rows.step]
        if params.prior.is_graded:  # they are held over their typical ones
            typical = params.prior.amplitudes(params.n_units).astype(np.float32)
            amplitudes = amplitudes * typical.take(units, mode="clip")
        return units, amplitudes

    def mine(self, batch: range) -> range:
        """This rank's rows among these global indices."""
        first = (batch.start - self.shard.start) % batch.step
        return range(first, self.shard.n_rows, batch.step)

    def sweep(self, batch: range, work: Callable[[int, slice], None]) -> None:
        """Call `work(thread, part)` on this rank's rows of the batch, a chunk at a time."""
        mine = self.mine(batch)

        def chunk(thread: int, part: slice) -> None:
            work(thread, slice(mine[part].start, mine[part].stop, mine.step))

        with agreeing(self.shard.rows, self.comm):
            share_out(self.threads, len(mine), CHUNK, chunk)
        self.clock.lap("search")

    def _typical_weights(self, params: Params) -> np.ndarray:
        """(2, D): what a value counts for in an update, at the data's mean and at rest."""
        means = np.stack([params.noise.typical_means(self.survey.moments), params.resting])
        curvatures = params.noise.curvatures(means)
        return curvatures * np.maximum(means, 1e-30) if params.noise.is_positive() else curvatures

    def _scales(self, params: Params, n_rows: int, width: int) -> Scales:
        noise, is_positive = params.noise, params.noise.is_positive()
        typical, at_rest = self._typical_weights(params)
        joined = np.abs(params.resting - params.offsets)
        variance = (np.maximum(joined, 1e-30) if is_positive else 1) / at_rest
        n_a_unit = max(params.causes_a_row / params.n_units * self.shard.n_total, 1)
        # A learnt mean of no cause would sink to the least of the weights that are as good as it.
        # A baseline starts where the values rest. Were all taken to, it would go to their mean.
        of_resting = is_positive / (self.running["counts"][-1] + 1)
        error = np.sqrt((1 / n_a_unit + of_resting) * variance)
        of_weights, of_residuals, by_chance = arrays = np.ones((3, width))
        arrays[:, : params.n_features] = (
            1 / typical,
            (SMALL if is_positive else 1) / self.survey.reach,
            joined + _CHANCE * error * bool(noise.resting_parameter),
        )
        most = max(1.0, float((at_rest / typical).max()))
        offsets = grid_offset(n_rows, SMALL), grid_offset(n_rows, LARGE)
        return Scales(of_weights, of_residuals, by_chance, most, *offsets)

    def _run(
        self,
        kernel: Callable[..., None],
        params: Params,
        batch: range,
        for_threads: Callable[[row.Model, Scales], list],
        n_fields: int,
        results: np.ndarray,
    ) -> Summed:
        """A kernel over this rank's rows of the batch."""
        amplitudes = self.amplitudes
        assert amplitudes is not None
        model = row.pack(params, min(self.settings.max_active, self.most_causes), self.pools_zeros)
        width = model.weights.shape[1]
        scales = self._scales(params, len(batch), width)
        has_pairs = len(self.running["pairs"]) == n_fields
        shape = n_fields, width, has_pairs, has_pairs and self.projects
        messages, sums = zip(*(make_sums(*shape) for _ in self.threads), strict=True)
        workers = [
            visit.Worker(*row.make_room(model), Work(*aligned_zeros((5, width), float)), own)
            for own in sums
        ]
        hows = for_threads(model, scales)
        self.clock.lap("packing")

        def work(thread: int, part: slice) -> None:
            indices = self.shard.start + np.arange(*part.indices(self.shard.n_rows))
            remembered = self.states[part].copy(), amplitudes[part].copy()
            stored = visit.Stored(*remembered, indices, np.zeros(len(indices)))
            chunk = self._read(thread, part, self.pools_zeros)
            kernel(model, scales, workers[thread], chunk, stored, hows[thread])
            self.states[part], amplitudes[part], _, results[part] = stored

        self.sweep(batch, work)
        for message in messages[1:]:
            np.add(messages[0], message, out=messages[0])
        return Summed(messages[0], sums[0], scales)

    def _collected(
        self, found: Summed, params: Params, fields: np.ndarray, columns: ColumnShares
    ) -> tuple[np.ndarray, np.ndarray]:
        """The residuals and the counts of these fields, on all ranks, in this rank's columns."""
        n_features, factors = params.n_features, found.scales.of_residuals
        are_even = self.running["counts"].shape[1] == 1 and len(fields) == params.n_units + 1
        residuals, counts, after = columns.collected(found, are_even)
        self.clock.lap("allreduce")
        residuals /= factors[:n_features][columns.mine]
        if self.pools_zeros:
            counts = after / -factors[n_features]
            residuals -= counts * fields
        return residuals, counts

    def _visitor(self, params: Params, how: Visit) -> tuple[Callable[..., None], Callable]:
        """The kernel, and what gives its last argument for each thread."""
        return visit.visit_rows, lambda model, scales: [how] * len(self.threads)

    def _learns_resting(self, params: Params) -> bool:
        return params.noise.resting_parameter not in (None, *self.settings.freeze)

    def _learns_fields(self) -> bool:
        return "W" not in self.settings.freeze

    def learn(self, params: Params, batch: range, how: Visit, plan: Plan) -> tuple[Params, Tally]:
        """Visit the batch, and update the fields and the mean of no cause."""
        kernel, for_threads = self._visitor(params, how)
        found = self._run(kernel, params, batch, for_threads, params.n_units + 1, self._joints)
        self._joints[self.mine(batch).start :: batch.step] += params.log_prior.none
        fields, sums = self._columns.joined(self._new_fields(params, found, plan)), found.sums
        if params.noise.is_positive():
            self._columns.join(self.running["counts"][-1:])
        noise = params.noise.with_resting(fields[-1])
        of_noise = noise.statistics(*sums.columns[:, : params.n_features])
        tally = Tally(sums.usage[:-1], sums.worth[:-1], of_noise, sums.logs)
        return replace(params, weights=fields[:-1], noise=noise), tally

    def _new_fields(self, params: Params, found: Summed, plan: Plan) -> np.ndarray:
        """This rank's columns of the fields, and of the mean of no cause."""
        n_units, mine = params.n_units, self._columns.mine
        fields = np.vstack([params.weights[:, mine], params.resting[mine]], dtype=float)
        residuals, counts = self._collected(found, params, fields, self._columns)
        behind, pairs = self._columns.own(self.running["counts"]), self.running["pairs"]
        for running, new in ((behind, counts), (pairs, found.sums.pairs)):
            running *= (running > 1e-9) * plan.decay
            running += new
        first = len(self.shard.pinned.known) if self._learns_fields() else n_units
        units, free = slice(first, n_units), slice(first, n_units + self._learns_resting(params))
        if free.stop > first:
            sums = FieldSums(residuals[free], behind[free], pairs[free, free])
            fields[free] += params.rule.step(sums, plan.prior_count)
        clipped = self._clipped(params, fields[units], behind[units])
        fields[units] = self._shrunk(params, clipped, behind[units], plan)
        if free.stop > n_units and params.noise.is_positive():  # a baseline has no bound
            least = 0.5 / self.shard.n_total * params.noise.discrete  # half a count in all the rows
            fields[-1] = np.maximum(self._clipped(params, fields[-1], behind[-1]), least)
        self.clock.lap("shared m-step")
        return fields.astype(np.float32)

    def _shrunk(
        self, params: Params, weights: np.ndarray, counts: np.ndarray, plan: Plan
    ) -> np.ndarray:
        """This rank's columns of the last units, after their prior."""
        return weights

    def finish_pass(self, params: Params) -> None:
        """Give every rank all that the others have learnt."""
        self.shares.join(params.weights)
        if self.amplitudes is not None:
            self._columns.join(self.running["counts"])

    def _clipped(self, params: Params, weights: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
        """Half a count below any upper limit, at which other values would be impossible."""
        low = self.floor(self.survey) if params.is_non_negative else -np.inf
        if (high := params.noise.limits[1]) == np.inf:
            return np.maximum(weights, low)
        return np.clip(weights, low, high - 0.5 * params.noise.discrete / (counts + 1))

    def least_noise(self, params: Params) -> float | np.ndarray:
        if not self.settings.column_noise:
            return 1e-7 * self.survey.largest  # the rounding of float32
        return self._least_levels(params)

    def _least_levels(self, params: Params) -> np.ndarray:
        # A column that is mostly constant has no noise to tell its level by. Its rare other values
        # would seem enormous, so it takes the level that the columns have for their sizes.
        levels, sizes = params.noise.levels(params.n_features), self.survey.deviations
        ratios = levels[sizes > 0] / sizes[sizes > 0]
        usual = math.sqrt(np.square(ratios).mean()) if len(ratios) else 0
        least = np.where(self.survey.is_mostly_constant, usual / 2, 1e-5) * sizes
        if len(ratios) == len(sizes):
            return least
        return np.where(sizes > 0, least, np.median(levels[sizes > 0] if len(ratios) else levels))

    def end_pass(self) -> float:
        """The sum over all rows of log p(state, row), as each was when it was visited."""
        return self.total(range(self.shard.n_total))

    def total(self, batch: range) -> float:
        """That of a batch."""
        joints = self._joints[self.mine(batch).start :: batch.step]
        if self.comm.any(not np.isfinite(joints).all()):
            name = self.settings.noise_model
            raise InputError(f"--noise-model {name} gives a row a loss that is not finite")
        return exact_sum(joints, self.comm)

    def memory(self, shared: dict[str, np.ndarray]) -> Memory:
        return Memory(self.running | shared, self.states, self.amplitudes, self.shard.start)

    def forget(self, units: np.ndarray) -> None:
        """The rows that have one of these units search anew."""
        self.states[np.isin(self.states, units).any(axis=1)] = VACANT

    def renumber(self, numbers: np.ndarray) -> None:
        """Give each unit this number in all states; VACANT removes it."""
        table = np.full(VACANT + 1, VACANT, np.uint16)
        table[: len(numbers)] = numbers
        is_merging = np.bincount(numbers[numbers != VACANT]).max(initial=0) > 1
        for part in spans(*self.states.shape):
            states = table[self.states[part]]
            if is_merging:  # a unit may now stand twice
                order = np.argsort(states, axis=1, kind="stable")
                ordered = np.take_along_axis(states, order, axis=1)
                ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = VACANT
                np.put_along_axis(states, order, ordered, axis=1)
            if self.amplitudes is not None:
                order = np.argsort(states, axis=1, kind="stable")
                self.amplitudes[part] = np.take_along_axis(self.amplitudes[part], order, axis=1)
            self.states[part] = np.sort(states, axis=1)

    # Moving units

    def first_directions(self, params: Params, rng: np.random.Generator) -> np.ndarray:
        """Begin a round of probes, with a random divide for each unit."""
        across = rng.uniform(-1, 1, params.n_features) / params.widths
        return np.broadcast_to(across, params.weights.shape).copy()

    def probe(
        self, params: Params, batch: range, directions: np.ndarray, births: np.ndarray
    ) -> Probed:
        """Try out halves of the units, and further ones, on the batch's rows as they are."""
        n_units = params.n_units
        middle = min((n_units + params.is_unused.sum()) // 2, n_units - 1)
        typical = np.argsort(params.probabilities, kind="stable")[middle]
        prior = params.prior.of_units(np.append(np.arange(n_units), np.full(len(births), typical)))
        if params.is_unused.all():
            prior = prior.with_probabilities(
                np.append(params.probabilities, [RARE] * len(births)), True
            )
        wider = replace(params, weights=np.vstack([params.weights, births]), prior=prior)
        across = np.column_stack([directions, (directions * params.weights).sum(axis=1)])
        fields, results = (
            np.vstack([params.weights.repeat(2, axis=0), births]),
            np.zeros(len(self.states)),
        )
        hows = [visit.Probe(across, params.is_non_negative)] * len(self.threads)
        found = self._run(visit.probe_rows, wider, batch, lambda *_: hows, len(fields), results)
        every, mine = ColumnShares(self.comm, params.n_features, 0), self.mine(batch)
        totals = np.stack(
            np.broadcast_arrays(*self._collected(found, params, fields, every)), axis=1
        )
        return Probed(totals, found.sums.worth[2 * n_units :], results[mine.start :: mine.step])

    def estimate(
        self, params: Params, sums: np.ndarray, old: np.ndarray, prior_count: float, born: bool
    ) -> np.ndarray:
        """New weights from a probe's sums (..., 2, D), for a half of a unit or for a birth."""
        counts = sums[..., 1, :]
        return self._clipped(params, old + sums[..., 0, :] / (counts + prior_count), counts)

    def gain_by_chance(self, params: Params, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Of each field that was fitted to its own rows: half a nat for each weight they inform."""
        informed = np.minimum(counts * weights, 1) if params.noise.discrete else counts > 0
        return 0.5 * informed.sum(axis=1)

    def compare(self, params: Params, halves: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Write how each unit's halves (H, 2, 2, D) differ. Returns the gains of splitting them."""
        low, high = np.moveaxis(halves[:, :, 0] / np.maximum(halves[:, :, 1], 1), 1, 0)
        few, many = np.moveaxis(halves[:, :, 1], 1, 0)
        both = self.estimate(params, halves.sum(axis=1), params.weights, 1, False)
        means = both + params.resting if params.rule.additive else np.maximum(both, params.resting)
        behind = few * many / np.maximum(few + many, 1)
        directions[:] = (high - low) * behind * params.noise.curvatures(means)
        gains = 0.5 * (directions * (high - low)).sum(axis=1)
        gains -= self.gain_by_chance(params, both, (few + many) * (behind > 0))
        return gains - math.log(2) * (few + many).max(axis=1)  # which half it is must be told, too

    def seeds(self, params: Params, rows: np.ndarray, causes: np.ndarray) -> np.ndarray:
        """What rows with these amplitudes (n, H) have beyond their means and the noise."""
        rows, means, sizes = rows - params.offsets, params.mean(causes) - params.offsets, np.ones(1)
        if params.sizes.variance and not params.prior.is_graded:
            totals = (
                np.where(rows == rows, it, 0).sum(axis=1, keepdims=True) for it in (rows, means)
            )
            sizes = (next(totals) + 1) / (next(totals) + 1)
        means = means * sizes
        losses, least = (params.noise.evaluate(rows, it).losses for it in (means, rows))
        lacking = np.where(losses - least > 1.5**2 / 2, params.rule.lacking(rows, means), 0)
        # Under a multiplicative update, a weight of 0 would stay so.
        lacking += 0.02 * means * params.noise.is_positive()
        return self._clipped(params, lacking / sizes, 1)

    def profiles(self, params: Params, weights: np.ndarray) -> np.ndarray:
        """Rows of integers, by which to tell whether two units are alike."""
        used = params.weights[~params.is_unused]
        usual = np.median(used, axis=0) if len(used) > 2 else 0
        even = np.sqrt(weights) - np.sqrt(usual) if params.noise.is_positive() else weights - usual
        even = even / params.widths
        return np.rint(even * (2047 / (np.abs(even).max() or 1)))

    def restart(self, unit: int, counts: np.ndarray) -> None:
        """The unit has been made anew, from so many rows (D,)."""
        running = self.running["counts"]
        running[unit] = counts if running.shape[1] > 1 else counts.max()
        if len(pairs := self.running["pairs"]):
            pairs[unit] = pairs[:, unit] = 0
            pairs[unit, unit] = counts.max()

    def merge(self, kept: int, freed: int) -> None:
        self.restart(kept, self.running["counts"][[kept, freed]].min(axis=0))


def read_chunk(rows: Rows, part: slice, buffer: np.ndarray, pools_zeros: bool) -> row.Chunk:
    n = len(range(len(rows))[part])
    if pools_zeros and rows.n_stored is not None and is_sparse(sparse := rows.block(part)):
        values, columns, starts = sparse.data, sparse.indices, sparse.indptr
    else:
        values, columns = rows.read(part, buffer[:n]).ravel(), np.zeros(0)
        starts = np.arange(n + 1) * rows.shape[1]
    return row.Chunk(readable(values), columns.astype(np.int32, copy=False), starts.astype(int))


def readable(values: np.ndarray) -> np.ndarray:
    """A float32 array of the one type that kernels are compiled for."""
    view = np.require(values, np.float32, ["C", "A"]).view()
    view.flags.writeable = False
    return view
