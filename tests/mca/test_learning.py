"""The schedule, the prior, the start, and what whole runs find."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from mca_mpi.analysis.comparison.recovery import all_bars_found
from mca_mpi.data.preprocess.signs import Split
from mca_mpi.data.synthetic import generate
from mca_mpi.mca import em
from mca_mpi.mca.published import cap, schedule
from mca_mpi.mca.published.refine import refine
from mca_mpi.mca.published.states import multi_unit_states
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.shares import Shares
from tests.mca import reference
from tests.mca.problems import assert_iteration_matches, params_of, problem

pytestmark = pytest.mark.learning
ALONE = Comm()


def learner_for(rows, settings):
    return em.open_learner(Shard.of(rows, ALONE), settings, em.Hardware(), ALONE)


@given(st.integers(0, 10_000), st.integers(1, 5), st.integers(0, 3), st.integers(1, 70))
def test_random_problems_match_the_reference(seed, candidates, spare_units, features):
    rows, params = problem(6, candidates + spare_units, features, seed=seed)
    settings = Settings(candidates + spare_units, candidates, 1 + seed % candidates, prune=0.0)
    assert_iteration_matches(rows, params, settings)


@given(st.lists(st.floats(1e-6, 0.99), min_size=1, max_size=12), st.integers(1, 12))
def test_tail_of_the_prior(pi, max_active):
    expected = reference.count_distribution(pi)[max_active + 1 :].sum()
    assert cap.tail(np.array(pi), max_active) == pytest.approx(expected, rel=1e-9, abs=0)


def test_the_prior_far_from_the_truncation():
    assert cap.tail(np.full(400, 1e-6), 4) == pytest.approx(binom.sf(4, 400, 1e-6), rel=1e-9)
    assert cap.truncation_factors(np.full(5000, 0.5), 4) == pytest.approx(625, rel=0.01)


@given(st.integers(1, 9), st.integers(1, 9))
def test_states_and_their_families(n_candidates, max_active):
    states = multi_unit_states(n_candidates, max_active)
    listed = [tuple(row[:size]) for row, size in zip(states.members, states.sizes, strict=True)]
    assert listed == sorted(reference.truncated_states(0, range(n_candidates), max_active)[1:])
    rebuilt = [
        (number, (*sorted(set(row[:-8])), last))
        for row in states.families()
        for last, number in zip(row[-8:-4], row[-4:], strict=True)
        if number >= 0
    ]
    assert sorted(rebuilt) == list(enumerate(listed))


def test_schedule():
    settings = Settings(n_iterations=6)
    assert [schedule.ramp(t, settings) for t in range(7)] == [0, 0, 0.5, 1, 1, 1, 1]


def test_the_start_and_the_weight_noise():
    rows = np.random.default_rng(0).gamma(2, 2, (200, 50)).astype(np.float32)
    learner = learner_for(rows, Settings())
    start = em.first_state(learner).params
    assert (start.weights / rows.mean(0) - 1).std() == pytest.approx(0.005, rel=0.05)
    assert (
        start.noise.sigma == pytest.approx(np.sqrt(rows.var(0).mean())) and start.prior.pi == 0.02
    )
    settings = Settings(n_iterations=6, weight_noise=0.01)
    noisy = np.stack([start.weights] * 4)
    for iteration, weights in enumerate(noisy):
        schedule.add_noise(weights, iteration, settings, 0.0, Shares())
    levels = [(weights - start.weights).std() / start.weights.mean() for weights in noisy]
    assert levels == pytest.approx([0.01, 0.01, 0.005, 0], rel=0.05)
    assert not np.array_equal(noisy[0], noisy[1])


def test_the_statistics_do_not_depend_on_the_last_cut():
    rows, params = problem(300)
    fresh, used = (learner_for(rows, Settings(9, 5, 3)).e_step for _ in range(2))
    earlier, kept = np.random.default_rng(0).random((2, 300)) < 0.5
    used.accumulate(params, lambda _: earlier)
    sums = [engine.accumulate(params, lambda _: kept)[1].buffer for engine in (fresh, used)]
    assert np.array_equal(*sums)


@pytest.mark.parametrize(
    ("side", "noise", "factor"), [(5, 1, 1), (5, 2, 1e-4), (5, 2, 1e4), (8, 2, 1), (5, 0, 1)]
)
@pytest.mark.parametrize("seed", range(3))
def test_refinement_finds_all_bars(side, noise, factor, seed):
    options = {"patches": 2000, "patch_size": side, "seed": seed}
    options |= {"generator_noise": noise * factor, "generator_amplitude": 10 * factor}
    data = generate("bars", options, ALONE)
    settings = Settings(2 * side, 6, 4, 60, seed, refine=True)
    params = em.fit(Shard.of(data.rows, ALONE), settings, ALONE).params
    assert all_bars_found(params.weights, data.truth.weights)
    assert params.noise.sigma / factor == pytest.approx(noise, rel=0.1, abs=0.02 + (noise == 0))
    assert params.prior.pi * side == pytest.approx(1, rel=0.1)


def test_a_move_is_kept_only_if_the_free_energy_rises():
    data = generate("bars", {}, ALONE)
    learner = learner_for(data.rows, Settings(10, 6, 4, refine=True))
    right = params_of(np.maximum(data.truth.weights, 0.01), 2.0, np.asarray(0.2))
    kept, _, moved = refine(learner, right, 0)
    assert kept is right and moved == 0
    duplicated = params_of(right.weights[[0, 0, *range(2, 10)]], 2.0, right.prior.pi)
    mended, _, moved = refine(learner, duplicated, 0)
    assert moved and all_bars_found(mended.weights, data.truth.weights)
    before, after = (em.free_energy(learner.e_step, p, ALONE) for p in (duplicated, mended))
    assert after > before


@pytest.mark.parametrize("method", ["published", "search"])
def test_rows_held_in_another_form_give_the_same_bits(method):
    signed, _ = problem(700, signed=True)
    signed[::7, 3] = np.nan
    forms = Split(signed), np.maximum(np.hstack([signed, -signed]), 0)
    settings, alone = Settings(9, 5, 2, 10, refine=True, method=method), Comm()
    ours, plain = (em.fit(Shard.of(rows, alone, True), settings, alone) for rows in forms)
    assert np.array_equal(ours.params.weights, plain.params.weights)
