"""The search for a new point: its best state, and the states one move away from that."""

import math
from functools import cache

import numpy as np

from mca_mpi.compiled.jit import Function, replaceable, unwrapped, variant
from mca_mpi.mca.search.integer import moves, screen
from mca_mpi.mca.search.integer.grid import SpacedRows, Units, round_row, row_of
from mca_mpi.mca.search.integer.tile import TILE, Tile
from mca_mpi.mca.search.kernels.draws import NONE
from mca_mpi.mca.search.kernels.found import MOST_TURNS, NEGLIGIBLE, Found, note_turn


@replaceable
def rounding(units: Units, error: int, loss: float) -> float:
    """What the grid may have done to a loss."""
    return 8 * math.sqrt(error + abs(loss)) + units.weights.shape[1]


@unwrapped
def _count_likely(units: Units, tile: Tile, n: int, listed: np.ndarray) -> int:
    error = moves.error(units, tile, n)
    for i in range(1, len(listed)):
        if listed[i].loss > NEGLIGIBLE * units.nat + rounding(units, error, listed[i].loss):
            return i
    return len(listed)


@unwrapped
def _explore(
    units: Units, tile: Tile, rows: SpacedRows, found: Found, start: int, turns: np.ndarray
) -> None:
    """As the general engine's `explore`, for a tile of points at once."""
    count, turn, quiet = min(TILE, len(found.best) - start), turns[0], turns[1]
    for n in range(TILE):
        tile.sizes[n], tile.removed[n], turn[n], quiet[n] = 0, NONE, 0, 0
    for n in range(count):
        round_row(units, row_of(rows, start + n), tile.y[n])
    screen.prepare(units, tile)
    for _ in range(MOST_TURNS):
        for n in range(count):
            if quiet[n] >= 0:
                tile.removed[n] = moves.take_out(tile, n, turn[n] - 1) if turn[n] else NONE
                moves.build_mean(units, tile, n)
        screen.screen(units, tile, 0, len(units.sketches.starts))
        busy = False
        for n in range(count):
            if quiet[n] >= 0:
                size = tile.sizes[n] + (tile.removed[n] != NONE)
                tried = tile.candidates[: moves.enlist_shortlist(tile, n)]
                moves.grow(units, tile, n, len(tried), 0)
                moves.prune(units, tile, n, 0)
                changed = note_turn(found, start + n, moves.active(tile, n), tile.removed[n], tried)
                quiet[n] = 0 if changed else quiet[n] + 1
                turn[n] = 0 if tile.sizes[n] > size else (turn[n] + 1) % (tile.sizes[n] + 1)
                quiet[n] = -1 if quiet[n] > tile.sizes[n] else quiet[n]
                busy |= quiet[n] >= 0
        if not busy:
            break
    for n in range(count):
        listed = found.moves[start + n, : found.n_listed[start + n]]
        found.n_likely[start + n] = _count_likely(units, tile, n, listed)


@cache
def explorer(form: str) -> Function:
    def explore_points(units: Units, tile: Tile, rows: SpacedRows, found: Found) -> None:
        turns = np.empty((2, TILE), np.int64)
        for start in range(0, len(found.best), TILE):
            _explore(units, tile, rows, found, start, turns)

    return variant(explore_points, form)
