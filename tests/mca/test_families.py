"""The sum, Poisson noise and missing values: against enumeration, and what they learn."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from threadpoolctl import threadpool_limits

from mca_mpi import MCA
from mca_mpi.analysis.comparison.recovery import all_bars_found
from mca_mpi.bench.mca.prosper import old_numpy_names
from mca_mpi.compiled.cholesky import solve
from mca_mpi.data.synthetic import generate
from mca_mpi.mca import em
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.params import VACANT
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from mca_mpi.parallel.launch import lone_communicator
from mca_mpi.parts.binary import Binary
from mca_mpi.parts.summed import Sum
from tests.mca import families_reference as plain
from tests.mca.awkward import PAPERS
from tests.mca.problems import (
    POISSON,
    SUM,
    bits,
    by_search,
    listed,
    params_of,
    problem_of,
    with_holes,
)
from tests.mca.reference import all_states, truncated_states

ALL = Wanted(marginals=True, means=True, n_states=64)
HOLES = pytest.mark.parametrize("missing", [False, True])
FAMILIES = pytest.mark.parametrize("family", [SUM, POISSON], ids=["sum", "poisson"])
DRAWN = {
    "max": {},
    "sum": {"generator_combine": "sum"},
    "poisson": {"generator_background": 0.5, "generator_amplitude": 5},
}


def assert_no_bit_changes(rows, settings):
    """By threads, sparse rows, or a stop after every pass."""
    state = None
    for until in range(1, settings.n_iterations + 1):
        held = sparse.csr_array(rows) if until % 2 else rows
        state = fit(held, settings, state, until, threads=until % 3 + 1)
        state = replace(state, memory=state.memory.gathered(Comm()))
    assert bits(state) == bits(fit(rows, settings))


def published_sum(**options):
    return Settings.chosen(
        SUM | {"method": "published", "weight_noise": 0, "cut": "none", "prune": 0} | options, {}
    )


def fit(rows, settings, start=None, until=None, threads=1):
    shard = Shard.of(rows, Comm(), settings.missing)
    return em.fit(shard, settings, Comm(), start=start, until=until, hardware=Hardware(threads))


def assert_is_the_posterior_of_its_states(rows, params, settings):
    found = infer(rows, params, settings, ALL)
    for n, y in enumerate(rows):
        own = plain.posterior(y, params, listed(found, n))
        assert len(set(listed(found, n))) == len(own.q)
        assert found.evidence[n] == pytest.approx(own.evidence, rel=1e-9, abs=1e-8)
        assert np.allclose(found.marginals[n], own.marginals, atol=1e-6)
        assert np.allclose(found.means[n], own.q @ own.means, atol=1e-5 * np.abs(own.means).max())
    return found


@FAMILIES
@HOLES
def test_search_against_enumeration(family, missing):
    rows, params = problem_of(family, 100, 8, missing=missing)
    params, states = replace(params, prior=Binary(np.linspace(0.2, 0.5, 8))), all_states(8)
    settings = by_search(units=8, unit_priors=True, missing=missing, **family)
    found = assert_is_the_posterior_of_its_states(rows, params, settings)
    exact = [plain.posterior(y, params, states) for y in rows]
    lost = np.array([point.evidence for point in exact]) - found.evidence
    assert lost.min() > -1e-8 and np.median(lost) < 1e-3
    assert sum(listed(found, n)[0] == states[exact[n].q.argmax()] for n in range(100)) >= 98


@FAMILIES
@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 12), st.integers(0, 99))
def test_any_small_model_at_any_scale(family, units, features, cap, seed):
    size = 10.0 ** (seed % 7 - 2)
    rows, params = problem_of(family, 3, units, features, seed, missing=seed % 2 == 1, size=size)
    settings = by_search(units=units, max_active=cap, missing=seed % 2 == 1, **family)
    assert_is_the_posterior_of_its_states(rows, params, settings)


@pytest.mark.parametrize("size", [0.1, 30, 3000])
def test_low_and_high_counts_find_their_best_states(size):
    rows, params = problem_of(POISSON, 60, 8, 200, size=size)
    found, states = infer(rows, params, by_search(units=8, **POISSON), ALL), all_states(8)
    best = [states[plain.posterior(y, params, states).q.argmax()] for y in rows]
    assert sum(listed(found, n)[0] == best[n] for n in range(60)) >= 58


@HOLES
@pytest.mark.parametrize("sigma", [0.01, 1.5, 6.0])
def test_the_published_sum_against_enumeration(missing, sigma):
    rows, params = problem_of(SUM, 40, 7, missing=missing, sigma=sigma)
    settings = published_sum(units=7, max_active=7, missing=missing)
    found = infer(rows, params, settings, ALL)
    exact = [plain.posterior(y, params, all_states(7)) for y in rows]
    assert np.allclose(found.evidence, [point.evidence for point in exact], rtol=1e-4, atol=1e-2)
    assert np.allclose(found.marginals, [point.marginals for point in exact], atol=1e-3)
    assert np.allclose(found.means, [point.q @ point.means for point in exact], atol=1e-2)


@HOLES
@pytest.mark.parametrize("rounds", [1, 3])
def test_a_published_step_of_the_sum(missing, rounds):
    rows, params = problem_of(SUM, 80, 11, missing=missing, sigma=5.0)
    sizes = {"units": 11, "candidates": 6, "max_active": 3, "greedy_rounds": rounds}
    settings = published_sum(iterations=1, missing=missing, **sizes)
    chosen = infer(rows, params, settings, Wanted(candidates=True)).candidates
    best = [plain.greedy(y, params, 6, rounds) for y in rows]
    assert (chosen == best).all(axis=1).sum() >= 79  # rounding may swap two that nearly tie
    weights, sigma = plain.summed_step(rows, params, [truncated_states(11, c, 3) for c in chosen])
    found = fit(rows, settings, params).params
    assert np.abs(found.weights - weights).max() < 1e-4 * np.abs(weights).max()
    assert found.noise.sigma == pytest.approx(sigma, rel=1e-4)


def test_the_cut_takes_points_out_of_a_sum_exactly():
    rows, params = problem_of(SUM, 200, missing=True, sigma=3.0)
    settings = published_sum(units=9, max_active=2, iterations=1, missing=True)
    cut = fit(rows, replace(settings, cut="full"), params)
    kept = np.argsort(-infer(rows, params, settings).evidence)[: cut.history[0].n_used]
    assert len(kept) < 150
    assert np.allclose(cut.params.weights, fit(rows[kept], settings, params).params.weights)


def test_a_step_of_the_sum_agrees_with_prosper():
    rows, params = problem_of(SUM, 150, 9, 20, sigma=5.0)
    settings = published_sum(units=9, candidates=5, max_active=3, iterations=1)
    chosen = infer(rows, params, settings, Wanted(candidates=True)).candidates
    with old_numpy_names():
        theirs = pytest.importorskip("prosper.em.camodels.bsc_et", reason="needs ProSper")
        schedule = pytest.importorskip("prosper.em.annealing").LinearAnnealing(1)
        schedule["T"] = [(0, 1.0), (-1, 1.0)]
        model = theirs.BSC_ET(20, 9, 5, 3, comm=lone_communicator())
        start = {
            "W": params.weights.T.astype(float),
            "sigma": params.noise.sigma,
            "pi": float(params.prior.pi),
        }
        data = {"y": rows.astype(float), "candidates": chosen}
        expected = model.M_step(schedule, start, model.E_step(schedule, start, data), data)
    found = fit(rows, settings, params).params
    assert np.abs(found.weights - expected["W"].T).max() < 1e-4 * np.abs(found.weights).max()
    assert (found.noise.sigma, found.prior.pi) == pytest.approx(
        (expected["sigma"], expected["pi"]), rel=1e-5
    )


@given(st.integers(1, 40), st.integers(1, 70), st.integers(0, 99))
def test_the_solve_even_of_units_that_are_never_on_or_always_together(units, features, seed):
    rng = np.random.default_rng(seed)
    on = rng.random((60, units)) < 0.3
    on[:, 0], on[:, units // 2] = on[:, -1], False
    pairs, right = on.T @ on.astype(float), rng.standard_normal((units, features))
    expected = np.linalg.solve(pairs + 0.25 * np.eye(units), right)
    assert np.allclose(solve(np.tril(pairs), 0.25, right), expected, atol=1e-9)
    assert np.allclose(solve(np.tril(pairs), 0.25, right, np.float32), expected, atol=1e-4)


@FAMILIES
@HOLES
def test_the_update_and_the_free_energy_of_one_batch(family, missing):
    rows, start = problem_of(family, 120, missing=missing)
    state = fit(rows, by_search(units=9, iterations=1, missing=missing, **family), start)
    states = [tuple(int(h) for h in on if h != VACANT) for on in state.memory.states]
    points = [plain.posterior(y, start, [on]) for y, on in zip(rows, states, strict=True)]
    assert state.history[0].free_energy == pytest.approx(
        np.mean([point.evidence for point in points]), rel=1e-3
    )
    on, means = (np.vstack([getattr(point, name) for point in points]) for name in ("on", "means"))
    if family is SUM:
        step = np.linalg.solve(
            on.T @ (1.0 * on) + 2 * np.eye(9), on.T @ np.nan_to_num(rows - means)
        )
        assert np.abs(state.params.weights - start.weights - step).max() < 0.03
        return
    levels = np.log(means / start.noise.background)
    owns = np.log(np.maximum(start.weights / start.noise.background, 1))
    near = start.noise.background + 3 * np.sqrt(
        start.noise.background * (1 + 1 / (120 * start.prior.pi))
    )
    for old, new, wins in zip(
        [*start.weights, start.noise.background],
        [*state.params.weights, state.params.noise.background],
        [*(on.T[:, :, None] & (owns[:, None] >= levels * 15 / 16)), means <= near],
        strict=True,
    ):
        wins = wins & (rows == rows)
        expected = ((wins * np.nan_to_num(rows)).sum(axis=0) + 2 * old) / (wins.sum(axis=0) + 2)
        assert np.isclose(new, expected, rtol=1e-4, atol=0.005).mean() > 0.9  # the rest nearly tie


@pytest.mark.parametrize(
    ("drawn", "family", "holes"),
    [("sum", SUM, 0), ("poisson", POISSON, 0), ("max", {}, 0.4), ("sum", SUM, 0.4)],
)
def test_bars(drawn, family, holes):
    found = 0
    for seed in range(10):
        data = generate("bars", DRAWN[drawn] | {"seed": seed}, Comm())
        rows = with_holes(data.rows, holes)
        params = fit(rows, by_search(units=10, seed=seed, missing=holes > 0, **family)).params
        least = 0.5 * (drawn == "poisson")
        found += all_bars_found(params.weights, np.maximum(data.truth.weights, least))
        noise = params.noise.background.mean() * 4 if least else params.noise.sigma
        assert (noise, 10 * params.prior.pi) == pytest.approx((2, 2), rel=0.1)
    assert found >= 9


def test_the_background_does_not_sink_where_no_point_is_empty():
    drawn = DRAWN["poisson"] | {"patch_size": 12, "generator_pi_h": 7}
    params = fit(generate("bars", drawn, Comm()).rows, by_search(units=24, **POISSON)).params
    assert params.noise.background.mean() == pytest.approx(0.5, rel=0.05)


@pytest.mark.learning
def test_the_published_method_finds_summed_bars():
    runs = [generate("bars", DRAWN["sum"] | {"seed": seed}, Comm()) for seed in range(3)]
    fits = [MCA(10, method="published", **SUM).fit(data.rows).components_ for data in runs]
    assert sum(all_bars_found(weights, runs[0].truth.weights) for weights in fits) >= 2


@pytest.mark.parametrize("rule", ["max", "sum"])
def test_the_rule_that_drew_the_data_wins(rule):
    for seed in range(3):
        rows = generate("bars", DRAWN[rule] | {"seed": seed, "patches": 1300}, Comm()).rows
        scores = {
            combine: MCA(10, **PAPERS | {"combine": combine}).fit(rows[300:]).score(rows[:300])
            for combine in ("max", "sum")
        }
        assert scores.pop(rule) > scores.popitem()[1] + 1


def test_hidden_counts_of_genes_are_predicted_better_than_by_their_means(test_data):
    from scipy.io import mmread
    from scipy.stats import poisson

    counts = mmread(test_data / "singlecell/10x_mtx/matrix.mtx.gz").toarray().T
    hidden = np.random.default_rng(0).random(counts.shape) < 0.2
    seen = np.ma.array(counts, mask=hidden)
    rates = MCA(10, missing=True, **PAPERS | POISSON).fit(seen).reconstruct(seen)
    means = (seen.sum(axis=0).data + 0.5) / seen.count(axis=0)
    ours, theirs = (poisson.logpmf(counts, it)[hidden].mean() for it in (rates, means))
    assert ours > theirs + 0.005


@pytest.mark.parametrize("frozen", ["W", "background", "pi"])
def test_a_frozen_parameter_of_counts_stays_and_the_others_move(frozen):
    rows, start = problem_of(POISSON, 300)
    params = fit(rows, by_search(units=9, iterations=4, freeze=(frozen,), **POISSON), start).params
    for name in ("W", "background", "pi"):
        same = np.allclose(params.stored()[name], start.stored()[name], atol=1e-4)  # the floor
        assert same == (name == frozen)


@FAMILIES
@pytest.mark.parametrize(("n", "features", "units"), [(1, 1, 1), (3, 5, 7), (40, 33, 450)])
def test_odd_sizes(family, n, features, units):
    rows = np.random.default_rng(0).poisson(3, (n, features)).astype(np.float32) + 1
    state = fit(rows, by_search(units=units, iterations=9, **family))
    assert np.isfinite(state.params.weights).all()
    assert np.isfinite([step.free_energy for step in state.history]).all()


@pytest.mark.parametrize(
    "options", [SUM, SUM | {"method": "published", "refine": True}, POISSON | {"missing": True}]
)
def test_threads_and_stops_change_no_bit(options):
    settings = Settings.chosen({"method": "search", "units": 20, "iterations": 9} | options, {})
    family, state = POISSON if settings.noise.discrete else SUM, None
    rows = problem_of(family, 3000, 20, missing=settings.missing)[0]
    whole = fit(rows, settings)
    for until in range(1, 10):
        with threadpool_limits(until % 2 + 1):
            state = fit(rows, settings, state, until, threads=until % 3 + 1)
        state = replace(state, memory=state.memory and state.memory.gathered(Comm()))
    assert bits(state) == bits(whole)


@FAMILIES
def test_samples_and_gains_follow_the_model(family):
    params = problem_of(family, 1)[1]
    points, causes = params.sample(range(3000), 0)
    means = np.array([plain.mean_of(params, np.flatnonzero(on)) for on in causes])
    assert np.allclose(params.sample(range(3000), 0, noise=False)[0], means, atol=1e-4)
    scaled = (points - means) / (params.noise.sigma if family is SUM else np.sqrt(means))
    assert (scaled.mean(), scaled.var()) == pytest.approx((0, 1), abs=0.03)
    even = replace(params, prior=Binary(np.asarray(0.5)))
    both = [plain.posterior(points[0], even, [state]).evidence for state in ((3,), ())]
    gain = params.gains(points[:1], params.alone()[3:4]).sum()
    assert gain == pytest.approx(both[0] - both[1], rel=1e-5)


def test_a_row_of_holes_has_the_prior_for_its_posterior():
    params = params_of(np.eye(3, dtype=np.float32), 1.0, 0.25, rule=Sum)
    settings = published_sum(units=3, missing=True)
    found = infer(np.full((1, 3), np.nan, np.float32), params, settings, ALL)
    assert np.allclose(found.evidence, 0, atol=1e-5) and np.allclose(found.means, 0.25, atol=1e-5)
