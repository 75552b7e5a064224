import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from mca_mpi import EMPCA, InputError
from tests.pca.reference import optimum, planted, spanned, spiked
from tests.runs import peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore:PC.* is nearly tied")
seeds = st.integers(0, 10_000)
constraints = st.sampled_from(
    [
        {},
        {"nonneg": True},
        {"disjoint": True},
        {"nonneg": True, "disjoint": False},
        {"nonneg": True, "alpha": 0.2},
        {"alpha": 0.1},
        {"alpha": 0.0},
    ]
)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("model", [EMPCA(), EMPCA(2, 1, nonneg=True, scale=True, joint=True)])
def test_scikit_learns_checks(model):
    statuses = [result["status"] for result in check_estimator(model)]
    assert statuses.count("passed") > 40


@pytest.mark.parametrize("shape", [(200, 12), (15, 90), (400, 150)])
@pytest.mark.parametrize("options", [{}, {"cardinality": 1000, "joint": True}])
def test_unconstrained_it_is_pca(shape, options):
    rows = planted(*shape)
    ours, theirs = EMPCA(10, **options).fit(rows), PCA(10, svd_solver="full").fit(rows)
    assert_allclose(ours.components_, theirs.components_, atol=1e-9)
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, rtol=1e-9)
    assert_allclose(ours.zou_variance_, theirs.explained_variance_, rtol=1e-9)
    assert_allclose(ours.transform(rows), theirs.transform(rows), atol=1e-7)


def test_it_is_pca_on_columns_of_very_different_size():
    rows = planted(100, 4) * [1e7, 1e3, 1, 1e-2]
    expected = PCA(4, svd_solver="full").fit(rows).explained_variance_
    assert_allclose(EMPCA(4).fit(rows).explained_variance_, expected, rtol=1e-6)


@given(seeds, st.integers(1, 9), st.booleans())
def test_small_problems_reach_the_optimum(seed, k, nonneg):
    rows = planted(25, 9, seed)
    found = EMPCA(1, k, nonneg).fit(rows).explained_variance_[0]
    assert found == pytest.approx(optimum(np.cov(rows.T), k, nonneg), rel=1e-9)


@given(seeds, constraints, st.sampled_from(["search", "published"]), st.sampled_from([12, 40]))
def test_constraints_hold_and_joint_is_never_worse(seed, options, method, n):
    rows, limits, totals = planted(n, 16, seed), [5, 4, 3], []
    for joint in (False, True):
        model = EMPCA(3, limits, method=method, joint=joint, restarts=3, **options).fit(rows)
        loadings = model.components_
        assert_allclose(np.linalg.norm(loadings, axis=1), 1)
        assert (np.count_nonzero(loadings, axis=1) <= limits).all()
        assert_allclose(loadings.max(axis=1), np.abs(loadings).max(axis=1))
        assert loadings.min() >= 0 or not model.nonneg
        if options in ({"nonneg": True}, {"disjoint": True}):
            assert np.count_nonzero(loadings, axis=0).max() == 1
        assert np.abs(np.triu(loadings @ loadings.T, 1)).max() <= options.get("alpha", 1) + 1e-9
        totals.append(model.explained_variance_.sum())
        assert totals[-1] == pytest.approx(spanned(np.cov(rows.T), loadings))
    assert totals[1] >= totals[0]


def test_full_non_negative_loadings_use_the_angle_they_are_given():
    rows = np.random.default_rng(0).normal(size=(200, 20)).cumsum(axis=1)
    loadings = EMPCA(3, nonneg=True, alpha=0.3).fit(rows).components_
    assert np.triu(loadings @ loadings.T, 1).max() == pytest.approx(0.3, abs=1e-4)
    assert np.count_nonzero(loadings[0]) == 20


@pytest.mark.parametrize("shape", [(60, 14), (14, 60)])
@pytest.mark.parametrize("scale", [False, True])
def test_equivalent_inputs_agree(shape, scale):
    rng = np.random.default_rng(0)
    rows = planted(*shape) * (rng.random(shape) < 0.7)
    weights = rng.integers(0, 4, len(rows))
    model = EMPCA(2, 4, scale=scale)
    expected = clone(model).fit(np.repeat(rows, weights, axis=0))
    for found in (
        clone(model).fit(rows, sample_weight=weights),
        clone(model).fit(sparse.csr_array(rows), sample_weight=weights),
        clone(model).fit_covariance(np.cov(rows.T, fweights=weights)),
    ):
        assert_allclose(found.components_, expected.components_, atol=1e-10)
        assert_allclose(found.explained_variance_, expected.explained_variance_)
        assert_allclose(found.scale_, expected.scale_)
    assert_allclose(
        expected.transform(sparse.csc_array(rows)), expected.transform(rows), atol=1e-12
    )


def test_weights_that_sum_to_one_are_reliability_weights():
    rows, weights = planted(30, 6), np.random.default_rng(0).dirichlet(np.ones(30))
    expected = np.linalg.eigvalsh(np.cov(rows.T, aweights=weights))[-1]
    assert_allclose(EMPCA().fit(rows, sample_weight=weights).explained_variance_, expected)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_without_centring(convert):
    rows = np.maximum(planted(30, 6), 0)
    model = EMPCA(center=False).fit(convert(rows))
    assert_allclose(model.explained_variance_, np.linalg.norm(rows, 2) ** 2 / 29)
    assert not model.mean_.any()


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
def test_a_rows_scores_do_not_depend_on_its_batch(convert):
    rows = convert(planted(37, 45))
    model = EMPCA(3, 30, scale=True).fit(rows)
    singly = np.vstack([model.transform(rows[row : row + 1]) for row in range(37)])
    assert_array_equal(singly, model.transform(rows))


def test_inverse_transform_projects_on_overlapping_components():
    rows = planted(50, 8)
    model = EMPCA(3, 6, scale=True).fit(rows)
    residual = (rows - model.inverse_transform(model.transform(rows))) / model.scale_
    assert_allclose((residual**2).sum() / 49, 8 - model.explained_variance_.sum())


def test_names_pipeline_and_pickle():
    table = pd.DataFrame(planted(40, 5), columns=list("abcde"))
    model = EMPCA(2, 2).set_output(transform="pandas")
    pipeline = clone(make_pipeline(model, LinearRegression())).fit(table, table["a"])
    assert pipeline[0].feature_names_in_.tolist() == list("abcde")
    assert pipeline[0].transform(table).columns.tolist() == ["empca0", "empca1"]
    assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(table), pipeline.predict(table))


def test_a_path_rises_and_matches_single_fits():
    rows, model = planted(40, 10), EMPCA(scale=True)
    path = model.variance_path(rows, [50, *range(1, 11)])
    assert path.cardinalities.tolist() == list(range(1, 11))
    assert_allclose(path.variances, [optimum(np.corrcoef(rows.T), k) for k in range(1, 11)])
    assert_allclose(path.loadings.toarray()[3], EMPCA(1, 4, scale=True).fit(rows).components_[0])
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("cardinality", [None, 200, 5000])
def test_wide_data_get_no_square_array(cardinality):
    rows = planted(10, 6000)
    assert peak_bytes(lambda: EMPCA(2, cardinality, restarts=2).fit(rows)) < 6000**2


def test_sparse_input_is_never_made_dense():
    rng = np.random.default_rng(0)
    rows = sparse.random_array((30_000, 3000), density=3e-4, format="csr", random_state=rng)
    model = EMPCA(2, 10, restarts=2, max_iter=20)
    assert peak_bytes(lambda: model.fit_transform(rows)) < 30_000 * 3000 / 3


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_score_is_the_share_of_variance_in_the_span(convert):
    rows, weights = np.maximum(planted(50, 8), 0), np.arange(20) % 3
    model = EMPCA(3, 6, scale=True).fit(rows[:30])
    assert model.score(convert(rows[:30])) == pytest.approx(model.explained_variance_ratio_.sum())
    new = np.repeat((rows[30:] - model.mean_) / model.scale_, weights, axis=0)
    expected = spanned(new.T @ new, model.components_) / (new**2).sum()
    assert model.score(convert(rows[30:]), sample_weight=weights) == pytest.approx(expected)


def test_a_grid_search_finds_the_planted_size():
    search = GridSearchCV(EMPCA(), {"cardinality": [2, 8, 200]}, cv=3)
    assert search.fit(spiked(45, 200, {8: 2})).best_params_ == {"cardinality": 8}


def test_top_features_and_annotate():
    table = pd.DataFrame(planted(40, 5), columns=list("abcde"))
    model = EMPCA(2, 3, replicates=2).fit(table)
    top = model.top_features(2)
    assert top.columns.tolist() == ["unit", "rank", "feature", "weight", "frequency"]
    order = np.argsort(-np.abs(model.components_))[:, :2].ravel()
    assert top["feature"].tolist() == table.columns[order].tolist()
    assert_array_equal(top["weight"], model.components_[[0, 0, 1, 1], order])
    assert_array_equal(top["frequency"], model.selection_frequency_[[0, 0, 1, 1], order])
    unnamed = EMPCA(2, 3).fit(table.to_numpy()).top_features()
    assert unnamed.shape == (6, 4) and unnamed["feature"][0] == order[0]
    with pytest.raises(InputError, match="n must be"):
        model.top_features(0)
    cells = SimpleNamespace(X=table.to_numpy(), var_names=table.columns, obsm={}, varm={}, uns={})
    model.annotate(cells)
    assert_array_equal(cells.obsm["X_empca"], model.transform(table))
    assert_array_equal(cells.varm["empca_fields"], model.components_.T)
    assert_array_equal(cells.uns["empca"]["stability"], model.stability_)
    cells.var_names = list("abcdx")
    with pytest.raises(InputError, match="var_names"):
        model.annotate(cells)


def test_a_file_keeps_all_the_evidence(tmp_path):
    model = EMPCA(2, "auto", replicates=2, certify=100).fit(planted(20, 5))
    model.save(tmp_path)
    model.save(tmp_path)  # the same again is no error
    again = EMPCA.load(tmp_path)
    assert again.get_params() == model.get_params()
    for name in ("validation_", "stability_", "selection_frequency_", "upper_bound_", "gap_"):
        assert len(getattr(again, name))
        assert_array_equal(getattr(again, name), getattr(model, name))
