"""The kernel that learns: a visit to some points."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.compiled.jit import unwrapped, variant
from mca_mpi.mca.search.kernels import moves, screen, sums
from mca_mpi.mca.search.kernels.grid import Units, round_row
from mca_mpi.mca.search.kernels.tile import NONE, TILE, Tile

VACANT = 0xFFFF
"""Pads a stored state."""


class Visit(NamedTuple):
    """The same for all points of a batch."""

    key: int
    rounds: int
    first_block: int
    n_blocks: int
    twins: np.ndarray
    """(H,): the unit that was just split off each, or NONE."""


class Tally(NamedTuple):
    usage: np.ndarray
    worth: np.ndarray
    """(H,): an estimate of the error that the points would gain if the unit were gone."""
    scalars: np.ndarray
    """The error, and the number of values that were observed."""

    @classmethod
    def of(cls, array: np.ndarray, n_units: int) -> "Tally":
        return cls(array[:n_units], array[n_units : 2 * n_units], array[2 * n_units :])


@unwrapped
def recall(units: Units, tile: Tile, rows: Any, states: np.ndarray, start: int) -> int:
    """Fill the tile from `start` on, and return with how many points."""
    count = min(TILE, len(states) - start)
    for n in range(TILE):
        size = 0
        if n < count:
            round_row(units, rows, start + n, tile.y[n])
            while size < states.shape[1] and states[start + n, size] != VACANT:
                tile.states[n, size] = states[start + n, size]
                size += 1
        tile.sizes[n], tile.lifted[n] = size, NONE
    return count


@unwrapped
def _lift(tile: Tile, n: int, luck: int, twins: np.ndarray) -> None:
    """A unit that has a new twin. Otherwise one at random, or none: some units help only once all
    the others are there."""
    size = tile.sizes[n]
    place = moves.mixed(luck, -2) % (size + 1)
    for i in range(size):
        if twins[tile.states[n, (place + i) % size]] != NONE:
            place = (place + i) % size
            break
    tile.lifted[n] = moves.take_out(tile, n, place) if place < size else NONE


@unwrapped
def _improve(units: Units, tile: Tile, n: int, luck: int, visit: Visit, tally: Tally) -> None:
    count, lifted, size = moves.offer_shortlist(tile, n), tile.lifted[n], tile.sizes[n]
    if lifted != NONE:
        count = moves.offer(tile, n, count, visit.twins[lifted])
        for i in range(size):
            count = moves.offer(tile, n, count, visit.twins[tile.states[n, i]])
    worth = moves.grow(units, tile, n, count, luck)
    if lifted != NONE:
        tally.worth[lifted] += (size + 2) * worth
    moves.prune(units, tile, n, luck)


@cache
def visitor(form: str) -> Any:
    def visit_points(
        units: Units,
        tile: Tile,
        rows: Any,
        states: np.ndarray,
        indices: np.ndarray,
        visit: Visit,
        packed: sums.Packed,
        tally: Tally,
    ) -> None:
        """Improve the `states` of the points with these global indices, and add them up."""
        _visit(units, tile, rows, states, indices, visit, packed, tally)

    return variant(visit_points, form)


@unwrapped
def _visit(
    units: Units,
    tile: Tile,
    rows: Any,
    states: np.ndarray,
    indices: np.ndarray,
    visit: Visit,
    packed: sums.Packed,
    tally: Tally,
) -> None:
    for start in range(0, len(states), TILE):
        count = recall(units, tile, rows, states, start)
        screen.prepare(units, tile)
        for n in range(count):
            _lift(tile, n, moves.mixed(visit.key, indices[start + n]), visit.twins)
            moves.build_mean(units, tile, n)
        for left in range(visit.rounds - 1, -1, -1):
            screen.screen(units, tile, visit.first_block + left * visit.n_blocks, visit.n_blocks)
            for n in range(count):
                _improve(units, tile, n, moves.mixed(visit.key, indices[start + n]), visit, tally)
                tile.lifted[n] = NONE
                if not left:
                    _conclude(units, tile, n, states[start + n], packed, tally)


@unwrapped
def _conclude(
    units: Units, tile: Tile, n: int, stored: np.ndarray, packed: sums.Packed, tally: Tally
) -> None:
    tally.scalars[0] += moves.error(units, tile, n)
    sums.prepare(units, tile, n, packed, 0, True)
    for i in range(tile.sizes[n]):
        stored[i] = unit = tile.states[n, i]
        tally.usage[unit] += 1
        sums.add(units, unit, packed, unit)
    for i in range(tile.sizes[n], len(stored)):
        stored[i] = VACANT
