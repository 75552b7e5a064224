"""A maximum under Poisson noise.

A value takes two places on the grid. A weight w holds log(w / background) and w − background,
each at least 0; a point holds y and −1; and both are scaled to fit. The larger weight is the
larger in both places, and the loss, m − y·log m, is the product of the point and the mean.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, kernel
from mca_mpi.compiled.lines import (
    INTS,
    SHORTS,
    Line,
    as_ints,
    as_shorts,
    dot,
    fill,
    flat_pairs,
    load,
    store,
    total,
    where_above,
)
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.data.rows import value_blocks
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.engine import readable
from mca_mpi.mca.search.integer import explore, grid, messages, probe, sums, tile
from mca_mpi.mca.search.integer.engine import MaximumEngine
from mca_mpi.mca.search.integer.grid import Units
from mca_mpi.mca.search.integer.tile import SPAN, Tile
from mca_mpi.mca.shard import largest_magnitude
from mca_mpi.parallel.sums import N_DIGITS, digits, from_digits

MOST_COUNTS, _MOST_WEIGHT = 8191, 4094
"""On the grid. 64 of their products fit an int32."""
_FIRST = 0xFFFF
"""The first of a pair of places."""
_LEAST_COUNT = 0.5
"""A background is at least so many counts in all the rows."""
_CHANCE = 3
"""Standard errors of a typical unit's weight less the background."""
_LOG_2 = math.log(2)


class Rates(NamedTuple):
    background: np.ndarray
    """float32 (D,)."""
    steps: np.ndarray
    """int32 (D,): what one step of w − background costs. Each column has its own, since rates
    span far more than 12 bits."""
    log_scale: np.float32
    near: np.ndarray
    """int32 (width / 2,): up to this first place, a weight may be the background by chance. The
    background learns from those values too, or it would sink to the unluckiest unit's weight."""


@inlined
def _log(x: float) -> np.float32:
    """Of a float32, to 1e-6, by steps that every processor takes alike."""
    bits = np.int32(np.float32(x).view(np.int32) - np.int32(0x3F3504F3))
    near_one = np.int32((bits & np.int32(0x7FFFFF)) + np.int32(0x3F3504F3)).view(np.float32)
    z = (near_one - np.float32(1)) / (near_one + np.float32(1))
    series = (z * z * np.float32(2 / 7) + np.float32(2 / 5)) * (z * z) + np.float32(2 / 3)
    return np.float32(np.int32(bits >> 23)) * np.float32(_LOG_2) + z * (
        series * z * z + np.float32(2)
    )


@kernel
def _round_rates(weights: np.ndarray, form: Rates, nat: float, out: np.ndarray) -> None:
    """The second place holds the rate that the first was rounded to, so that the errors cancel."""
    background, pairs, log_scale = form.background, out.view(np.int32), form.log_scale
    factors = (nat / form.steps).astype(np.float32)
    half, one, most = np.float32(0.5), np.float32(1), np.float32(_MOST_WEIGHT)
    for h in range(len(weights)):
        row, words = weights[h], pairs[h]
        for d in range(len(row)):
            rate = min(max(row[d], background[d]), background[d] + most / factors[d])
            level = _log(rate / background[d]) * log_scale
            first = np.int32(min(level + half, most))
            rate *= one + (np.float32(first) - level) / log_scale
            second = np.int32(min((rate - background[d]) * factors[d] + half, most))
            words[d] = first | (max(second, np.int32(0)) << 16) if first else 0


@grid.round_row.of(Rates)
def _round_row(units: Units, row: np.ndarray, out: np.ndarray) -> None:
    """A missing value is 0 in both places."""
    steps, pairs, most = units.form.steps, flat_pairs(out), np.float32(MOST_COUNTS)
    for d in range(len(row)):
        scaled = np.float32(row[d] * units.scale + np.float32(0.5))
        count = np.int32(scaled if scaled < most else most)
        pairs[d] = np.int32(count - (steps[d] << 16)) if row[d] == row[d] else np.int32(0)


tile.blank.of(Rates)(lambda units, y: y - y)
tile.gradient.of(Rates)(lambda units, y, mean: y)
tile.slope.of(Rates)(lambda units, gradient, step: gradient)
tile.pair_errors.of(Rates)(lambda units, y, mean: fill(0) - dot(y, mean))


@explore.rounding.of(Rates)
def _rounding(units: Units, error: int, loss: float) -> float:
    return 10 * units.nat + (abs(error) + abs(loss)) / 256


@sums.prepare.of(Rates)
def _prepare_sums(
    units: Units, tile: Tile, n: int, packed: sums.Packed, slack: int, learns: bool
) -> None:
    """Always the point. In learning, row H takes it where the background wins, and H + 1 all."""
    y, mean, point, n_units = tile.y[n], tile.means[n], packed.point, len(units.weights)
    width, plain, every = point.shape[1], packed.words[n_units], packed.words[n_units + 1]
    packed.loads[n_units] += learns
    packed.loads[n_units + 1] += learns
    for d in range(0, width, INTS):
        pairs, level = as_ints(load(y, 2 * d)), as_ints(load(mean, 2 * d)) & _FIRST
        words = where_above(0, pairs, (pairs & _FIRST) + sums.ONE, 0)
        store(point, d, words)
        store(point, width + d, level - (level >> 4) - (slack + 1))
        if learns:
            store(plain, d, load(plain, d) + where_above(level, load(units.form.near, d), 0, words))
            store(every, d, load(every, d) + words)


@sums.sizes.of(Rates)
def _sizes(units: Units, weights: np.ndarray, d: int) -> Line:
    return as_ints(load(weights, 2 * d)) & _FIRST


@probe.noise_level.of(Rates)
def _noise_level(units: Units) -> int:
    return int(units.form.log_scale)


@probe.side.of(Rates)
def _side(units: Units, tile: Tile, n: int, unit: int, direction: np.ndarray) -> bool:
    """`direction` is one half less the other, so this is their likelihood ratio."""
    y, mean, row, summed = tile.y[n], tile.means[n], units.weights[unit], 0
    for start in range(0, len(y), SPAN // 2):
        products = fill(0)
        for d in range(start, min(start + SPAN // 2, len(y)), SHORTS):
            level, own = as_ints(load(mean, d)) & _FIRST, as_ints(load(row, d)) & _FIRST
            pairs = where_above(level - (level >> 4), own, 0, as_ints(load(y, d)))
            products = products + dot(as_shorts(pairs), load(direction, d))
        summed += total(products)
    return summed > 0


@probe.unexplained.of(Rates)
def _unexplained(units: Units, tile: Tile, n: int) -> int:
    """In square roots, whose noise is ½ at any rate."""
    (background, steps, _, _), y, mean, summed = units.form, tile.y[n], tile.means[n], 0
    per_count, per_nat = np.float32(1 / units.scale), np.float32(1 / units.nat)
    for d in range(len(background)):
        rate = background[d] + np.float32(mean[2 * d + 1] * steps[d]) * per_nat
        beyond = np.sqrt(np.float32(y[2 * d]) * per_count) - np.sqrt(rate) - np.float32(0.75)
        summed += int(np.float32(64) * beyond * max(beyond, np.float32(0)))
    return summed


@kernel
def _split_gains(summed: np.ndarray, counts: np.ndarray, gains: np.ndarray) -> None:
    """In nats, from the halves' sums and counts (H, 2, D). Each rate gains half a nat by chance."""
    for h in range(len(gains)):
        gain, most = 0.0, 0
        for d in range(summed.shape[2]):
            both, count = summed[h, 0, d] + summed[h, 1, d], counts[h, 0, d] + counts[h, 1, d]
            most = max(most, count)
            if both > 0 and 0 < counts[h, 0, d] < count:
                gain -= 0.5
                for side in range(2):
                    own = summed[h, side, d]
                    if own > 0:
                        gain += own * _log(own * count / (both * counts[h, side, d]))
        gains[h] = gain - most * _LOG_2


@kernel
def _background_loss(background: np.ndarray, summed: np.ndarray, counts: np.ndarray) -> float:
    loss = 0.0
    for d in range(len(background)):
        loss += counts[d] * np.float64(background[d]) - summed[d] * _log(background[d])
    return loss


class PoissonEngine(MaximumEngine):
    MODEL = "binary", "max", "poisson"
    TOP, PLACES, EXTRA_ROWS = MOST_COUNTS, 2, 2
    _behind: np.ndarray | float = 0.0
    """The running count behind the background."""

    def _is_fine(self, params: Params, ceiling: float) -> bool:
        return ceiling <= MOST_COUNTS

    def _make_room(self, params: Params) -> None:
        super()._make_room(params)
        self._behind, constants = self.running["mass"][-2], np.zeros(N_DIGITS)
        for block in value_blocks(self.shard.rows, self.comm):
            constants += digits(
                params.noise.evaluate(block[block > 0][None], np.ones(1)).constants[0]
            )
        self._constant = from_digits(self.comm.allreduce(constants))

    def pack(self, params: Params, ceiling: float, old: Units | None = None) -> Units:
        """A whole count stays whole on the grid."""
        background, scale = readable(params.resting), MOST_COUNTS / max(ceiling, 1e-9)
        scale = math.floor(scale) or scale
        span = math.frexp(max(ceiling / float(background.min()), 2))[1] * _LOG_2
        log_scale = np.float32(_MOST_WEIGHT / span)
        nat = max(1, round(scale * float(log_scale)))
        shares = self._holders(params, old)
        tops = shares.over_all(params.weights[shares.mine].max(axis=0, initial=0), "max")
        room = np.minimum(16 * tops.astype(float) + 4, ceiling)  # above the units, for births
        steps = np.clip(np.ceil(room * nat / _MOST_WEIGHT), 1, MOST_COUNTS).astype(np.int32)
        form = Rates(background, steps, log_scale, aligned_zeros(self.width // 2, np.int32))
        n_points = max(params.causes_a_row / params.n_units * self.shard.n_total, 1)
        variance = background / n_points + background / (self._behind + 1)
        by_chance = background + _CHANCE * np.sqrt(variance)
        form.near[:] = self._on_grid(by_chance[None], form, nat)[0, ::2]
        return self._packed_as(params, tops, form, nat, scale, old)

    def _packed_as(
        self,
        params: Params,
        tops: np.ndarray,
        form: Rates,
        nat: int,
        scale: float,
        old: Units | None,
    ) -> Units:
        """`tops` has the largest weight of each column."""
        shares = self._holders(params, old)
        weights = old.weights if old else aligned_zeros((params.n_units, self.width), np.int16)
        with messages.rewriting(weights, shares) as own:
            _round_rates(readable(params.weights[shares.mine]), form, float(nat), own)
        units = grid.units_of(params, weights, nat, scale, self.settings.max_active, old)
        judged = np.zeros_like(own)
        judged[:, : 2 * params.n_features : 2] = _profiles(
            params, params.weights[shares.mine], tops
        )
        grid.sketch(units, self.width <= 2 * grid.SKETCH, shares, judged)
        return units._replace(form=form)

    def _on_grid(self, weights: np.ndarray, form: Rates, nat: int) -> np.ndarray:
        out = aligned_zeros((len(weights), self.width), np.int16)
        _round_rates(readable(weights), form, float(nat), out)
        return out

    def reach(self, params: Params) -> float:
        return max(2 * largest_magnitude(np.maximum(params.weights, params.resting)) + 30, 255)

    def _loss(self, params: Params, error: float, n_observed: float) -> float:
        every, units = self._totals[params.n_units + 1], self.units
        plain = _background_loss(readable(params.resting), self._summed(every), every[1])
        return plain + error * float(units.scale) ** 2 / units.nat

    def _update(self, params: Params, batch: range, totals: np.ndarray, how: sums.Stepping) -> None:
        mine, self._updated = self.shares.mine, params.weights
        _update_rates(totals[mine], how, params.weights[mine], self.running["mass"][mine])

    def _with_background(self, params: Params, how: sums.Stepping) -> Params:
        """It is updated as a unit that is always on."""
        background, running = params.resting.copy(), self.running["mass"]
        if self.settings.learns_noise:
            how = how._replace(lowest=min(_LEAST_COUNT / self.shard.n_total, how.highest))
            _update_rates(self._totals[params.n_units :], how, background[None], running[-2:])
        return replace(params, noise=params.noise.with_resting(background))

    def end_pass(self) -> float:
        return super().end_pass() - self._constant

    def _pack_births(self, births: Params) -> Units:
        units, tops = self.units, births.weights.max(axis=0)
        return self._packed_as(births, tops, units.form, units.nat, float(units.scale), None)

    def _apart(self, halves: np.ndarray) -> np.ndarray:
        low, high = (self._on_grid(half, self.units.form, self.units.nat) for half in halves)
        high -= low
        return high

    def first_directions(self, params: Params, rng: np.random.Generator) -> np.ndarray:
        self._repack(params)
        spread = rng.uniform(-0.2, 0.2, params.n_features) * np.reshape([1, -1], (2, 1, 1))
        return self._apart(np.maximum(params.weights, params.resting) * (1 + spread))

    def compare(self, params: Params, halves: np.ndarray, directions: np.ndarray) -> np.ndarray:
        summed, counts, gains = self._summed(halves), halves[:, :, 1], np.empty(len(halves))
        rates = (summed + params.weights[self.shares.mine, None]) / (counts + 1)
        directions[:] = self._apart(rates.swapaxes(0, 1))
        _split_gains(summed, np.ascontiguousarray(counts), gains)
        return gains * self.units.nat

    def _summed(self, totals: np.ndarray, about: np.ndarray | int = 0) -> np.ndarray:
        return (totals[..., 0, :] + float(sums.BIAS) * totals[..., 1, :]) / float(self.units.scale)

    def _lacking(self, params: Params, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
        return np.where(np.sqrt(rows) > np.sqrt(means) + 0.75, rows, 0)

    def profiles(self, params: Params, weights: np.ndarray) -> np.ndarray:
        return _profiles(params, weights, weights.max(axis=0))


def _profiles(params: Params, weights: np.ndarray, tops: np.ndarray) -> np.ndarray:
    """In square roots, whose noise is the same at any rate. The grid just holds the `tops`."""
    excess, most = (
        np.sqrt(np.maximum(it, params.resting)) - np.sqrt(params.resting) for it in (weights, tops)
    )
    return (excess * np.float32(grid.LIMIT / (most.max() + 1e-9))).astype(np.int16)


@kernel
def _update_rates(
    totals: np.ndarray, how: sums.Stepping, weights: np.ndarray, running: np.ndarray
) -> None:
    """As `sums.update`, from sums of counts."""
    for h in range(len(weights)):
        summed, counts, row, behind = totals[h, 0], totals[h, 1], weights[h], running[h]
        for d in range(len(row)):
            now = how.decay * behind[d] + counts[d]
            excess = summed[d] * how.step + counts[d] * (sums.BIAS * how.step - row[d])
            row[d] = min(max(row[d] + excess / (now + how.prior_count), how.lowest), how.highest)
            behind[d] = now if now > 1e-3 else 0
