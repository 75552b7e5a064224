"""Running the search's moves on one tile of points."""

import numba
import numpy as np

from mca_mpi.mca.engines import local_e_step
from mca_mpi.mca.params import VACANT
from mca_mpi.mca.search.integer import grid, moves, screen
from mca_mpi.mca.search.integer.tile import TILE
from mca_mpi.mca.search.integer.visit import Points, recall
from mca_mpi.mca.search.survey import survey
from mca_mpi.mca.settings import Hardware
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm


def begun(rows, params, settings, missing):
    """An engine that is ready to learn, whose grid holds the rows and the weights."""
    engine = local_e_step(Shard.of(rows, Comm(), missing), settings, Hardware(2))
    ceiling = float(max(np.nanmax(np.abs(rows)), np.abs(params.weights).max()))
    engine.begin(
        params,
        survey(engine.shard, Comm(), settings)._replace(
            largest=ceiling, extremes=np.array([[-ceiling], [ceiling]])
        ),
        Comm(),
    )
    return engine


def scatter_states(engine):
    """Give each point up to four units at random, and return them."""
    rng = np.random.default_rng(1)
    for stored in engine.states:
        state = rng.permutation(engine.settings.n_units)[: rng.integers(min(5, len(stored) + 1))]
        stored[: len(state)] = np.sort(state)
    return [[int(h) for h in state if h != VACANT] for state in engine.states]


@numba.njit
def _every_move(units, tile, points, changes, errors):
    count = recall(units, tile, points, 0)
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
        moves.grow(units, tile, n, moves.enlist_shortlist(tile, n), 0)
        moves.prune(units, tile, n, 0)


def flips_on_a_tile(engine, units, rows):
    """The tile after a screen and a round without noise; what flipping each unit would have saved
    before that; and the errors then."""
    tile, changes = (
        engine.make_tile(8, len(units.weights)),
        np.zeros((TILE, len(units.weights)), int),
    )
    errors = np.zeros(TILE, int)
    _every_move(
        units, tile, Points(grid.SpacedRows.of(rows), engine.states, errors), changes, errors
    )
    return tile, changes, errors
