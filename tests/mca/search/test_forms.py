"""The moves and screens of the sum and of counts, against float64."""

from dataclasses import replace

import numpy as np
import pytest

from mca_mpi.mca.search.integer.tile import TILE
from mca_mpi.mca.search.kernels.draws import NONE
from mca_mpi.parts.binary import Binary
from tests.mca import families_reference as plain
from tests.mca.problems import POISSON, SUM, by_search, problem_of
from tests.mca.search.tiles import begun, flips_on_a_tile, scatter_states


@pytest.mark.parametrize("family", [SUM, POISSON], ids=["sum", "poisson"])
@pytest.mark.parametrize(
    ("missing", "features", "units"), [(False, 50, 450), (True, 60, 12), (False, 9000, 6)]
)
def test_flips_and_the_screen(family, missing, features, units):
    rows, params = problem_of(family, TILE, units, features, missing=missing)
    params = replace(params, prior=Binary(np.asarray(0.5)))
    engine = begun(rows, params, by_search(units=units, **family), missing)
    packed = engine.units
    states = scatter_states(engine)
    tile, changes, _ = flips_on_a_tile(engine, packed, rows)
    for n, state in enumerate(states):
        flipped = [state, *({*state} ^ {h} for h in range(units))]
        means = np.array([plain.mean_of(params, other) for other in flipped])
        if family is SUM:
            losses = np.nansum((rows[n] - means) ** 2, axis=1) / 2 / params.noise.sigma**2
        else:
            losses = np.nansum(means - rows[n] * np.log(means), axis=1)
        gains = losses[0] - losses[1:]
        assert changes[n] / packed.nat == pytest.approx(gains, abs=0.004 * np.abs(gains).max())
        listed = [h for h in tile.shortlists[:, n] if h != NONE]
        gains[state] = -np.inf
        assert not {*listed} & {*state} and gains.argmax() in listed
