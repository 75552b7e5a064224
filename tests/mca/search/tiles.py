"""Running the search's moves on one tile of points."""

import numba
import numpy as np

from mca_mpi.mca.search.kernels import grid, moves, screen
from mca_mpi.mca.search.kernels.tile import TILE
from mca_mpi.mca.search.kernels.visit import VACANT, recall


def scatter_states(engine):
    """Give each point up to four units at random, and return them."""
    rng = np.random.default_rng(1)
    for stored in engine.states:
        state = rng.permutation(engine.settings.n_units)[: rng.integers(min(5, len(stored) + 1))]
        stored[: len(state)] = np.sort(state)
    return [[int(h) for h in state if h != VACANT] for state in engine.states]


@numba.njit
def _every_move(units, tile, rows, states, changes, errors):
    count = recall(units, tile, rows, states, 0)
    screen.prepare(units, tile)
    for n in range(count):
        moves.build_mean(units, tile, n)
        errors[n] = moves.error(units, tile, n)
        for unit in range(changes.shape[1]):
            changes[n, unit] = moves.gain(units, tile, n, unit)
        moves.prepare_losses(units, tile, n)
        for unit in tile.states[n, : tile.sizes[n]]:
            changes[n, unit] = -moves.loss(units, tile, n, unit)
    screen.screen(units, tile, 0, len(units.sketches.starts))
    for n in range(TILE):
        moves.grow(units, tile, n, moves.offer_shortlist(tile, n), 0)
        moves.prune(units, tile, n, 0)


def flips_on_a_tile(engine, units, rows):
    """The tile after a screen and a round without noise; what flipping each unit would have saved
    before that; and the errors then."""
    tile, changes = engine.form.make_tile(8), np.zeros((TILE, len(units.weights)), int)
    errors = np.zeros(TILE, int)
    _every_move(units, tile, grid.spaced_rows(rows), engine.states, changes, errors)
    return tile, changes, errors
