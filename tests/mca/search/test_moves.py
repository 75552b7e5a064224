"""Each move and sum of the search, against float64 on the same rounded values."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from mca_mpi.mca.params import VACANT
from mca_mpi.mca.search.integer import sums
from mca_mpi.mca.search.integer.tile import TILE
from mca_mpi.mca.search.kernels.draws import NONE, Visit
from tests.mca import reference
from tests.mca.problems import by_search, params_of, problem, with_holes
from tests.mca.search.tiles import begun, flips_on_a_tile, scatter_states

CASES = pytest.mark.parametrize(
    ("signed", "missing", "features"),
    [(False, False, 37), (False, True, 5), (True, True, 70), (False, False, 300)],
)


class Case:
    def __init__(self, rows, params, **options):
        self.settings = by_search(units=len(params.weights), **options)
        self.engine = begun(rows, params, self.settings, True)
        self.units = self.engine.units
        self.rows, self.params = rows, params
        self.Y = np.rint(rows * self.units.scale).astype(float)
        self.W = self.units.weights[:, : rows.shape[1]].astype(float)
        scatter_states(self.engine)

    def states(self):
        return [[int(h) for h in state if h != VACANT] for state in self.engine.states]

    def error(self, n, state):
        return reference.error_of(self.Y[n], self.W, list(state))

    def cost(self, n, state):
        return self.error(n, state) + self.units.costs[list(state)].sum()

    def on_a_tile(self):
        return flips_on_a_tile(self.engine, self.units, self.rows)

    def visit(self, key=1, rounds=1):
        visit, n_units = Visit(key, rounds, 0, np.full(len(self.W), NONE)), len(self.W)
        tally = self.engine.visit(range(len(self.Y)), visit)
        totals = self.engine.collected(slice(n_units), self.engine.shares, True)
        return totals, SimpleNamespace(usage=tally[:n_units], scalars=tally[2 * n_units :])

    def wins(self, n, state, unit):
        size = np.abs(reference.mean_of(self.W, state))
        return (np.abs(self.W[unit]) >= size - size // 16) & ~np.isnan(self.Y[n])


def case(n, signed, missing, features, units=9, **options):
    rows, params = problem(n, units, features, signed=signed, sigma=2.0)
    return Case(with_holes(rows) if missing else rows, params, signed=signed, **options)


def assert_flips_are_exact(it):
    _, changes, errors = it.on_a_tile()
    for n, state in enumerate(it.states()):
        assert errors[n] == it.error(n, state)
        flipped = [it.error(n, set(state) ^ {h}) for h in range(len(it.W))]
        assert np.array_equal(changes[n], errors[n] - flipped)


@CASES
def test_adding_and_removing_are_exact(signed, missing, features):
    it = case(TILE, signed, missing, features)
    assert np.abs(it.W - it.params.weights * it.units.scale).max() <= 0.501 + signed
    assert it.units.nat == pytest.approx(2 * (2.0 * it.units.scale) ** 2, abs=0.51)
    assert it.units.costs == pytest.approx(-it.units.nat * it.params.log_prior.odds, abs=0.51)
    assert_flips_are_exact(it)


@pytest.mark.parametrize("signed", [False, True])
def test_the_largest_errors_of_long_rows_do_not_overflow(signed):
    weights = np.ones((6, 9000), np.float32) * np.float32([1, 0.9, 0.5, 0, -0.7, -1])[:, None]
    rows = np.ones((TILE, 9000), np.float32) * np.float32([-1, 1] * 8)[:, None]
    assert_flips_are_exact(Case(rows, params_of(weights, 1.0, 0.3, signed), signed=signed))


@CASES
@pytest.mark.parametrize("cap", [2, 64])
def test_a_round_takes_the_best_offer_and_never_loses(signed, missing, features, cap):
    it = case(TILE, signed, missing, features, units=8, max_active=cap)
    tile = it.on_a_tile()[0]
    for n, state in enumerate(it.states()):
        found = tile.states[n, : tile.sizes[n]].tolist()
        assert found == sorted(set(found)) and len(found) <= cap
        rivals = [{*state, h} for h in range(8) if len(state) < cap]
        assert it.cost(n, found) <= min(it.cost(n, other) for other in [state, *rivals])
        seen = ~np.isnan(it.Y[n])
        assert np.array_equal(tile.means[n, :features][seen], reference.mean_of(it.W, found)[seen])


@pytest.mark.parametrize(("signed", "units"), [(False, 900), (True, 30), (False, 5)])
def test_the_screen_lists_the_best_units_of_short_rows(signed, units):
    it = case(TILE, signed, True, 100, units)
    tile, changes, _ = it.on_a_tile()
    for n, state in enumerate(it.states()):
        listed = [h for h in tile.shortlists[:, n] if h != NONE]
        best = np.sort(np.delete(changes[n], state))[::-1][:8]
        assert not set(listed) & set(state) and len(set(listed)) == len(best)
        assert changes[n, listed] == pytest.approx(best, rel=2**-6)


def test_the_screen_of_long_rows_seldom_misses_the_best_unit():
    it = case(TILE, False, False, 1000, 200)
    it.engine.states[:] = VACANT
    tile, changes, _ = it.on_a_tile()
    useful = np.flatnonzero(changes.max(axis=1) > it.units.costs[0])
    assert len(useful) > 10
    assert sum(changes[n].argmax() not in tile.shortlists[:, n] for n in useful) <= 1


@CASES
def test_the_sums_of_a_visit(signed, missing, features):
    it = case(2500, signed, missing, features, units=4)  # more points a unit than a word holds
    (totals, tally), expected = it.visit(), np.zeros((4, 2, features))
    states = it.states()
    for n, state in enumerate(states):
        residual = np.nan_to_num(it.Y[n] - reference.mean_of(it.W, state))
        for unit in state:
            expected[unit] += it.wins(n, state, unit) * np.array([residual, np.ones(features)])
    assert np.array_equal(totals, expected) and tally.usage.max() > sums.ROOM
    assert tally.usage.tolist() == [sum(h in state for state in states) for h in range(4)]
    assert tally.scalars[0] == sum(it.error(n, state) for n, state in enumerate(states))
    assert tally.scalars[1] == np.isfinite(it.Y).sum()


def test_the_update_of_the_weights():
    rng = np.random.default_rng(0)
    weights, mass = rng.uniform(0, 9, (2, 5, 21)).astype(np.float32)
    counts = rng.integers(0, 4, (5, 21))
    totals = np.stack([counts * rng.integers(-900, 900, (5, 21)), counts], axis=1)
    behind = 0.6 * mass.astype(float) + counts
    seen = weights + rng.uniform(-1, 1, weights.shape).astype(np.float32)
    residuals = 0.01 * totals[:, 0] + counts * (seen - weights)
    expected = np.clip(weights + residuals / (behind + 0.25), 0.5, 8.0)
    how = sums.Stepping(0.6, 0.25, 0.01, 0.5, 8.0, np.ones(21, "f4"), seen)
    sums.update(totals, how, weights, mass)
    assert np.allclose(weights, expected) and np.allclose(mass, behind) and not totals.any()


def test_a_visit_draws_from_the_posterior_where_units_do_not_overlap():
    weights, y = np.float32(np.kron(np.eye(4), [2, 2])), np.float32([0, 0, 1, 1, 1.4, 1.4, 2, 2])
    it = Case(np.tile(y, (20_000, 1)), params_of(weights, 1.5, np.asarray(0.3)))
    exact = reference.posterior(y, weights, 1.5, 0.3, reference.all_states(4)).marginals
    assert exact[1] == pytest.approx(expit(np.log(0.3 / 0.7))) and np.ptp(exact) > 0.6
    assert it.visit(rounds=3)[1].usage / 20_000 == pytest.approx(exact, abs=0.02)


@CASES
def test_the_halves_of_each_unit(signed, missing, features):
    it = case(300, signed, missing, features)
    directions = np.zeros_like(it.units.weights)
    directions[:, :features] = np.random.default_rng(0).integers(-1023, 1024, (9, features))
    totals = it.engine.probe(
        it.params, range(300), directions, np.zeros((4, features), "f4")
    ).fields
    expected = np.zeros((22, 2, features))
    for n, state in enumerate(it.states()):
        for unit in state:
            wins, y = it.wins(n, state, unit), np.nan_to_num(it.Y[n])
            side = (wins * (y - it.W[unit])) @ directions[unit, :features] > 0
            expected[2 * unit + side] += wins * np.array([y, np.ones(features)])
    assert np.array_equal(totals, expected)
