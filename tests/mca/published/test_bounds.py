"""What is ruled out in bytes is negligible, by a plain float64 evaluation of every state."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mca_mpi.compiled import quads
from mca_mpi.data.preprocess.signs import Split
from mca_mpi.mca.em import fit
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.published.cpu import coarse, engine, packed
from mca_mpi.mca.published.cpu.arrays import UNUSED
from mca_mpi.mca.published.cpu.bounds import NEGLIGIBLE
from mca_mpi.mca.published.cpu.packed import Packed
from mca_mpi.mca.published.cpu.tile import Tile
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from mca_mpi.parts.binary import Binary
from tests.mca import reference
from tests.mca.problems import assert_iteration_matches, bits, listed, problem

pytestmark = pytest.mark.skipif(not quads.AVAILABLE, reason="needs AVX2 or AVX-512")
SCALE = 2.0**-8
LEAST_SPREAD = packed._LEAST_SPREAD


@pytest.fixture(autouse=True, scope="module")
def bytes_even_where_they_do_not_pay():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packed, "_LEAST_SPREAD", 0)
        yield


def tile_of(Y, params, settings):
    model = Packed(settings, Y.shape[1], SCALE, False)
    model.update(params)
    tile = Tile(model, len(Y), False)
    tile.evaluate(Y)
    return tile


def evaluated(Y, params, settings):
    """For each point and state: the kernel's error or NaN, the true one, and its log q."""
    tile = tile_of(Y, params, settings)
    model, W, errors, log_q = tile.model, params.weights.astype(float), [], []
    ours = tile.points.errors[:, np.r_[: len(W), model.first_multi : model.empty + 1]].astype(float)
    slots = [row[:size] for row, size in zip(model.states.members, model.states.sizes, strict=True)]
    for y, units in zip(Y.astype(float), tile.points.candidates, strict=True):
        if settings.selection == "l1":
            scores = np.maximum(W - np.maximum(y, 0), 0).sum(axis=1)
            assert len(set(units)) == len(units)
            assert scores[units].max() <= np.sort(scores)[len(units) - 1] + 1e-6 * W.sum(1).max()
        states = [*([h] for h in range(len(W))), *(units[it] for it in slots), []]
        errors.append([((W[it].max(axis=0, initial=0) - y) ** 2).sum() for it in states])
        joint = [params.log_prior.odds[it].sum() for it in states]
        joint -= np.array(errors[-1]) / 2 / params.noise.sigma**2
        log_q.append(joint - joint.max())
    return np.where(ours < UNUSED / 2, ours / SCALE**2, np.nan), np.array(errors), np.array(log_q)


@given(
    seed=st.integers(0, 10_000),
    sizes=st.sampled_from([(10, 4), (10, 10), (7, 3), (10, 3), (16, 2)]),
    features=st.integers(256, 600),
    sigma=st.sampled_from([0.05, 1.0, 3.0, 10.0]),
    selection=st.sampled_from(["l1", "l2"]),
    twists=st.sets(st.sampled_from(["priors", "ties", "twins", "dead", "outliers", "zeros"])),
)
def test_no_state_that_matters_is_left_out(seed, sizes, features, sigma, selection, twists):
    (Y, params), rng = problem(4, 30, features, seed=seed, sigma=sigma), np.random.default_rng(seed)
    if "priors" in twists:
        params = replace(params, prior=Binary(rng.uniform(1e-4, 0.99, 30)))
    if "twins" in twists:  # which differ by less than a step
        params.weights[10:] = params.weights[rng.integers(10, size=20)]
        params.weights[10:] *= rng.uniform(0.99, 1.01, (20, features))
    if "dead" in twists:  # so that too many are close to the last place
        params.weights[5:] *= 1e-3
    if "ties" in twists:
        params = replace(params, weights=np.round(params.weights / 2) * 2)
    if "outliers" in twists:
        Y[rng.random(Y.shape) < 0.01] *= 5
    if "zeros" in twists:
        Y[0], Y[1:, features // 3 :] = 0, Y[1:, features // 3 :].clip(0)
    settings = Settings(30, *sizes, selection=selection, unit_priors="priors" in twists)
    ours, true, log_q = evaluated(Y, params, settings)
    kept = ~np.isnan(ours)
    assert (log_q[~kept] < -NEGLIGIBLE).all()
    np.testing.assert_allclose(ours[kept], true[kept], rtol=1e-4, atol=1e-5 * true.max())


@pytest.mark.parametrize(("sigma", "least", "most"), [(1.5, 0.001, 0.02), (100.0, 1, 1)])
def test_few_states_are_evaluated_unless_the_posterior_is_flat(sigma, least, most):
    Y, params = problem(20, 45, 300, sigma=sigma)
    found = evaluated(Y, params, Settings(45, 10, 4, selection="l1"))[0]
    assert least <= np.isfinite(found).mean() <= most


@pytest.mark.parametrize(("sigma", "in_bytes"), [(1.5, True), (4.0, False)])
def test_units_that_the_noise_hardly_tells_apart_are_left_to_float32(monkeypatch, sigma, in_bytes):
    problem_ = *problem(20, 45, 300, sigma=sigma), Settings(45, 10, 4, selection="l1")
    assert np.isnan(evaluated(*problem_)[0]).any()
    monkeypatch.setattr(packed, "_LEAST_SPREAD", LEAST_SPREAD)
    assert np.isnan(evaluated(*problem_)[0]).any() == in_bytes


def test_the_estimates_are_the_errors_of_the_rounded_values_and_within_their_margin():
    Y, params = problem(40, 45, 333)
    Y[:, 100:200] = 0
    tile = tile_of(
        Y := Y.clip(0, params.weights.max()), params, Settings(45, 10, 4, selection="l1")
    )
    model, step = tile.model, tile.model.step / SCALE
    errors, scores = np.zeros((2, 40, model.first_multi), np.float32)
    coarse.overlaps(model.coarse, model.step, tile._coarse, errors, scores)
    W, y = (it.view(np.int8)[:, :333] + 64.0 for it in (model.coarse.rows[:45], tile._coarse.rows))
    for ours, true in ((W, params.weights), (y, Y)):
        assert np.abs(ours - (true / step + model.coarse.dither[:333] - 0.5)).max() < 0.501
    errors, scores = errors[:, :45] / SCALE**2, scores[:, :45] / SCALE
    np.testing.assert_allclose(errors, ((W - y[:, None]) ** 2).sum(2) * step**2, rtol=1e-4)
    expected = params.weights.sum(1) - np.minimum(W, y[:, None]).sum(2) * step
    assert np.ptp(scores - expected, axis=1).max() < 0.1 * step
    true = ((params.weights - Y[:, None].astype(float)) ** 2).sum(2)
    shares = np.abs(errors - true) / np.vectorize(coarse.error_margin.py_func)(true, step, 333)
    assert 0.1 < shares.max() < 1


@pytest.mark.parametrize("selection", ["l1", "l2"])
def test_an_iteration_matches_the_reference(selection):
    Y, params = problem(12, 70, 260, sigma=2.0)
    assert_iteration_matches(Y, params, Settings(70, 10, 3, selection=selection))


def test_the_bits_depend_neither_on_how_rows_are_held_nor_on_how_they_are_added(monkeypatch):
    signed, settings = (
        problem(150, 23, 131, signed=True)[0],
        Settings(23, 10, 3, n_iterations=6, selection="l1"),
    )
    found = bits(fit(Shard.of(Split(signed), Comm()), settings, Comm()))
    for share in (-1, 2):
        monkeypatch.setattr(engine, "_DENSE", share)
        halves = np.hstack([signed, -signed]).clip(0)
        assert bits(fit(Shard.of(halves, Comm()), settings, Comm())) == found


def test_the_runners_up_are_found_however_unlikely():
    (Y, params), settings = problem(5, 45, 300, sigma=1.5), Settings(45, 10, 4, selection="l1")
    found = infer(Y, params, settings, Wanted(candidates=True, n_states=30))
    assert np.array_equal(found.evidence, infer(Y, params, settings).evidence)
    assert (found.log_probabilities[:, -1] < -2 * NEGLIGIBLE).all()
    W = params.weights.astype(float)
    for n, y in enumerate(Y.astype(float)):
        states = reference.truncated_states(45, found.candidates[n], 4)
        costs = {
            tuple(it): ((reference.mean_of(W, list(it)) - y) ** 2).sum() / 2 / params.noise.sigma**2
            - len(it) * params.log_prior.odds[0]
            for it in states
        }
        best = sorted(costs.values())[:30]
        np.testing.assert_allclose([costs[it] for it in listed(found, n)], best, atol=0.02)
