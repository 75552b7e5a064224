"""Inference by search, against the enumeration of every state."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import Wanted
from mca_mpi.parts.binary import Binary
from tests.mca import reference
from tests.mca.problems import by_search, listed, params_of, problem, with_holes

ALL = Wanted(marginals=True, means=True, n_states=64)


def assert_is_the_posterior_of_its_states(rows, params, settings):
    found = infer(rows, params, settings, ALL, missing=True)
    for n, y in enumerate(rows):
        states = listed(found, n)
        assert len(set(states)) == len(states)
        assert all(list(s) == sorted(set(s)) and len(s) <= settings.max_active for s in states)
        own = reference.posterior(y, params.weights, params.noise.sigma, params.prior.pi, states)
        means = np.array([reference.mean_of(params.weights, list(state)) for state in states])
        assert found.evidence[n] == pytest.approx(own.evidence, rel=1e-9, abs=1e-8)
        assert found.errors[n] == pytest.approx(
            own.q @ own.errors / 2 / params.noise.sigma**2, rel=1e-7, abs=1e-9
        )
        assert np.allclose(np.exp(found.log_probabilities[n, : len(states)]), own.q, atol=1e-7)
        assert np.allclose(found.marginals[n], own.marginals, atol=1e-6)
        assert np.allclose(found.means[n], own.q @ means, atol=1e-5 * np.abs(means).max())
        assert (np.diff(found.log_probabilities[n, : len(states)]) <= 0).all()
    return found


@pytest.mark.parametrize(
    ("signed", "missing", "cap", "sigma"),
    [(False, False, 8, 1.5), (False, True, 2, 1.5), (True, True, 8, 1.5), (False, False, 8, 5.0)],
)
def test_against_enumeration(signed, missing, cap, sigma):
    rows, params = problem(100, 8, signed=signed, noise=sigma, sigma=sigma, active=3)
    rows = with_holes(rows) if missing else rows
    params = replace(params, prior=Binary(np.linspace(0.2, 0.5, 8)))
    settings = by_search(units=8, signed=signed, max_active=cap, unit_priors=True)
    found = assert_is_the_posterior_of_its_states(rows, params, settings)
    states = [state for state in reference.all_states(8) if len(state) <= cap]
    exact = [reference.posterior(y, params.weights, sigma, params.prior.pi, states) for y in rows]
    lost = np.array([point.evidence for point in exact]) - found.evidence
    assert lost.min() > -1e-8 and np.median(lost) < (0.5 if sigma > 2 else 1e-3)
    assert sum(listed(found, n)[0] == states[exact[n].q.argmax()] for n in range(100)) >= 95


@given(
    st.integers(1, 12), st.integers(1, 70), st.integers(1, 12), st.booleans(), st.integers(0, 99)
)
def test_any_small_model_even_with_equal_units(units, features, cap, signed, seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-2 * signed, 3, (units, features)).astype(np.float32)
    weights[-1] = weights[0]
    weights[weights < 0] *= 1.25
    rows = with_holes(rng.normal(1, 2 + 50 * (seed % 5 == 0), (3, features)).astype(np.float32))
    params = params_of(
        weights, 10 ** rng.uniform(-1, 1), np.asarray(rng.uniform(0.02, 0.9)), signed
    )
    settings = by_search(units=units, signed=signed, max_active=cap)
    assert_is_the_posterior_of_its_states(rows, params, settings)


def test_a_row_does_not_depend_on_the_others_or_on_threads():
    rows, params = problem(300, 30, 200)
    rows[7] *= 1e6
    settings = by_search(units=30)
    together, order = infer(rows, params, settings, ALL, threads=3), np.arange(299, 7, -3)
    apart = infer(rows[order], params, settings, ALL)
    for name, values in list(vars(apart).items())[:-1]:  # the last lists outliers
        assert np.array_equal(values, getattr(together, name)[order]), name
    assert infer(rows[:0], params, settings, ALL).marginals.shape == (0, 30)


def test_rows_far_larger_than_the_weights_find_their_best_states():
    rows, params = problem(60, 8, signed=True)
    rows, states = 12 * rows, reference.all_states(8)
    found = infer(rows, params, by_search(units=8, signed=True), ALL)
    exact = [
        reference.posterior(y, params.weights, params.noise.sigma, params.prior.pi, states)
        for y in rows
    ]
    assert sum(listed(found, n)[0] == states[exact[n].q.argmax()] for n in range(60)) >= 50


def test_64_causes_at_once():
    weights = 10 * np.eye(100, dtype=np.float32)
    rows = np.float32([10 * (np.arange(100) < count) for count in (64, 100)])
    found = infer(rows, params_of(weights, 1.0, np.asarray(0.1)), by_search(units=100), ALL)
    assert listed(found, 0)[0] == tuple(range(64)) and len(listed(found, 1)[0]) == 64
