from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from mca_mpi.analysis import match
from mca_mpi.analysis.comparison import linear
from mca_mpi.analysis.comparison.heldout import compare
from mca_mpi.analysis.options import ReportOptions
from mca_mpi.analysis.study import study_run
from mca_mpi.analysis.summary import summarise
from mca_mpi.errors import InputError
from mca_mpi.parallel.workers import Workers
from tests.analysis.models import model_of


def exact_evidence(rows, model):
    weights, sigma, pi = (
        model.params.weights.astype(float),
        model.params.noise.sigma,
        model.params.prior.pi,
    )
    terms = []
    for state in map(np.array, product([0, 1], repeat=len(weights))):
        errors = ((rows - (state[:, None] * weights).max(axis=0)) ** 2).sum(axis=1)
        prior = np.log(np.where(state, pi, 1 - pi)).sum()
        terms.append(
            prior - errors / 2 / sigma**2 - rows.shape[1] / 2 * np.log(2 * np.pi * sigma**2)
        )
    return logsumexp(terms, axis=0)


def test_runs_are_scored_on_the_same_points_under_the_common_setting():
    rng = np.random.default_rng(0)
    weights, rows = 5 * rng.random((5, 12)), (5 * rng.random((300, 12))).astype(np.float32)
    models = [
        model_of(weights * 2, config={"selection": "l1", "max_active": 1}),
        model_of(weights, validation=rows),
        model_of(weights, validation=rows[:9] + 1),
        model_of(weights[:, :7]),
    ]
    scores = compare(models, ReportOptions(compare_max_active=9).common_settings(), Workers())
    worse, better = (exact_evidence(rows, model) for model in models[:2])
    assert sorted(scores) == [0, 1, 2]
    assert (scores[0].candidates, scores[0].max_active, scores[0].points_of) == (5, 5, 1)
    assert [score.own_points for score in scores.values()] == [False, True, False]
    assert scores[0].free_energy == pytest.approx(worse.mean(), rel=1e-5)
    assert scores[1].free_energy == scores[2].free_energy == pytest.approx(better.mean(), rel=1e-5)
    assert scores[0].behind_best == pytest.approx((better - worse).mean(), rel=1e-4)
    paired = (better - worse).std(ddof=1) / 300**0.5
    assert scores[0].behind_best_error == pytest.approx(paired, rel=1e-3)


def test_seeds_are_grouped_matched_and_spread():
    units, options = np.eye(8), ReportOptions()
    models = [
        model_of(units[[0, 1, 2, 3]], seed=0, sigma=1.0),
        model_of(units[[3, 2, 1, 4]], seed=1, sigma=2.0),
        model_of(units[[3, 2, 1, 4]], seed=1, sigma=2.0),
        model_of(units[:4], seed=2, config={"selection": "l1"}),
        model_of(units[:4], seed=3, done=1),
    ]
    studies = [study_run("run", model, options, Workers()) for model in models]
    (family,) = summarise(studies, options)["seeds"]
    assert (family["numbers"], family["seeds"]) == ([1, 2], [0, 1])
    assert family["matched_share"]["mean"] == 0.75
    sigma = family["spread"]["sigma"]
    assert (sigma["mean"], sigma["sd"], sigma["values"]) == (1.5, pytest.approx(0.5**0.5), [1, 2])


def test_seeds_are_compared_by_their_features_names():
    units, options, studies = np.eye(8)[:3], ReportOptions(), []
    for seed, (step, names) in enumerate([(1, "abcdefgh"), (-1, "abcdefgh"), (1, "stuvwxyz")]):
        model = model_of(units[:, ::step], seed=seed)
        about = replace(model.description, feature_names=tuple(names[::step]))
        studies.append(study_run("run", replace(model, description=about), options, Workers()))
    (family,) = summarise(studies, options)["seeds"]
    assert (family["numbers"], family["matched_share"]["mean"]) == ([1, 2], 1)


@pytest.fixture(scope="module")
def mixture():
    """Sparse linear sums of six fields, in tiny units."""
    rng = np.random.default_rng(1)
    fields = rng.standard_normal((6, 30))
    codes = rng.laplace(size=(1500, 6)) * (rng.random((1500, 6)) < 0.25)
    return fields, linear.standardise((1e-20 * codes @ fields).astype(np.float32))


def test_ica_finds_linear_causes_and_stops_at_the_rank(mixture):
    fields, patches = mixture
    basis = linear.ica(patches, 20, seed=0)
    assert len(basis.fields) == 6 and basis.converged
    assert match(fields, basis.fields, any_sign=True).cosine.min() > 0.99


def test_ica_leaves_out_faint_noise_unless_asked(mixture):
    noisy = mixture[1] + 0.01 * np.random.default_rng(0).standard_normal((1500, 30), np.float32)
    assert len(linear.ica(noisy, 8, 0, trim=True).fields) == 6
    assert len(linear.ica(noisy, 8, 0).fields) == 8


def test_sparse_coding_finds_linear_causes(mixture):
    fields, patches = mixture
    basis = linear.sparse_coding(patches, 8, seed=0, penalty=2.0, passes=4)
    assert match(fields, basis.fields, any_sign=True).cosine.min() > 0.95


def test_constant_patches_are_refused():
    with pytest.raises(InputError, match="all alike"):
        linear.standardise(np.ones((5, 4), np.float32))


def test_a_signed_run_forces_greedy_selection():
    rows = np.ones((3, 4), np.float32)
    model = model_of(np.eye(4), validation=rows, config={"signed": True, "selection": "greedy"})
    common = replace(ReportOptions().common_settings(), selection="l2")
    assert compare([model], common, Workers())[0].selection == "greedy"
