"""Graded causes: inference against integration, calibration, and learning."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mca_mpi.analysis.comparison.recovery import cosines
from mca_mpi.bench.counts.generate import write_counts
from mca_mpi.compiled.matrices import leading_directions, orthogonalised, products
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import CODES
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.graded import learner
from mca_mpi.mca.search.graded.purify import completed
from mca_mpi.mca.search.graded.sample import Sample
from mca_mpi.mca.settings import Settings
from tests.data.helpers import read
from tests.mca.graded_problems import EVERY, MODELS, exact_posterior, graded, truth_of
from tests.mca.problems import with_holes
from tests.mca.test_families import assert_no_bit_changes, fit

SUMMED_COUNTS = MODELS["sum, poisson"]


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 70))
def test_products_and_bases(n, m, width):
    one, other = (np.random.default_rng(it).normal(size=(it, width)) for it in (n, m))
    assert products(one, other) == pytest.approx(one @ other.T, abs=1e-12)
    basis = orthogonalised(one)[:width]
    assert basis @ basis.T == pytest.approx(np.eye(len(basis)), abs=1e-9)
    spiked = one + 100 * np.outer(np.arange(1, n + 1), other[0] / np.linalg.norm(other[0]))
    first = leading_directions(spiked, 1, np.random.default_rng(0))[0]
    assert abs(first @ np.linalg.svd(spiked)[2][0]) == pytest.approx(1)


@EVERY
@pytest.mark.parametrize("missing", [False, True])
def test_inference_against_numerical_integration(model, missing):
    """The signal is weak, so that the grid resolves the posterior, and presence is in doubt."""
    params = truth_of(model, 2, 12, pi=0.4, height=0.2)
    rows = with_holes(params.sample(range(40), 1)[0], 0.2 * missing)
    found = infer(rows, params, graded(model, units=2, missing=missing), CODES)
    exact = exact_posterior(rows, params)
    assert np.abs(found.evidence - exact.evidence).mean() < 0.1
    assert np.abs(found.marginals - exact.presence).mean() < 0.03
    assert np.abs(found.amplitudes - exact.amplitudes).mean() < 0.15 * exact.errors.mean()
    assert np.abs(found.standard_errors - exact.errors).mean() < 0.25 * exact.errors.mean()


@EVERY
def test_presence_and_standard_errors_are_calibrated(model):
    params = truth_of(model, 10, 60, height=0.3)
    rows, causes = params.sample(range(1500), 1)
    found = infer(rows, params, graded(model, units=10), CODES)
    sure = found.marginals > 0.99
    distances = np.abs(found.amplitudes - causes)[sure] / found.standard_errors[sure]
    assert 0.91 < (distances < 1.96).mean() < 0.98
    in_doubt = (found.marginals > 0.1) & (found.marginals < 0.9)
    assert (causes != 0)[in_doubt].mean() == pytest.approx(
        found.marginals[in_doubt].mean(), abs=0.1
    )
    assert (causes != 0)[sure].mean() > 0.99


@EVERY
def test_the_causes_the_prior_and_the_noise_are_found(model):
    truth, found = truth_of(model, 6, 48), 0
    for seed in range(3):
        rows = truth.sample(range(800), seed)[0]
        params = fit(rows, graded(model, units=6, seed=seed, iterations=20)).params
        if np.abs(cosines(truth.weights, params.weights)).max(axis=1).min() < 0.98:
            continue
        found += 1
        assert params.causes_a_row == pytest.approx(1.5, rel=0.15)
        assert params.prior.slab_variance.mean() == pytest.approx(0.25, rel=0.35)
        assert params.sizes.size_spread == pytest.approx(truth.sizes.size_spread, rel=0.2)
        assert params.offsets == pytest.approx(truth.offsets, abs=0.5)
        for name in {"noise_levels", "dispersion"} & {*truth.noise.parameters()}:
            assert params.stored()[name] == pytest.approx(truth.stored()[name], rel=0.25)
        if params.noise.is_positive():
            assert params.weights.sum(axis=1) == pytest.approx(1)
        if found == 2:
            return
    pytest.fail(f"the causes were found with {found} of three seeds")


@EVERY
def test_threads_stops_and_sparse_rows_change_no_bit(model):
    rows = truth_of(model, 4, 20).sample(range(600), 0)[0]
    assert_no_bit_changes(rows, graded(model, units=5, iterations=8))


def test_a_unit_that_stands_for_two_causes_of_sparse_counts_is_split(tmp_path):
    fields = write_counts(tmp_path / "counts.h5ad", 900, 6000, 6, 0.05)[0]
    rows = read(tmp_path / "counts.h5ad", sparse=True).rows
    settings = graded(SUMMED_COUNTS, units=6, iterations=6, outliers=False)
    merged = np.vstack([fields[:4], (fields[4] + fields[5]) / 2, fields[0]]) + 1e-6
    values = {"pi": [0.3] * 4 + [0.6, 1e-6], "slab_mean": 4.5, "slab_variance": 1, "W": merged}
    start = Params.restored(values | {"negative_share": 0, "background": 1e-9}, settings)
    assert cosines(fields, fit(rows, settings, start).params.weights).max(axis=1).min() > 0.9


def test_a_few_units_are_found_from_a_sample_of_many_rows(monkeypatch):
    monkeypatch.setattr(learner, "_AMPLE_ROWS", 400)
    monkeypatch.setattr(learner, "_AMPLE_ROWS_A_UNIT", 10)
    truth, settings = (
        truth_of(SUMMED_COUNTS, 3, 30),
        graded(SUMMED_COUNTS, units=3, iterations=14, outliers=True),
    )
    rows, hot = truth.sample(range(2000), 0)[0], np.arange(0, 2000, 83)
    rows[hot, hot % 30] += rows.max() // 2
    state = fit(rows, settings)
    used = np.array([step.n_used for step in state.history])
    assert {*used} == {400, 2000} and (used == 400).sum() > 9 and (used[-3:] == 2000).all()
    assert cosines(truth.weights, state.params.weights).max(axis=1).min() > 0.98
    assert {*hot} <= {*state.outliers[:, 0]} and len(state.outliers) < len(hot) + 3
    assert {*hot[::5]} <= {*fit(rows, settings, until=6).outliers[:, 0]}  # those of the sample
    assert fit(rows, settings, until=1).usage.sum() == pytest.approx(state.usage.sum(), rel=0.5)
    assert_no_bit_changes(rows, settings)


def test_a_large_sum_finds_causes_and_not_their_blends():
    """If rows may have all ten causes from the start, some 70 are found."""
    model = MODELS["sum, signed"]
    truth = truth_of(model, 110, 200, pi=10 / 110)
    rows = truth.sample(range(8000), 0)[0]
    found = fit(rows, graded(model, units=110, iterations=12, thin=False)).params.weights
    assert np.count_nonzero(np.abs(cosines(truth.weights, found)).max(axis=1) > 0.95) > 82


def test_fields_that_are_halves_of_causes_become_whole():
    rng = np.random.default_rng(0)
    wholes, halving = rng.normal(size=(4, 9)), np.eye(4)
    halving[:3, :3] = [[1, 1, 0], [0, 1, 1], [1, 0, 1]]
    causes = np.eye(12, 4)[rng.integers(12, size=400)] * rng.lognormal(0, 0.5, (400, 1)) @ halving
    found = completed(np.linalg.solve(halving, wholes), Sample(None, causes, None, None))
    assert cosines(wholes, found).max(axis=1) == pytest.approx(1)
    apart = (rng.random((400, 4)) < 0.3) * rng.lognormal(0, 0.5, (400, 4))
    assert np.array_equal(completed(wholes, Sample(None, apart, None, None)), wholes)


def test_the_evidence_prefers_the_parts_that_made_the_data():
    def evidence(made_by, **parts):
        rows = truth_of(made_by, 4, 32).sample(range(1200), 0)[0]
        settings = Settings.chosen({"amplitudes": "graded", "units": 4} | made_by | parts, {})
        params = fit(rows[:800], replace(settings, n_iterations=12)).params
        return infer(rows[800:], params, settings).evidence.mean()

    wide, hiding = MODELS["sum, negative-binomial"], MODELS["max, gaussian"]
    assert evidence(wide) > evidence(wide, noise_model="poisson") + 1
    assert evidence(wide) > evidence(wide, amplitudes="binary") + 1
    assert evidence(hiding) > evidence(hiding, combine="sum") + 1
    # Where the richer noise has nothing to add, the two agree.
    assert evidence(SUMMED_COUNTS, **wide) == pytest.approx(evidence(SUMMED_COUNTS), abs=0.3)


@pytest.mark.parametrize("amplitudes", ["binary", "graded"])
@pytest.mark.parametrize("rule", ["max", "sum"])
def test_depth_is_no_cause(amplitudes, rule):
    rng = np.random.default_rng(0)
    depths = rng.lognormal(6, 0.6, (600, 1))
    rows = np.float32(rng.poisson(depths * rng.dirichlet(np.ones(80))))
    settings = graded(SUMMED_COUNTS | {"amplitudes": amplitudes, "combine": rule}, units=4)
    params = fit(rows, settings).params
    found = infer(rows, params, settings, CODES)
    shares = found.codes / np.maximum(found.codes.sum(axis=1, keepdims=True), 1)
    usages = np.column_stack([found.marginals, shares, np.ones(600)])
    left = np.log(depths) - usages @ np.linalg.lstsq(usages, np.log(depths), rcond=1e-2)[0]
    assert left.var() > 0.8 * np.log(depths).var()


@EVERY
@pytest.mark.parametrize("shape", [(2, 1), (3, 5), (40, 6)])
def test_degenerate_data_gives_finite_results(model, shape):
    rows = np.float32(np.random.default_rng(0).poisson(3, shape))
    rows[0], rows[-1, 0], rows[:, 1:2], rows[:, 2:3] = 0, 1e7, 0, 5
    settings = graded(model, units=3, iterations=8)
    state = fit(rows, settings)
    found = infer(rows, state.params, settings, CODES._replace(means=True))
    results = *state.params.stored().values(), *vars(found).values()
    assert all(np.isfinite(it).all() for it in results)
