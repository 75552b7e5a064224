"""The E-step on the CPU: threads take tiles of points, each into sums of its own."""

from functools import cached_property

import numpy as np

from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.engine import Engine, Posterior
from mca_mpi.mca.kernels import statistics as kernels
from mca_mpi.mca.kernels.blocking import SLAB
from mca_mpi.mca.packed import Packed
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.statistics import Statistics
from mca_mpi.mca.tile import Tile, make_tiles
from mca_mpi.parallel.threads import share_out


class _Sums:
    """One thread's accumulators, each holding `offset` plus its sum."""

    def __init__(self, tile: Tile, offset: float) -> None:
        self.tile, self.offset = tile, offset
        model, settings = tile.model, tile.model.settings
        self.by_pixel = aligned_zeros((2, settings.n_units, model.width), np.float64)
        self.by_unit = aligned_zeros((3, model.first_multi), np.float64)
        self.by_pixel[:] = self.by_unit[:] = offset
        self._shares = aligned_zeros((settings.n_candidates, model.width))
        self._powers = aligned_zeros((settings.max_active, SLAB))
        self._slab = aligned_zeros((tile.size, SLAB), np.float64)
        self._lists = (
            np.zeros((settings.n_units, tile.size), np.uint32),
            np.zeros((settings.n_units, tile.size)),
            np.zeros(settings.n_units, np.int64),
        )

    def add(self, signs: np.ndarray, count_usage: bool) -> None:
        """Add the tile's points. This spoils its q."""
        tile, offset = self.tile, self.offset
        numerators, denominators = self.by_pixel
        activity, usage, alone = self.by_unit
        marginals = tile.marginals()
        kernels.add_rows(marginals, signs, offset, activity)
        if count_usage:
            kernels.add_rows(marginals, np.ones(tile.n), offset, usage)
        tile.clock.lap("posterior")
        limit, single_limit = tile.model.settings.pruning_limits
        kernels.add_multi_unit(
            *(tile.model.weights, tile.y, tile.observed, signs, *tile.states, tile.q),
            *(limit, single_limit, offset, numerators, denominators),
            *(self._shares, self._powers, tile.listed),
        )
        kernels.list_by_unit(tile.q, signs, single_limit, *self._lists, tile.listed)
        kernels.add_single_unit(tile.y[: tile.n], *self._lists, offset, numerators, self._slab)
        if tile.missing:
            observed = tile.observed[: tile.n]
            kernels.add_single_unit(observed, *self._lists, offset, denominators, self._slab)
        else:
            kernels.add_masses(*self._lists[1:], offset, alone)
        tile.clock.lap("statistics")


class CpuEngine(Engine):
    def __init__(self, shard: Shard, settings: Settings, threads: int) -> None:
        super().__init__(shard, settings)
        self._model = Packed(settings, shard.rows.shape[1], self.scale)
        self._tiles = make_tiles(self._model, len(shard.rows), threads, shard.missing)

    @cached_property
    def _sums(self) -> list[_Sums]:
        return [_Sums(tile, self.offset) for tile in self._tiles]

    def _set_params(self, params: Params) -> None:
        self.clock.restart()
        self._model.update(params)
        self.clock.lap("packing")

    def _sweep(self, index: np.ndarray | None, signs: np.ndarray | None) -> Posterior:
        rows = self.shard.rows
        n = len(rows) if index is None else len(index)
        posterior = Posterior(np.empty(n), np.empty(n))
        sums = [] if signs is None else self._sums

        def work(thread: int, part: slice) -> None:
            tile = self._tiles[thread]
            tile.evaluate(rows[part] if index is None else rows[index[part]])
            posterior.evidence[part] = tile.evidence()
            posterior.errors[part] = tile.mean_errors()
            if signs is not None:
                sums[thread].add(signs[part], count_usage=index is None)

        share_out(range(len(self._tiles)), n, self._tiles[0].size, work)
        for tile in self._tiles:
            self.clock.absorb(tile.clock, 1 / len(self._tiles))
        return posterior

    def _drain(self, statistics: Statistics) -> None:
        n_units = self.settings.n_units
        targets = statistics.numerators, statistics.denominators

        def work(_: object, units: slice) -> None:
            for sums in self._sums:
                for source, target in zip(sums.by_pixel, targets, strict=True):
                    kernels.drain(source, self.offset, units.start, units.stop, target)

        share_out(self._sums, n_units, max(1, (1 << 16) // self._model.width), work)
        gained = np.sum([sums.by_unit - self.offset for sums in self._sums], axis=0)
        activity, usage, alone = gained[:, :n_units]
        statistics.activity += activity
        statistics.usage += usage
        statistics.denominators += alone[:, None]
        for sums in self._sums:
            sums.by_unit[:] = self.offset
