"""Products with fields that are stored by column, against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from mca_mpi.compiled import columns
from mca_mpi.compiled.columns import ACROSS, SQUARE, TILE


@njit
def all_three(by_column, places, factors, n, rows, panels, looked_up, sums, products):
    for first in range(0, len(looked_up), SQUARE):
        columns.look_up(by_column, first, places, n, looked_up)
    columns.weighted_sums(by_column, places, factors, n, sums)
    columns.multiply(rows, len(rows) - 1, panels, products)


@given(st.integers(1, 3), st.integers(1, 50), st.integers(0, 24))
def test_against_numpy(n_blocks, width, n):
    rng, n_units = np.random.default_rng(n), n_blocks * ACROSS
    fields, rows = (np.float32(rng.normal(size=(it, width))) for it in (n_units, 2 * TILE))
    places, factors = rng.integers(width, size=24), np.float32(rng.random((2, 24)))
    panels = columns.as_panels(fields[:-1])
    looked_up, sums = np.zeros((n_units, 24)), np.zeros((2, n_units), "f4")
    products = np.zeros((len(rows), len(panels) * panels.shape[2]), "f4")
    all_three(fields.T.copy(), places, factors, n, rows, panels, looked_up, sums, products)
    some = fields[:, places[:n]].astype(float)
    assert np.array_equal(looked_up[:, :n], some)
    assert sums[0] == pytest.approx(some @ factors[0, :n], abs=1e-4)
    assert sums[1] == pytest.approx(some**2 @ factors[1, :n], abs=1e-4)
    assert products[:, : n_units - 1] == pytest.approx(rows.astype(float) @ fields[:-1].T, abs=1e-4)
