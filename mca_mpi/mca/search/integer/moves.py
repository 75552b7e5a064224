"""Exact changes to the state of one point of a tile, as in the general engine's `moves`."""

import numpy as np

from mca_mpi.compiled.jit import replaceable, unwrapped, viewing
from mca_mpi.compiled.lines import SHORTS, dot, fill, load, store, total, where_equal
from mca_mpi.mca.search.integer.grid import Units
from mca_mpi.mca.search.integer.tile import (
    SPAN,
    Tile,
    blank,
    change,
    gradient,
    loser,
    pair_errors,
    slope,
    winner,
)
from mca_mpi.mca.search.kernels.draws import NONE, perturbation
from mca_mpi.mca.search.kernels.found import enlist, leading


@unwrapped
def cost(units: Units, unit: int, key: int) -> int:
    return units.costs[unit] + (units.nat * perturbation(key, unit) >> 8)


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
            sums = sums + pair_errors(units, load(y, d), load(mean, d))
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
            sums = sums + dot(step, slope(units, gradient(units, load(y, d), now), step))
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
        store(tile.scratch, d, first - second)
        store(
            tile.scratch, width + d, slope(units, gradient(units, values, second), first - second)
        )


@replaceable
def loss(units: Units, tile: Tile, n: int, unit: int) -> int:
    """By how much the error would rise without this active unit."""
    mean, row, width, summed = tile.means[n], units.weights[unit], tile.y.shape[1], 0
    for start in range(0, width, SPAN):
        sums = fill(0)
        for d in range(start, min(start + SPAN, width), SHORTS):
            step = where_equal(load(row, d), load(mean, d), load(tile.scratch, d), 0)
            sums = sums + dot(step, load(tile.scratch, width + d))
        summed += total(sums)
    return summed


@replaceable
def drop(units: Units, tile: Tile, n: int, unit: int) -> None:
    """Take the unit out of the mean, after `prepare_losses`."""
    row, mean = units.weights[unit], tile.means[n]
    for d in range(0, len(mean), SHORTS):
        now = load(mean, d)
        store(mean, d, where_equal(load(row, d), now, now - load(tile.scratch, d), now))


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


@viewing
def active(tile: Tile, n: int) -> np.ndarray:
    return tile.states[n, : tile.sizes[n]]


@unwrapped
def enlist_shortlist(tile: Tile, n: int) -> int:
    """Returns the number of candidates. The removed unit comes first, and so wins a tie."""
    count = enlist(tile.candidates, 0, active(tile, n), tile.removed[n])
    for i in range(len(tile.shortlists)):
        count = enlist(tile.candidates, count, active(tile, n), tile.shortlists[i, n])
    return count


@unwrapped
def _add_best(units: Units, tile: Tile, n: int, candidates: np.ndarray, key: int) -> float:
    gained = 0.0
    for candidate in candidates:
        candidate.latest, candidate.count = candidate.gain, tile.sizes[n]
    while tile.sizes[n] <= units.cap:
        best = leading(candidates)
        if best == NONE:
            break
        leader = candidates[best]
        if leader.count == tile.sizes[n]:
            _put_in(units, tile, n, leader.unit)
            gained, leader.latest = gained + leader.latest, 0.0
        else:
            leader.latest = gain(units, tile, n, leader.unit) - cost(units, leader.unit, key)
            leader.count = tile.sizes[n]
    return gained


@unwrapped
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@unwrapped
def grow(units: Units, tile: Tile, n: int, count: int, key: int) -> int:
    """Add the candidates that help. Returns what the removed unit is worth beyond its stand-ins."""
    candidates, state, size, rival = tile.candidates[:count], tile.states[n], tile.sizes[n], 0.0
    for i in range(count):
        unit = candidates[i].unit
        candidates[i].gain = gain(units, tile, n, unit) - cost(units, unit, key)
        rival = max(rival, candidates[i].gain if i else 0.0)
    own = tile.candidates[0].gain
    if tile.removed[n] == NONE or not 0 < rival <= own or size + 2 > units.cap:
        _add_best(units, tile, n, candidates, key)
        return int(max(own - rival, 0))
    _copy(state, tile.drafts[0], size)
    _copy(tile.means[n], tile.scratch[0], tile.y.shape[1])
    without = _add_best(units, tile, n, candidates[1:], key)
    other_size, tile.sizes[n] = tile.sizes[n], size
    _copy(state, tile.drafts[1], other_size)
    _copy(tile.drafts[0], state, size)
    _copy(tile.scratch[0], tile.means[n], tile.y.shape[1])
    worth = _add_best(units, tile, n, candidates, key) - without
    if worth < 0 and other_size <= units.cap:
        _copy(tile.drafts[1], state, other_size)
        tile.sizes[n] = other_size
        build_mean(units, tile, n)
    return int(max(worth, 0))


@unwrapped
def prune(units: Units, tile: Tile, n: int, key: int) -> None:
    """Take out the least useful unit while that raises the joint probability, or past the cap."""
    while tile.sizes[n]:
        prepare_losses(units, tile, n)
        worst, least, n_useless = 0, 2**62, 0
        for i in range(tile.sizes[n]):
            unit = tile.states[n, i]
            net = loss(units, tile, n, unit) - cost(units, unit, key)
            n_useless += net < 0
            if net < least:
                worst, least = i, net
        if not n_useless and tile.sizes[n] <= units.cap:
            return
        drop(units, tile, n, take_out(tile, n, worst))
        if n_useless <= 1 and tile.sizes[n] <= units.cap:
            return
