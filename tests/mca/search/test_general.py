"""The general engine, for every rule and noise, against float64."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mca_mpi.analysis.comparison.recovery import cosines
from mca_mpi.data.synthetic import bars
from mca_mpi.mca import em
from mca_mpi.mca.engines import local_e_step, open_learner
from mca_mpi.mca.inference import infer
from mca_mpi.mca.params import VACANT, FitState
from mca_mpi.mca.search import engine
from mca_mpi.mca.settings import Hardware
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from mca_mpi.parts.binary import Binary
from tests.mca import families_reference as plain
from tests.mca.problems import POISSON, SUM, by_search, listed, params_of, problem, problem_of
from tests.mca.problems import with_holes as with_missing
from tests.mca.reference import all_states
from tests.mca.test_families import (
    ALL,
    assert_is_the_posterior_of_its_states,
    assert_no_bit_changes,
    fit,
)

MODELS = {"max": {}, "magnitude": {"signed": True}, "sum": SUM}
MODELS |= {"max of counts": POISSON, "sum of counts": SUM | POISSON}
EVERY = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
MISSING = pytest.mark.parametrize("missing", [False, True])


def general(model, **options):
    return by_search(fast_paths=False, **model, **options)


def posed(model, n, units=9, features=37, seed=0, missing=False):
    if model is SUM or "noise_model" in model:
        return problem_of(model, n, units, features, seed, missing)
    rows, params = problem(n, units, features, seed=seed, signed=bool(model), sigma=1.5)
    return with_missing(rows, 0.25 * missing), params


def bars_of(model, seed, height=8, background=0.5):
    rng = np.random.default_rng(seed)
    fields = (
        height
        * bars(5)
        * (np.linspace(-1.5, 2, 10)[::-1, None].round() + 0.6) ** (model == MODELS["magnitude"])
    )
    noise = np.full(25, background) if "noise_model" in model else height / 8
    truth = params_of(fields, noise, 0.2, rule=general(model).rule)
    means = np.array(
        [plain.mean_of(truth, np.flatnonzero(on)) for on in rng.random((1000, 10)) < 0.2]
    )
    return np.float32(rng.poisson(means) if np.ndim(noise) else rng.normal(means, noise)), truth


@EVERY
def test_one_place_chooses_the_engine(model):
    shard = Shard.of(np.ones((3, 4), np.float32), Comm())
    usual, plainest = (
        type(local_e_step(shard, it, Hardware())) for it in (by_search(**model), general(model))
    )
    assert plainest is engine.Engine and (usual is plainest) == (model == SUM | POISSON)


@EVERY
@MISSING
def test_inference_against_enumeration(model, missing):
    rows, params = posed(model, 100, 8, missing=missing)
    params, states = replace(params, prior=Binary(np.linspace(0.2, 0.5, 8))), all_states(8)
    settings = general(model, units=8, missing=missing)
    found = assert_is_the_posterior_of_its_states(rows, params, settings)
    exact = [plain.posterior(y, params, states) for y in rows]
    lost = np.array([point.evidence for point in exact]) - found.evidence
    assert lost.min() > -1e-8 and np.median(lost) < 0.02
    assert sum(listed(found, n)[0] == states[exact[n].q.argmax()] for n in range(100)) >= 95
    assert infer(rows, params, settings).evidence == pytest.approx(found.evidence, rel=1e-11)


@EVERY
@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 12), st.integers(0, 99))
def test_any_small_model(model, units, features, cap, seed):
    rows, params = posed(model, 3, units, features, seed, missing=seed % 2 == 1)
    settings = general(model, units=units, max_active=cap, missing=seed % 2 == 1)
    assert_is_the_posterior_of_its_states(rows, params, settings)


@EVERY
def test_the_screen_finds_the_causes_among_many(model):
    params = posed(model, 1, 150, 200)[1]
    rows, causes = params.sample(range(60), 0)
    found = infer(rows, params, general(model, units=150), ALL._replace(means=False))
    assert ((found.marginals > 0.5) == causes).all(axis=1).mean() > 0.9


@EVERY
@MISSING
def test_the_update_and_the_free_energy_of_one_batch(model, missing):
    rows, start = posed(model, 120, missing=missing)
    start = replace(start, weights=start.weights + np.float32(0.01))
    state = fit(rows, general(model, units=9, iterations=1, missing=missing), start)
    states = [tuple(int(h) for h in on if h != VACANT) for on in state.memory.states]
    points = [plain.posterior(y, start, [on]) for y, on in zip(rows, states, strict=True)]
    assert state.history[0].free_energy == pytest.approx(np.mean([it.evidence for it in points]))
    on, means = (np.vstack([getattr(it, name) for it in points]) for name in ("on", "means"))
    seen, residuals, weights = (
        rows == rows,
        np.nan_to_num(rows - means),
        start.weights.astype(float),
    )
    counts, is_counts = on.T @ (1.0 * seen), "noise_model" in model
    if model is SUM:
        behind = ((counts + 2) / (on.sum(axis=0)[:, None] + 2)).max(axis=0)
        step = np.linalg.solve(on.T @ (1.0 * on) + 2 * np.eye(9), on.T @ residuals) / behind
    elif "combine" in model:
        step = weights * (on.T @ (residuals / means)) / (counts + 2)
    else:
        resting = getattr(start.noise, "background", 0)
        at_rest = means <= resting + 3 * np.sqrt(resting * (1 + 1 / (120 * start.prior.pi)))
        at_rest &= is_counts
        wins = on.T[..., None] & seen & (at_rest | (abs(weights[:, None]) >= 15 / 16 * abs(means)))
        own = residuals + at_rest * (means - weights[:, None])
        step = (wins * own).sum(axis=1) / (wins.sum(axis=1) + 2)
    low = 0 if start.is_non_negative else -np.inf
    assert state.params.weights == pytest.approx(np.maximum(weights + step, low), abs=1e-4)
    assert state.params.prior.pi == pytest.approx((on.sum(axis=0).mean() + 0.1) / 120.2)
    if not is_counts:
        assert state.params.noise.sigma == pytest.approx(np.sqrt((residuals**2).sum() / seen.sum()))


@EVERY
def test_bars_are_found(model):
    found = 0
    for seed in range(4):
        rows, truth = bars_of(model, seed)
        params = fit(rows, general(model, units=10, seed=seed, iterations=25)).params
        found += cosines(truth.weights, params.weights).max(axis=1).min() > 0.97
    assert found >= 3


def test_counts_of_any_size():
    model = SUM | POISSON
    rows, truth = bars_of(model, 0, height=6e6, background=4e6)
    params = fit(rows, general(model, units=10)).params
    assert params.noise.background == pytest.approx(truth.noise.background, rel=0.2)
    assert cosines(truth.alone() - 4e6, params.alone() - params.resting).max(axis=1).min() > 0.95


@pytest.mark.parametrize("factor", [2.0**-60, 2.0**60])
def test_the_units_of_the_data_do_not_matter(factor):
    rows, settings = bars_of({}, 0)[0], general({}, units=10, iterations=12)
    usual, scaled = (fit(rows * np.float32(it), settings).params for it in (1, factor))
    assert cosines(usual.weights, scaled.weights / factor).max(axis=1).min() > 0.99
    assert scaled.noise.sigma / factor == pytest.approx(usual.noise.sigma, rel=0.02)


@EVERY
@pytest.mark.parametrize("fault", ["dead", "twice", "two in one"])
def test_a_wasted_unit_is_moved_to_the_cause_that_is_lacking(model, fault, monkeypatch):
    """Updates are held back, since on bars they would do it alone."""
    rows, truth = bars_of(model, 0)
    monkeypatch.setattr(type(truth.rule), "step", lambda rule, sums, _: 0 * sums.residuals)
    weights = np.float32(truth.weights)
    weights[0], weights[1] = {
        "dead": (0 * weights[0], weights[1]),
        "twice": (weights[7], weights[1]),
        "two in one": (0 * weights[0], (weights[0] + weights[1]) * 0.6),
    }[fault]
    state = fit(rows, general(model, units=10, iterations=11), replace(truth, weights=weights))
    assert cosines(truth.weights, state.params.weights).max(axis=1).min() > 0.9


@EVERY
def test_threads_stops_and_sparse_rows_change_no_bit(model):
    assert_no_bit_changes(posed(model, 2500, 12)[0], general(model, units=24, iterations=7))


def test_sparse_counts_are_never_made_dense_for_a_visit(monkeypatch):
    rows = sparse.csr_array(posed(SUM | POISSON, 300)[0])
    learner = open_learner(
        Shard.of(rows, Comm()), general(SUM | POISSON, units=9), Hardware(), Comm()
    )
    monkeypatch.setattr(type(learner.e_step.shard.rows), "read", None)
    assert np.isfinite(learner.scheduled(learner.start(None), 0).free_energy)


@pytest.mark.parametrize("fast_paths", [False, True])
def test_the_number_of_units_changes_during_a_run(fast_paths):
    (rows, truth), settings = (
        bars_of({}, 0),
        by_search(units=7, iterations=12, fast_paths=fast_paths),
    )
    learner = open_learner(Shard.of(rows, Comm()), settings, Hardware(), Comm())
    start = replace(truth, weights=np.float32(truth.weights[[0, 0, 1, 2, 3, 4, 5]]))
    update = learner.scheduled(learner.start(start), 0)
    users = (update.memory.states == 6).any(axis=1)
    update = learner.resized(update, np.arange(1, 7), np.float32(truth.weights[6:]))
    assert np.array_equal((update.memory.states == 5).any(axis=1), users) and users.any()
    state = FitState(update.params, (), update.usage, update.memory.gathered(Comm()))
    params = em.fit(learner.e_step.shard, settings, Comm(), start=state).params
    assert cosines(truth.weights, params.weights).max(axis=1).min() > 0.99
    assert infer(rows, params, settings, ALL).marginals.sum() / 1000 == pytest.approx(2, rel=0.1)
