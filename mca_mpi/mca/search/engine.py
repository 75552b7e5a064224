"""The search E-step over a shard. Threads take chunks of points, each into sums of its own."""

import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from mca_mpi.mca.families.family import Family
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.forms import maximum, poisson, summed
from mca_mpi.mca.search.kernels import grid, sums
from mca_mpi.mca.search.kernels.explore import N_STATES, Found, explorer, make_found
from mca_mpi.mca.search.kernels.posterior import weigher
from mca_mpi.mca.search.kernels.probe import Probe, prober
from mca_mpi.mca.search.kernels.tile import NONE
from mca_mpi.mca.search.kernels.visit import VACANT, Tally, Visit, visitor
from mca_mpi.mca.search.schedule import most_moves
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.stopwatch import Stopwatch
from mca_mpi.parallel.threads import share_out, spans

_CHUNK = 256
SHORTLIST = 8
_SHORTLIST_OF_NEW_POINTS = 20
_COARSER = 16
"""The grid for a new row that reaches beyond the model's own."""


class Engine:
    def __init__(self, shard: Shard, settings: Settings, threads: int) -> None:
        self.shard, self.settings, self.family = shard, settings, Family(settings)
        kind = poisson if settings.counts else summed if settings.combine == "sum" else maximum
        self.clock = Stopwatch()
        self.form: maximum.Form = kind.Form(self.family, shard)
        self._threads = range(max(1, min(threads, shard.n_rows // 64)))
        shape = min(_CHUNK, shard.n_rows), shard.n_features
        self._buffers = [np.empty(shape, np.float32) for _ in self._threads]

    @cached_property
    def states(self) -> np.ndarray:
        """uint16 (n, cap): each point's active units, ascending, and then VACANT."""
        return np.full((self.shard.n_rows, self.settings.max_active), VACANT, np.uint16)

    @cached_property
    def _tiles(self) -> list[Any]:
        return [self.form.make_tile(SHORTLIST) for _ in self._threads]

    @cached_property
    def _packed(self) -> list[sums.Packed]:
        """With the rows that `probe` needs. Memory that is never touched costs nothing."""
        n_rows = 2 * self.settings.n_units + most_moves(self.settings)
        return [sums.make_packed(n_rows, self.form.sums_width) for _ in self._threads]

    def _rows(self, thread: int, which: range) -> Any:
        index, room = slice(which.start, which.stop, which.step), self._buffers[thread]
        return grid.spaced_rows(self.shard.rows.read(index, room[: len(which)]))

    def evaluate(self, params: Params, wanted: Wanted = EVIDENCE) -> Posterior:
        shard, settings, form = self.shard, self.settings, self.form
        if params.weights.shape != (shape := (settings.n_units, shard.n_features)):
            raise ValueError(f"W is {params.weights.shape}, where units by values are {shape}")
        ceiling, exact = form.reach(params), form.exact(params)
        units, coarse = (
            form.pack(params, ceiling),
            cache(lambda: form.pack(params, _COARSER * ceiling)),
        )
        wanted = wanted._replace(n_states=min(wanted.n_states, N_STATES), candidates=False)
        out = Posterior.empty(shard.n_rows, shard.n_features, settings, wanted)
        out.states[:], out.log_probabilities[:] = NONE, -np.inf
        fields = out.evidence, out.errors, out.marginals, out.means, out.states
        tiles = [form.make_tile(_SHORTLIST_OF_NEW_POINTS) for _ in self._threads]

        def explore(thread: int, rows: np.ndarray, units: grid.Units) -> Found:
            found = make_found(len(rows), settings.max_active)
            explorer(form.name)(units, tiles[thread], grid.spaced_rows(rows), found)
            return found

        def work(thread: int, part: slice) -> None:
            rows = shard.rows.read(part, self._buffers[thread][: part.stop - part.start])
            found = explore(thread, rows, units)
            if (beyond := (np.abs(rows) > ceiling).any(axis=1)).any():
                for whole, some in zip(found, explore(thread, rows[beyond], coarse()), strict=True):
                    whole[beyond] = some
                found.counts[beyond, 1] = found.counts[beyond, 0]  # they may still be clipped
            results = tuple(it[part] for it in (*fields, out.log_probabilities))
            weigher(form.name)(exact, grid.spaced_rows(rows), found, results)

        share_out(self._threads, shard.n_rows, _CHUNK // 4, work)
        out.evidence[:] += grid.log_prior(params)[1] - form.log_normalisers(params)
        return out

    def mine(self, batch: range) -> range:
        """This rank's rows among these global indices."""
        first = (batch.start - self.shard.start) % batch.step
        return range(first, self.shard.n_rows, batch.step)

    def accumulate(
        self, units: grid.Units, batch: range, visit: Visit, totals: np.ndarray
    ) -> np.ndarray:
        """Visit this rank's points of the batch, and add their sums to `totals`.

        Returns the array behind their `Tally`.
        """
        n_units = self.settings.n_units
        tallies = np.zeros((len(self._threads), 2 * n_units + 8), np.int64)

        def work(thread: int, rows: Any, which: np.ndarray) -> None:
            states, tally = self.states[which], Tally.of(tallies[thread], n_units)
            points = rows, states, self.shard.start + which
            visitor(self.form.name)(
                units, self._tiles[thread], *points, visit, self._packed[thread], tally
            )
            self.states[which] = states

        self._sweep(batch, work, totals)
        mine = self.mine(batch)
        tallies[0, 2 * n_units + 1] = self.shard.n_observed[mine.start :: mine.step].sum()
        return tallies.sum(axis=0)

    def probe(self, units: grid.Units, batch: range, probe: Probe, totals: np.ndarray) -> Any:
        """Add the batch's points, in their present states, to `totals` (2H + R, 2, D).

        Returns what each of them lacks, and the recruits' gains.
        """
        lacks = np.zeros(len(self.mine(batch)), np.int64)
        gains = np.zeros((len(self._threads), len(probe.recruits.weights)), np.int64)

        def work(thread: int, rows: Any, which: np.ndarray) -> None:
            tile, packed = self._tiles[thread], self._packed[thread]
            out = lacks[which[0] // batch.step :], gains[thread]
            prober(self.form.name)(units, tile, rows, self.states[which], probe, packed, out)

        self._sweep(batch, work, totals)
        return lacks, gains.sum(axis=0)

    def forget(self, units: list[int]) -> None:
        """Take these units out of every state."""
        kept = np.arange(VACANT + 1).astype(np.uint16)
        kept[units] = VACANT
        for part in spans(*self.states.shape) if units else ():
            self.states[part] = np.sort(kept[self.states[part]], axis=1)

    def _sweep(self, batch: range, work: Callable[..., None], totals: np.ndarray) -> None:
        mine, lock, packed = self.mine(batch), threading.Lock(), self._packed
        _ = self.states, self._tiles  # made before the threads ask for them

        def chunk(thread: int, part: slice) -> None:
            which = mine[part]
            work(thread, self._rows(thread, which), np.arange(which.start, which.stop, which.step))
            with lock:
                sums.drain(packed[thread], sums.ROOM - _CHUNK, totals)

        def finish(_: int, rows: slice) -> None:
            for words, loads, point in packed:
                sums.drain(sums.Packed(words[rows], loads[rows], point), 0, totals[rows])

        share_out(self._threads, len(mine), _CHUNK, chunk)
        self.clock.lap("search")
        share_out(self._threads, len(totals), max(1, (1 << 17) // self.form.width), finish)
        self.clock.lap("packing")
