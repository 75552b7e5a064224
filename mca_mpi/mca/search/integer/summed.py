"""A sum under Gaussian noise.

Its screen is exact: with b = W·y and G = W·Wᵀ, unit h would save 2·(b_h − Σ_k G_kh) − G_hh, over
the active k. A row with missing values has no such G, so each screen multiplies its residual.
"""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled import lines
from mca_mpi.compiled.cholesky import solve
from mca_mpi.compiled.jit import inlined, kernel, unwrapped
from mca_mpi.compiled.lines import INTS, SHORTS, Line, dot, fill, load, store, total, where_equal
from mca_mpi.compiled.vector import LANES, aligned_zeros
from mca_mpi.mca.params import VACANT, Params
from mca_mpi.mca.search.integer import moves, probe, screen, sums
from mca_mpi.mca.search.integer.engine import MaximumEngine
from mca_mpi.mca.search.integer.grid import BLOCK, LIMIT, UNOBSERVED, Units, width_of
from mca_mpi.mca.search.integer.tile import SPAN, TILE, Tile, make_tile
from mca_mpi.mca.shard import largest_magnitude
from mca_mpi.parallel.shares import Shares

Pair = tuple[Line, Line]
_PAIRS = 128
"""So many pairs of products cannot overflow an int32."""
_AT_ONCE = 8 if LANES == 16 else 2
"""The points whose sums stay in registers."""


class Products(NamedTuple):
    """Hp is H, padded to a multiple of 32. Every product has lost its last `shift` bits."""

    panels: np.ndarray
    """int16 (Hp / 16, width / 2, 32): a pair of values of 16 units is one line."""
    gram: np.ndarray
    """int32 (Hp, Hp), or no rows."""
    halves: np.ndarray
    """int32 (Hp,): G_hh / 2."""
    shift: int


@unwrapped
def _cross(rows: np.ndarray, out: np.ndarray) -> None:
    """Lay 16 rows across the lines, as a panel."""
    width = rows.shape[1]
    for d in range(0, width, SHORTS):
        for n in range(TILE):
            store(out, d * TILE + n * SHORTS, load(rows, n * width + d))
        lines.transpose(out, d * TILE)


@inlined
def _term(sums: Pair, weights: Pair, pair: int) -> Pair:
    values = lines.as_shorts(fill(pair))
    return lines.add_dot(sums[0], weights[0], values), lines.add_dot(sums[1], weights[1], values)


@unwrapped
def _multiply(form: Products, panel: np.ndarray, first: int, stop: int, out: np.ndarray) -> None:
    """`out[:, first:stop]` = the 16 rows of a panel times these units."""
    n_pairs, step, pairs = form.panels.shape[1], out.shape[1], lines.flat_pairs(panel)
    for h in range(first, stop, 2 * INTS):
        low, high = form.panels[h // INTS], form.panels[h // INTS + 1]
        for start in range(0, n_pairs, _PAIRS):
            for n in range(0, TILE, _AT_ONCE):
                a = b = c = d = e = f = g = i = fill(0), fill(0)
                for p in range(start, min(start + _PAIRS, n_pairs)):
                    w, at = (load(low, p * SHORTS), load(high, p * SHORTS)), p * TILE + n
                    a, b = _term(a, w, pairs[at]), _term(b, w, pairs[at + 1])
                    if _AT_ONCE == 8:
                        c, d = _term(c, w, pairs[at + 2]), _term(d, w, pairs[at + 3])
                        e, f = _term(e, w, pairs[at + 4]), _term(f, w, pairs[at + 5])
                        g, i = _term(g, w, pairs[at + 6]), _term(i, w, pairs[at + 7])
                products = a, b, c, d, e, f, g, i
                for k in range(2 * _AT_ONCE):
                    at = (n + k // 2) * step + h + k % 2 * INTS
                    old = load(out, at) if start else fill(0)
                    store(out, at, old + (products[k // 2][k % 2] >> form.shift))


@kernel
def _fill_products(weights: np.ndarray, form: Products, first: int, stop: int) -> None:
    """`weights` (Hp, width) are padded with zeros. Of G, only these tiles of rows are filled."""
    for h in range(len(weights)):
        norm = 0
        for d in range(0, weights.shape[1], SHORTS):
            norm += total(dot(load(weights[h], d), load(weights[h], d)))
        form.halves[h] = norm >> (form.shift + 1)
    for h in range(0, len(weights), TILE):
        _cross(weights[h : h + TILE], form.panels[h // TILE])
    for h in range(first * TILE, stop * TILE, TILE):
        _multiply(form, form.panels[h // TILE], 0, len(weights), form.gram[h : h + TILE])


@screen.prepare.of(Products)
def _prepare(units: Units, tile: Tile) -> None:
    if len(units.form.gram):
        _cross(tile.y, tile.panel)
        _multiply(units.form, tile.panel, 0, len(units.weights), tile.products)


@unwrapped
def _multiply_residuals(form: Products, tile: Tile, first: int, stop: int) -> None:
    """A unit is taken to lose as much of its norm as the row has lost of its values."""
    width = tile.y.shape[1]
    for d in range(0, width, SHORTS):
        for n in range(TILE):
            residual = load(tile.y, n * width + d) - load(tile.means, n * width + d)
            store(tile.panel, d * TILE + n * SHORTS, _clipped(residual))
        lines.transpose(tile.panel, d * TILE)
    _multiply(form, tile.panel, first, stop, tile.products)
    for n in range(TILE):
        y, products, missing = tile.y[n], tile.products[n, first:stop], 0
        for d in range(tile.n_features):
            missing += y[d] == UNOBSERVED
        halves, share = form.halves[first:stop], (missing << 16) // tile.n_features
        for i in range(len(products)):
            products[i] += halves[i] * share >> 16


@screen.score.of(Products)
def _score(units: Units, tile: Tile, block: int) -> None:
    form, first, scores = units.form, block * BLOCK, tile.scores
    stop = min(first + BLOCK, len(units.weights))
    if not len(form.gram):
        _multiply_residuals(form, tile, first, stop)
    for n in range(TILE):
        products, shift = tile.products[n], (n - first) * TILE
        for h in range(first, stop, INTS):
            store(scores, h * TILE + shift, load(products, h) - load(form.halves, h))
        for i in range(tile.sizes[n] if len(form.gram) else 0):
            row = form.gram[tile.states[n, i]]
            for h in range(first, stop, INTS):
                store(scores, h * TILE + shift, load(scores, h * TILE + shift) - load(row, h))
    for h in range(0, stop - first, INTS):
        lines.transpose(scores, h * TILE)


@inlined
def _clipped(residual: Line) -> Line:
    return lines.maximum(lines.minimum(residual, 2 * LIMIT), -2 * LIMIT)


@inlined
def _observed(y: Line, weights: Line) -> Line:
    return where_equal(y, UNOBSERVED, 0, weights)


@moves.join.of(Products)
def _join(units: Units, tile: Tile, n: int, unit: int) -> None:
    y, mean, row = tile.y[n], tile.means[n], units.weights[unit]
    for d in range(0, len(y), SHORTS):
        store(mean, d, load(mean, d) + _observed(load(y, d), load(row, d)))


@moves.drop.of(Products)
def _drop(units: Units, tile: Tile, n: int, unit: int) -> None:
    y, mean, row = tile.y[n], tile.means[n], units.weights[unit]
    for d in range(0, len(y), SHORTS):
        store(mean, d, load(mean, d) - _observed(load(y, d), load(row, d)))


@inlined
def _flip(units: Units, tile: Tile, n: int, unit: int, is_active: bool) -> int:
    """The error without the unit, less that with it."""
    if len(units.form.gram):
        half = tile.products[n, unit] - units.form.halves[unit]
        for i in range(tile.sizes[n]):
            half -= units.form.gram[tile.states[n, i], unit] * (tile.states[n, i] != unit)
        return half << (units.form.shift + 1)
    y, mean, row, summed = tile.y[n], tile.means[n], units.weights[unit], 0
    for start in range(0, len(y), SPAN // 4):
        sums = fill(0)
        for d in range(start, min(start + SPAN // 4, len(y)), SHORTS):
            step, residual = _observed(load(y, d), load(row, d)), load(y, d) - load(mean, d)
            twice = residual + residual
            sums = sums + dot(step, twice + step if is_active else twice - step)
        summed += total(sums)
    return summed


moves.gain.of(Products)(lambda units, tile, n, unit: _flip(units, tile, n, unit, False))
moves.loss.of(Products)(lambda units, tile, n, unit: _flip(units, tile, n, unit, True))
moves.prepare_losses.of(Products)(lambda units, tile, n: None)


@sums.prepare.of(Products)
def _prepare_sums(
    units: Units, tile: Tile, n: int, packed: sums.Packed, slack: int, learns: bool
) -> None:
    """Always the residual, and every unit wins every value that was observed."""
    y, mean = tile.y[n], tile.means[n]
    for d in range(0, len(y), INTS):
        values = lines.load_widened(y, d)
        residual = _clipped(values - lines.load_widened(mean, d))
        store(packed.point, d, residual + (sums.BIAS + sums.ONE))
        store(packed.point, len(y) + d, where_equal(values, UNOBSERVED, UNOBSERVED, -1))


@probe.side.of(Products)
def _side(units: Units, tile: Tile, n: int, unit: int, direction: np.ndarray) -> bool:
    y, mean, summed = tile.y[n], tile.means[n], 0
    for start in range(0, len(y), SPAN):
        products = fill(0)
        for d in range(start, min(start + SPAN, len(y)), SHORTS):
            products = products + dot(load(y, d) - load(mean, d), load(direction, d))
        summed += total(products)
    return summed > 0


@probe.unexplained.of(Products)
def _unexplained(units: Units, tile: Tile, n: int) -> int:
    y, mean, noise, summed = tile.y[n], tile.means[n], probe.noise_level(units), 0
    for d in range(0, len(y), SHORTS):
        beyond = lines.maximum(lines.magnitude(load(y, d) - load(mean, d)) - noise, 0)
        summed += total(dot(beyond, beyond))
    return summed


@kernel
def _count_pairs(states: np.ndarray, counts: np.ndarray) -> None:
    """Add the lower triangle of Σ s·sᵀ."""
    for state in states:
        for i in range(len(state)):
            if state[i] == VACANT:
                break
            for j in range(i + 1):
                counts[state[i], state[j]] += 1


class SumEngine(MaximumEngine):
    MODEL = "binary", "sum", "gaussian"
    IS_BY_UNIT = False

    def make_tile(self, length: int, n_units: int) -> Tile:
        return make_tile(self.width, length, width_of(n_units), self.shard.n_features)

    def pack(self, params: Params, ceiling: float, old: Units | None = None) -> Units:
        units = self._rounded(params, ceiling, old, False)
        return self._with_products(units, self.shard.missing, self.shares if old else Shares())

    def _with_products(self, units: Units, without_gram: bool, shares: Shares) -> Units:
        n_places = width_of(len(units.weights))
        padded = aligned_zeros((n_places, self.width), np.int16)
        padded[: len(units.weights)] = units.weights
        form = Products(
            aligned_zeros((n_places // INTS, self.width // 2, SHORTS), np.int16),
            aligned_zeros((0 if without_gram else n_places, n_places), np.int32),
            aligned_zeros(n_places, np.int32),
            max(0, self.width.bit_length() - 7),
        )
        tiles = shares.over(len(form.gram) // TILE)
        _fill_products(padded, form, *tiles.mine.indices(len(form.gram) // TILE)[:2])
        if len(form.gram):
            tiles.join(form.gram.reshape(-1, TILE, n_places))
        return units._replace(form=form, sketches=units.sketches._replace(block=BLOCK))

    def reach(self, params: Params) -> float:
        spread = math.sqrt(1 + min(params.causes_a_row, self.settings.max_active))
        return (
            1.5 * largest_magnitude(params.weights / params.widths) * spread
            + 4 * params.noise.level
        )

    def _make_room(self, params: Params) -> None:
        super()._make_room(params)
        self.running["mass"] = np.zeros((params.n_units,) * 2)  # the lower triangle of Σ s·sᵀ

    def _blocks_a_round(self, rounds: int) -> int:
        return len(self.units.sketches.starts)  # all cost hardly more than some

    def _update(self, params: Params, batch: range, totals: np.ndarray, how: sums.Stepping) -> None:
        """Recursive least squares. A missing value has no residual, as if it lay at its mean.

        It joins the units but not the columns, so each rank solves for a share of those.
        """
        running, mine = self.running["mass"], self.mine(batch)
        pairs = np.zeros(running.shape, np.int32)
        _count_pairs(np.ascontiguousarray(self.states[mine.start :: mine.step]), pairs)
        running *= how.decay
        running += self.comm.allreduce(pairs)
        running[running < 1e-9] = 0  # denormals are slow
        columns = self.shares.over(params.n_features)
        own, weights = columns.mine, params.weights
        step = solve(running, how.prior_count, totals[:, 0, own], np.float32)
        step /= self.units.scales[own]
        ends = (np.float32(end) * how.widths[own] for end in (how.lowest, how.highest))
        np.add(step, weights[:, own], out=step).clip(*ends, out=weights[:, own])
        if columns.levels:
            by_column = np.empty(weights.shape[::-1], np.float32)
            by_column[own] = weights[:, own].T
            columns.join(by_column)
            weights[:] = by_column.T

    def _pack_births(self, births: Params) -> Units:
        rounded = self._rounded(births, LIMIT / float(self.units.scale), None, False)
        return self._with_products(rounded, True, Shares())

    def _summed(self, totals: np.ndarray, about: np.ndarray | int = 0) -> np.ndarray:
        return super()._summed(totals) + totals[..., 1, :] * about

    def _lacking(self, params: Params, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
        levels = params.noise.levels(params.n_features)
        return np.where(np.abs(rows - means) > 1.5 * levels, rows - means, 0)

    def restart(self, unit: int, counts: np.ndarray) -> None:
        running = self.running["mass"]
        running[unit] = running[:, unit] = 0
        running[unit, unit] = counts.max()

    def merge(self, kept: int, freed: int) -> None:
        self.restart(kept, self.running["mass"].diagonal()[[kept, freed]].min())
