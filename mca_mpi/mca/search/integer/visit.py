"""The kernel that learns: a visit to some points."""

from functools import cache
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import Function, unwrapped, variant
from mca_mpi.mca.params import VACANT
from mca_mpi.mca.search.integer import moves, screen, sums
from mca_mpi.mca.search.integer.grid import UNOBSERVED, SpacedRows, Units, round_row, row_of
from mca_mpi.mca.search.integer.tile import TILE, Tile
from mca_mpi.mca.search.kernels.draws import NONE, Visit, mixed, place_to_remove
from mca_mpi.mca.search.kernels.found import enlist


class Points(NamedTuple):
    rows: SpacedRows
    states: np.ndarray
    indices: np.ndarray
    """Global."""


class Job(NamedTuple):
    """What a thread does with the points of a batch, and where it adds them up."""

    visit: Visit
    first_block: int
    n_blocks: int
    """Of units, that a round screens."""
    packed: sums.Packed
    usage: np.ndarray
    worth: np.ndarray
    error: np.ndarray
    """(1,)."""
    columns: np.ndarray
    """(4, D): each column's squared error and its number of values; and for its baseline the sum
    and the number of the values at rest."""
    at_rest: int
    """The largest mean that may be no cause's. Under a sum it is 0, and every residual counts."""
    period: int
    """One row in so many is added to those; 0 for none."""


@unwrapped
def recall(units: Units, tile: Tile, points: Points, start: int) -> int:
    """Fill the tile from `start` on, and return with how many points."""
    states = points.states
    count = min(TILE, len(states) - start)
    for n in range(TILE):
        size = 0
        if n < count:
            round_row(units, row_of(points.rows, start + n), tile.y[n])
            while size < states.shape[1] and states[start + n, size] != VACANT:
                tile.states[n, size] = states[start + n, size]
                size += 1
        tile.sizes[n], tile.removed[n] = size, NONE
    return count


@unwrapped
def _improve(units: Units, tile: Tile, n: int, key: int, job: Job) -> None:
    count, removed, state = moves.enlist_shortlist(tile, n), tile.removed[n], moves.active(tile, n)
    if removed != NONE:
        count = enlist(tile.candidates, count, state, job.visit.twins[removed])
        for unit in state:
            count = enlist(tile.candidates, count, state, job.visit.twins[unit])
    worth = moves.grow(units, tile, n, count, key)
    if removed != NONE:
        job.worth[removed] += (len(state) + 2) * worth
    moves.prune(units, tile, n, key)
    tile.removed[n] = NONE


@unwrapped
def _conclude(units: Units, tile: Tile, n: int, stored: np.ndarray, job: Job) -> None:
    job.error[0] += moves.error(units, tile, n)
    sums.prepare(units, tile, n, job.packed, 0, True)
    for i in range(tile.sizes[n]):
        stored[i] = unit = tile.states[n, i]
        job.usage[unit] += 1
        sums.add(units, unit, job.packed, unit)
    for i in range(tile.sizes[n], len(stored)):
        stored[i] = VACANT


@unwrapped
def _add_columns(y: np.ndarray, mean: np.ndarray, at_rest: int, columns: np.ndarray) -> None:
    squares, counts, resting, n_resting = columns[0], columns[1], columns[2], columns[3]
    for d in range(len(counts)):
        residual, is_seen = np.int32(np.int32(y[d]) - np.int32(mean[d])), y[d] != UNOBSERVED
        squares[d] += np.int32(residual * residual)
        counts[d] += is_seen
        is_taken = is_seen & ((at_rest == 0) | (abs(mean[d]) <= at_rest))
        resting[d] += (np.int32(y[d]) if at_rest else residual) * is_taken
        n_resting[d] += is_taken


@unwrapped
def _visit(units: Units, tile: Tile, points: Points, job: Job) -> None:
    visit = job.visit
    for start in range(0, len(points.states), TILE):
        count, indices = recall(units, tile, points, start), points.indices[start:]
        screen.prepare(units, tile)
        for n in range(count):
            key, size = mixed(visit.key, indices[n]), tile.sizes[n]
            place = place_to_remove(tile.states[n], size, key, visit.twins)
            tile.removed[n] = moves.take_out(tile, n, place) if place < size else NONE
            moves.build_mean(units, tile, n)
        for left in range(visit.rounds - 1, -1, -1):
            screen.screen(units, tile, job.first_block + left * job.n_blocks, job.n_blocks)
            for n in range(count):
                _improve(units, tile, n, mixed(visit.key, indices[n]), job)
                if not left:
                    _conclude(units, tile, n, points.states[start + n], job)
                    if job.period and mixed(visit.key, ~indices[n]) % job.period == 0:
                        _add_columns(tile.y[n], tile.means[n], job.at_rest, job.columns)


@cache
def visitor(form: str) -> Function:
    def visit_points(units: Units, tile: Tile, points: Points, job: Job) -> None:
        """Improve the states of the points, and add them up."""
        _visit(units, tile, points, job)

    return variant(visit_points, form)
