"""The search for a new point: its best state, and the states one move away from that."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.compiled.jit import replaceable, unwrapped, variant
from mca_mpi.mca.search.kernels import moves, screen
from mca_mpi.mca.search.kernels.grid import Units, round_row
from mca_mpi.mca.search.kernels.tile import NONE, TILE, Tile

N_STATES = 64
"""The most states that a point keeps."""
_NEGLIGIBLE = 30  # nats below the best
_MOST_ROUNDS = 400


class Found(NamedTuple):
    """K_n for n points. State 0 is the best one; the others follow by their probability."""

    best: np.ndarray
    """(n, cap): its units, ascending, and then NONE."""
    moves: np.ndarray
    """(n, N_STATES, 3): the unit that leaves and the one that comes, or NONE; and the loss."""
    counts: np.ndarray
    """(n, 2): how many states are listed, and how many of them may carry any weight."""


def make_found(n: int, cap: int) -> Found:
    return Found(np.empty((n, cap), int), np.empty((n, N_STATES, 3), int), np.empty((n, 2), int))


@unwrapped
def _note(found: Found, point: int, leaves: int, comes: int, loss: int) -> None:
    listed, place = found.moves[point], found.counts[point, 0]
    found.counts[point, 0] = min(place + 1, N_STATES)
    while place > 1 and listed[place - 1, 2] > loss:
        for i in range(3 if place < N_STATES else 0):
            listed[place, i] = listed[place - 1, i]
        place -= 1
    if place < N_STATES:
        listed[place, 0], listed[place, 1], listed[place, 2] = leaves, comes, loss


@unwrapped
def _take_turn(units: Units, tile: Tile, n: int, found: Found, point: int) -> bool:
    """Whether the state changed. If not, the states that were tried are noted."""
    count, lifted, best = moves.offer_shortlist(tile, n), tile.lifted[n], found.best[point]
    moves.grow(units, tile, n, count, 0)
    moves.prune(units, tile, n, 0)
    changed = False
    for i in range(len(best)):
        unit = tile.states[n, i] if i < tile.sizes[n] else NONE
        changed, best[i] = changed or unit != best[i], unit
    if changed:
        found.counts[point, 0] = 1
    elif lifted != NONE:
        _note(found, point, lifted, NONE, tile.offers[1, 0])
        for i in range(1, count):
            _note(found, point, lifted, tile.offers[0, i], tile.offers[1, 0] - tile.offers[1, i])
    elif tile.sizes[n] < units.cap:
        for i in range(count):
            _note(found, point, NONE, tile.offers[0, i], -tile.offers[1, i])
    return changed


@replaceable
def rounding(units: Units, error: int, loss: int) -> float:
    """What the grid may have done to a loss."""
    return 8 * math.sqrt(error + abs(loss)) + units.weights.shape[1]


@unwrapped
def _count_weighty(units: Units, tile: Tile, n: int, found: Found, point: int) -> None:
    error, count = moves.error(units, tile, n), 1
    while count < found.counts[point, 0]:
        loss = found.moves[point, count, 2]
        if loss > _NEGLIGIBLE * units.nat + rounding(units, error, loss):
            break
        count += 1
    found.counts[point, 1] = count


@unwrapped
def _explore(units: Units, tile: Tile, rows: Any, found: Found, start: int, turns: Any) -> None:
    """Each point lifts no unit and then each of its units, in turn, until none of that helps.

    Between two changes no turn comes twice, so no state is listed twice.
    """
    count, turn, quiet = min(TILE, len(found.best) - start), turns[0], turns[1]
    for n in range(TILE):
        tile.sizes[n], tile.lifted[n], turn[n], quiet[n] = 0, NONE, 0, 0
    for n in range(count):
        round_row(units, rows, start + n, tile.y[n])
    screen.prepare(units, tile)
    for _ in range(_MOST_ROUNDS):
        for n in range(count):
            if quiet[n] >= 0:
                tile.lifted[n] = moves.take_out(tile, n, turn[n] - 1) if turn[n] else NONE
                moves.build_mean(units, tile, n)
        screen.screen(units, tile, 0, len(units.sketches.starts))
        busy = False
        for n in range(count):
            if quiet[n] >= 0:
                size = tile.sizes[n] + (tile.lifted[n] != NONE)
                quiet[n] = 0 if _take_turn(units, tile, n, found, start + n) else quiet[n] + 1
                turn[n] = 0 if tile.sizes[n] > size else (turn[n] + 1) % (tile.sizes[n] + 1)
                quiet[n] = -1 if quiet[n] > tile.sizes[n] else quiet[n]
                busy |= quiet[n] >= 0
        if not busy:
            break
    for n in range(count):
        _count_weighty(units, tile, n, found, start + n)


@cache
def explorer(form: str) -> Any:
    def explore_points(units: Units, tile: Tile, rows: Any, found: Found) -> None:
        turns = np.empty((2, TILE), np.int64)
        found.best[:], found.moves[:], found.counts[:] = NONE, NONE, 1
        for start in range(0, len(found.best), TILE):
            _explore(units, tile, rows, found, start, turns)

    return variant(explore_points, form)
