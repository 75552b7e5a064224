"""One iteration against the float64 reference, on the CPU and, where there is one, on a GPU."""

from dataclasses import replace

import numpy as np
import pytest

from mca_mpi.mca.settings import Settings
from mca_mpi.parts.binary import Binary
from tests.mca import reference
from tests.mca.problems import assert_iteration_matches, needs_gpu, params_of, problem

SMALL = Settings(n_units=9, n_candidates=5, max_active=3, prune=0.0, cut="none")
WIDE = Settings(n_units=45, n_candidates=10, max_active=4, prune=0.0, cut="none")

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.mark.parametrize("selection", ["l1", "l2", "greedy"])
@pytest.mark.parametrize("cut", ["none", "full"])
@pytest.mark.parametrize(("settings", "n", "features"), [(SMALL, 60, 37), (WIDE, 16, 150)])
def test_noisy_data_with_negative_values(settings, n, features, selection, cut, device):
    Y, params = problem(n, settings.n_units, features, sigma=features**0.5 * 0.7, active=3.5)
    assert Y.min() < 0
    settings = replace(settings, selection=selection, cut=cut)
    state = assert_iteration_matches(Y, params, settings, device=device)
    assert (state.history[0].n_used < n) == (cut == "full")


@pytest.mark.parametrize("selection", ["l1", "l2"])
@pytest.mark.parametrize("settings", [SMALL, WIDE])
def test_tied_weights_and_unused_units(settings, selection, device):
    Y, params = problem(20, settings.n_units, 40, sigma=3.0)
    W = np.maximum(np.round(params.weights), 1)
    W[1], W[-1] = W[0], 60
    start = params_of(W, params.noise.sigma, params.prior.pi)
    settings = replace(settings, selection=selection)
    state = assert_iteration_matches(np.round(Y), start, settings, device=device)
    assert state.usage[-1] == 0
    assert np.array_equal(state.params.weights[-1], W[-1])


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("unit_priors", [False, True])
@pytest.mark.parametrize("missing", [False, True])
def test_untruncated_equals_full_enumeration(signed, unit_priors, missing, device):
    Y, params = problem(25, 8, 33, signed=signed)
    if unit_priors:
        params = replace(params, prior=Binary(np.linspace(0.05, 0.6, 8)))
    if missing:
        Y[np.random.default_rng(1).random(Y.shape) < 0.3] = np.nan
        Y[0] = np.nan
    settings = Settings(8, 8, 8, prune=0.0, cut="full", unit_priors=unit_priors)
    settings = replace(settings, signed=signed, selection="greedy" if signed else "l2")
    assert_iteration_matches(Y, params, settings, [reference.all_states(8)] * len(Y), device)


def test_truncated_with_a_prior_for_each_unit(device):
    Y, params = problem()
    params = replace(params, prior=Binary(np.linspace(0.05, 0.6, 9)))
    assert_iteration_matches(Y, params, replace(SMALL, unit_priors=True, cut="full"), device=device)


@pytest.mark.parametrize(
    ("selection", "signed"), [("l1", False), ("l2", False), ("greedy", False), ("greedy", True)]
)
@pytest.mark.parametrize("missing", [False, True])
def test_selection_in_rounds_and_over_observed_values(selection, signed, missing, device):
    Y, params = problem(30, signed=signed)
    if missing:
        Y[np.random.default_rng(1).random(Y.shape) < 0.3] = np.nan
    settings = replace(SMALL, selection=selection, signed=signed, greedy_rounds=3)
    assert_iteration_matches(Y, params, settings, device=device)


@pytest.mark.parametrize("settings", [SMALL, WIDE])
def test_noise_far_below_the_signal(settings, device):
    Y, params = problem(20, settings.n_units, 64, noise=0.01, sigma=0.012, active=1.0)
    assert_iteration_matches(Y, params, settings, device=device)


def test_flat_posterior_of_the_first_iteration(device):
    Y, _ = problem(14, 45, 70)
    W = np.abs(Y).mean(0) * (1 + 0.005 * np.random.default_rng(0).standard_normal((45, 70)))
    start = params_of(W.astype(np.float32), float(Y.std()), np.asarray(2 / 45))
    assert_iteration_matches(Y, start, WIDE, device=device)


def test_pruning_leaves_states_out_of_the_weights_only(device):
    Y, params = problem(sigma=6.0)
    pruned = assert_iteration_matches(Y, params, replace(SMALL, prune=0.05), device=device).params
    whole = assert_iteration_matches(Y, params, SMALL, device=device).params
    assert (pruned.noise.sigma, pruned.prior.pi) == (whole.noise.sigma, whole.prior.pi)
    assert np.abs(pruned.weights - whole.weights).max() > 1e-2


@pytest.mark.parametrize(
    ("units", "candidates", "active", "features"),
    [(1, 1, 1, 1), (2, 2, 2, 3), (6, 3, 1, 32), (24, 20, 2, 9), (14, 12, 4, 260)],
)
def test_extreme_sizes(units, candidates, active, features, device):
    Y, params = problem(8, units, features, active=1.0)
    settings = Settings(units, candidates, active, prune=0.0, cut="none")
    assert_iteration_matches(Y, params, settings, device=device)


@pytest.mark.parametrize("factor", [1e-11, 1e-4, 1e4, 1e13])
def test_any_units(factor, device):
    Y, params = problem(20)
    start = params_of(
        params.weights * np.float32(factor), params.noise.sigma * factor, params.prior.pi
    )
    assert_iteration_matches(Y * np.float32(factor), start, SMALL, device=device)
