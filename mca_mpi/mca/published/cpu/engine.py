"""The E-step on the CPU: threads take tiles of points, each into sums of its own."""

from functools import cached_property

import numpy as np

from mca_mpi.compiled.vector import SLAB, aligned_zeros
from mca_mpi.data.preprocess.signs import Split
from mca_mpi.data.rows import as_rows
from mca_mpi.mca.method import Posterior
from mca_mpi.mca.params import Params
from mca_mpi.mca.published.cpu import gram
from mca_mpi.mca.published.cpu import statistics as kernels
from mca_mpi.mca.published.cpu.arrays import ByUnit, Limits, Sums
from mca_mpi.mca.published.cpu.packed import Packed
from mca_mpi.mca.published.cpu.rules import SUM
from mca_mpi.mca.published.cpu.tile import Tile, make_tiles
from mca_mpi.mca.published.engine import Engine
from mca_mpi.mca.published.statistics import Statistics, sum_shapes
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel.threads import share_out

_DENSE = 0.4
"""The share of the units, likely alone at a point, from which on lists cost more than they save."""


class _Adder:
    """Adds up the points of one thread's tile."""

    def __init__(self, tile: Tile, offset: float) -> None:
        self.tile, model, settings = tile, tile.model, tile.model.settings
        shapes = sum_shapes(settings, model.width)
        self.by_pixel = [aligned_zeros(shape, np.float64) for shape in shapes]
        self.by_unit = aligned_zeros((3, model.first_multi), np.float64)
        self.by_pixel[0][:] = self.by_pixel[1][:] = self.by_unit[:] = offset
        self._sums = Sums(
            *(offset, self.by_pixel[0], self.by_pixel[1]),
            aligned_zeros((settings.n_candidates, model.width)),
            aligned_zeros((settings.max_active, SLAB)),
            aligned_zeros((tile.size, SLAB), np.float64),
        )
        shape, counts = (model.first_multi, tile.size), np.zeros(settings.n_units, int)
        self._lists = ByUnit(np.zeros(shape, np.uint32), np.zeros(shape), counts)

    def add(self, signs: np.ndarray, count_usage: bool) -> None:
        """This spoils the tile's q."""
        tile, sums, lists, offset = self.tile, self._sums, self._lists, self._sums.offset
        points, limits = tile.points, Limits(*tile.model.settings.pruning_limits)
        activity, usage, alone = self.by_unit
        marginals = tile.marginals()
        kernels.add_rows(marginals, signs, offset, activity)
        if count_usage:
            kernels.add_rows(marginals, np.ones(len(signs)), offset, usage)
        tile.clock.lap("posterior")
        steps = [kernels.add_multi_unit]
        if tile.rule == SUM:
            steps = [gram.add_unobserved] * tile.missing + [gram.add_pairs]
        for step in steps:
            step(tile.model.units, points, signs, limits, sums)
        # Both ways give the same bits, so a few points may choose between them.
        alone_at = points.q[:: 1 + len(signs) // 16, : len(lists.counts)] >= limits.single
        n = len(signs) * (np.count_nonzero(alone_at) > _DENSE * alone_at.size and not tile.missing)
        terms = signs[:n], limits.single, tile.model.n_features
        kernels.add_every_unit(points, *terms, lists.masses, sums, alone)
        kernels.list_by_unit(points, signs[n:], limits.single, lists)
        kernels.add_single_unit(points.y, lists, offset, sums.numerators, sums.slab)
        if tile.missing and tile.rule != SUM:
            kernels.add_single_unit(points.observed, lists, offset, sums.denominators, sums.slab)
        else:
            kernels.add_masses(lists.masses, lists.counts, offset, alone)
        tile.clock.lap("statistics")


class CpuEngine(Engine):
    def __init__(
        self, shard: Shard, settings: Settings, threads: int, candidates: np.ndarray | None = None
    ) -> None:
        """`candidates` (n, H′) replace those of the selection."""
        super().__init__(shard, settings)
        self._model = Packed(settings, shard.n_features, shard.scale, shard.missing)
        self._tiles = make_tiles(self._model, shard.n_rows, threads, shard.missing)
        self._candidates = candidates

    @cached_property
    def _adders(self) -> list[_Adder]:
        return [_Adder(tile, self.offset) for tile in self._tiles]

    def _set_params(self, params: Params) -> None:
        self.clock.restart()
        self._model.update(params)
        self.clock.lap("packing")

    def _sweep(self, index: np.ndarray | None, signs: np.ndarray | None, found: Posterior) -> None:
        adders = [] if signs is None else self._adders
        source, can_split = self.shard.rows, not self.shard.missing
        signed = as_rows(source.source) if isinstance(source, Split) and can_split else None

        def work(thread: int, part: slice) -> None:
            tile, which = self._tiles[thread], part if index is None else index[part]
            room = tile.buffer[: part.stop - part.start]
            rows = signed[which] if signed else self.shard.rows.read(which, room)
            candidates = None if self._candidates is None else self._candidates[which]
            tile.evaluate(rows, candidates, split=signed is not None)
            tile.describe(found, part)
            if signs is not None:
                adders[thread].add(signs[part], count_usage=index is None)

        share_out(range(len(self._tiles)), len(found.evidence), self._tiles[0].size, work)
        for tile in self._tiles:
            self.clock.absorb(tile.clock, 1 / len(self._tiles))

    def _drain(self, statistics: Statistics) -> None:
        n_units, adders = self.settings.n_units, self._adders
        gained = np.sum([adder.by_unit - self.offset for adder in adders], axis=0)
        statistics.activity[:], statistics.usage[:], alone = gained[:, :n_units]
        bases = np.zeros(n_units), alone * (self._model.rule != SUM)

        def work(_: object, units: slice) -> None:
            for adder in adders:
                for source, base, out in zip(adder.by_pixel, bases, statistics.sums, strict=True):
                    adds = adder is not adders[0]
                    kernels.drain(source[units], self.offset, base[units], adds, out[units])

        share_out(adders, n_units, max(1, (1 << 16) // self._model.width), work)
        if self._model.rule == SUM:
            np.fill_diagonal(statistics.sums[1], alone)
        for adder in adders:
            adder.by_unit[:] = self.offset
