"""Exact changes to the state of one point of a tile: adding units, and taking them out.

`luck` is a point's key for this visit. It shifts each unit's log odds by logistic noise, so that
the best state is a draw from about the posterior. With 0 there is no noise.
"""

import math
from typing import Any

import numpy as np

from mca_mpi.compiled.jit import replaceable, unwrapped
from mca_mpi.compiled.lines import SHORTS, dot, fill, load, store, total, where_equal
from mca_mpi.mca.search.kernels.grid import Units
from mca_mpi.mca.search.kernels.tile import (
    NONE,
    SPAN,
    Tile,
    blank,
    change,
    loser,
    misfit,
    pull,
    slope,
    winner,
)

_LOGISTIC = np.array([round(256 * math.log((i + 0.5) / (4095.5 - i))) for i in range(4096)], "i2")
_NEVER = -(2**62)


@unwrapped
def mixed(key: int, number: int) -> int:
    """A key that looks unrelated to both."""
    x = np.uint64(key) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(x >> np.uint64(20)) + 1  # type: ignore[return-value]


@unwrapped
def cost(units: Units, unit: int, luck: int) -> int:
    noise = _LOGISTIC[mixed(luck, unit) >> 32 & 4095] if luck else 0
    return units.costs[unit] + (units.nat * noise >> 8)


@unwrapped
def build_mean(units: Units, tile: Tile, n: int) -> None:
    y, mean = tile.y[n], tile.means[n]
    for d in range(0, len(y), SHORTS):
        store(mean, d, blank(units, load(y, d)))
    for i in range(tile.sizes[n]):
        join(units, tile, n, tile.states[n, i])


@replaceable
def join(units: Units, tile: Tile, n: int, unit: int) -> None:
    """Add the unit to the mean."""
    row, mean = units.weights[unit], tile.means[n]
    for d in range(0, len(mean), SHORTS):
        store(mean, d, winner(units.form, load(mean, d), load(row, d)))


@unwrapped
def error(units: Units, tile: Tile, n: int) -> int:
    y, mean, summed = tile.y[n], tile.means[n], 0
    for start in range(0, len(y), SPAN // 4):  # a sum's mean may lie beyond the grid
        sums = fill(0)
        for d in range(start, min(start + SPAN // 4, len(y)), SHORTS):
            sums = sums + misfit(units, load(y, d), load(mean, d))
        summed += total(sums)
    return summed


@replaceable
def gain(units: Units, tile: Tile, n: int, unit: int) -> int:
    """By how much the unit would lower the error."""
    y, mean, row, summed = tile.y[n], tile.means[n], units.weights[unit], 0
    for start in range(0, len(y), SPAN):
        sums = fill(0)
        for d in range(start, min(start + SPAN, len(y)), SHORTS):
            now = load(mean, d)
            step = change(units.form, now, load(row, d))
            sums = sums + dot(step, slope(units, pull(units, load(y, d), now), step))
        summed += total(sums)
    return summed


@replaceable
def prepare_losses(units: Units, tile: Tile, n: int) -> None:
    """What each value falls by without its winner, and the cost of that step."""
    y, mean, weights, width = tile.y[n], tile.means[n], units.weights, tile.y.shape[1]
    for d in range(0, width, SHORTS):
        values = load(y, d)
        first = second = blank(units, values)
        for i in range(tile.sizes[n]):
            weight = load(weights, tile.states[n, i] * width + d)
            second = winner(units.form, second, loser(units.form, first, weight))
            first = winner(units.form, first, weight)
        store(mean, d, first)
        store(tile.spare, d, first - second)
        store(tile.spare, width + d, slope(units, pull(units, values, second), first - second))


@replaceable
def loss(units: Units, tile: Tile, n: int, unit: int) -> int:
    """By how much the error would rise without this active unit."""
    mean, row, width, summed = tile.means[n], units.weights[unit], tile.y.shape[1], 0
    for start in range(0, width, SPAN):
        sums = fill(0)
        for d in range(start, min(start + SPAN, width), SHORTS):
            step = where_equal(load(row, d), load(mean, d), load(tile.spare, d), 0)
            sums = sums + dot(step, load(tile.spare, width + d))
        summed += total(sums)
    return summed


@replaceable
def drop(units: Units, tile: Tile, n: int, unit: int) -> None:
    """Take the unit out of the mean, after `prepare_losses`."""
    row, mean = units.weights[unit], tile.means[n]
    for d in range(0, len(mean), SHORTS):
        now = load(mean, d)
        store(mean, d, where_equal(load(row, d), now, now - load(tile.spare, d), now))


@unwrapped
def take_out(tile: Tile, n: int, place: int) -> int:
    """Remove the unit at this place of the state, and return it. The mean is left as it was."""
    state = tile.states[n]
    unit = state[place]
    tile.sizes[n] -= 1
    for i in range(place, tile.sizes[n]):
        state[i] = state[i + 1]
    return unit


@unwrapped
def _put_in(units: Units, tile: Tile, n: int, unit: int) -> None:
    state, place = tile.states[n], tile.sizes[n]
    while place and state[place - 1] > unit:
        state[place], place = state[place - 1], place - 1
    state[place] = unit
    tile.sizes[n] += 1
    join(units, tile, n, unit)


@unwrapped
def offer(tile: Tile, n: int, count: int, unit: int) -> int:
    """Add a unit to the `count` on offer, unless it is among them or active. The new count."""
    known = unit == NONE
    for i in range(count):
        known |= tile.offers[0, i] == unit
    for i in range(tile.sizes[n]):
        known |= tile.states[n, i] == unit
    tile.offers[0, count] = unit
    return count + (not known)


@unwrapped
def offer_shortlist(tile: Tile, n: int) -> int:
    """The lifted unit comes first, and so wins a tie."""
    count = offer(tile, n, 0, tile.lifted[n])
    for i in range(len(tile.shortlists)):
        count = offer(tile, n, count, tile.shortlists[i, n])
    return count


@unwrapped
def _take_offers(units: Units, tile: Tile, n: int, offers: Any, luck: int) -> int:
    """Add those of a range of offers that raise the joint probability, best first, up to one past
    the cap. Returns by how much.

    A gain seldom grows as others join, so it is worked out again only when it leads.
    """
    offered, nets, when = tile.offers[0], tile.offers[2], tile.offers[3]
    (first, stop), won = offers, 0
    for i in range(first, stop):
        nets[i], when[i] = tile.offers[1, i], tile.sizes[n]
    while first < stop and tile.sizes[n] <= units.cap:
        best = first
        for i in range(first, stop):
            best = i if nets[i] > nets[best] else best
        unit = offered[best]
        if nets[best] <= 0:
            break
        if when[best] == tile.sizes[n]:
            _put_in(units, tile, n, unit)
            won, nets[best] = won + nets[best], _NEVER
        else:
            nets[best] = gain(units, tile, n, unit) - cost(units, unit, luck)
            when[best] = tile.sizes[n]
    return won


@unwrapped
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@unwrapped
def grow(units: Units, tile: Tile, n: int, count: int, luck: int) -> int:
    """Take up the offers. Returns what the lifted unit is worth beyond its best stand-ins.

    Where the cap allows, it also tries the others alone: two of them may replace it together.
    """
    nets, state, size, rival = tile.offers[1], tile.states[n], tile.sizes[n], 0
    for i in range(count):
        nets[i] = gain(units, tile, n, tile.offers[0, i]) - cost(units, tile.offers[0, i], luck)
        rival = max(rival, nets[i] if i else 0)
    if tile.lifted[n] == NONE or not 0 < rival <= nets[0] or size + 2 > units.cap:
        _take_offers(units, tile, n, (0, count), luck)
        return max(nets[0] - rival, 0)
    _copy(state, tile.drafts[0], size)
    _copy(tile.means[n], tile.spare[0], tile.y.shape[1])
    without = _take_offers(units, tile, n, (1, count), luck)
    other_size, tile.sizes[n] = tile.sizes[n], size
    _copy(state, tile.drafts[1], other_size)
    _copy(tile.drafts[0], state, size)
    _copy(tile.spare[0], tile.means[n], tile.y.shape[1])
    worth = _take_offers(units, tile, n, (0, count), luck) - without
    if worth < 0 and other_size <= units.cap:
        _copy(tile.drafts[1], state, other_size)
        tile.sizes[n] = other_size
        build_mean(units, tile, n)
    return max(worth, 0)


@unwrapped
def prune(units: Units, tile: Tile, n: int, luck: int) -> None:
    """Take out the least useful unit while that raises the joint probability, or past the cap."""
    while tile.sizes[n]:
        prepare_losses(units, tile, n)
        worst, least, n_useless = 0, -_NEVER, 0
        for i in range(tile.sizes[n]):
            unit = tile.states[n, i]
            net = loss(units, tile, n, unit) - cost(units, unit, luck)
            n_useless += net < 0
            if net < least:
                worst, least = i, net
        if not n_useless and tile.sizes[n] <= units.cap:
            return
        drop(units, tile, n, take_out(tile, n, worst))
        if n_useless <= 1 and tile.sizes[n] <= units.cap:
            return
