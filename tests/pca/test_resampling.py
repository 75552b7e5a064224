"""The choice of K by held-out variance, and refits to halves of the rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from mca_mpi import EMPCA, InputError
from mca_mpi.pca.model import STABLE
from mca_mpi.pca.resampling import cardinality, stability
from tests.pca.reference import planted, spiked

pytestmark = pytest.mark.filterwarnings("ignore:PC.* is nearly tied")
seeds = st.integers(0, 10_000)


@given(seeds)
def test_the_smallest_k_within_one_paired_error_is_chosen(seed):
    rng = np.random.default_rng(seed)
    variances = 10 + rng.normal(size=(6, 5)) + 100 * rng.random(5)
    best = max(variances, key=np.mean)
    close = [np.mean(best - row) <= stats.sem(best - row) for row in variances]
    table = cardinality.judged(np.arange(1, 7), variances)
    assert np.flatnonzero(table["chosen"]).tolist() == [close.index(True)]


def test_held_out_variance_against_fits_to_the_folds():
    rows, weights = planted(30, 6), np.arange(30) % 3 + 1.0
    model = EMPCA(1, "auto", scale=True).fit(rows, sample_weight=weights)
    folds = np.random.default_rng([0, 1, 0]).permutation(30) % 5
    for _, k, variance, _, _ in model.validation_.tolist():
        found = []
        for held in folds == np.arange(5)[:, None]:
            fitted = EMPCA(1, k, scale=True).fit(rows[~held], sample_weight=weights[~held])
            found.append(np.average(fitted.transform(rows[held])[:, 0] ** 2, weights=weights[held]))
        assert variance == pytest.approx(np.mean(found))


def test_a_planted_component_gets_its_size():
    model = EMPCA(1, "auto").fit(spiked(200, 500, {17: 1.2}))
    assert 15 <= model.cardinality_[0] <= 22
    assert np.count_nonzero(model.components_[0, :17]) >= 15


def test_each_component_gets_its_own_size_and_leaves_columns_for_the_next():
    model = EMPCA(2, "auto", nonneg=True).fit(spiked(300, 30, {10: 3, 4: 2}))
    assert (model.components_[0, :10] > 0.2).all() and (model.components_[1, 10:14] > 0.3).all()
    assert model.cardinality_[0] < 20 and model.cardinality_[1] < 10
    assert EMPCA(3, "auto", nonneg=True).fit(spiked(50, 6, {6: 3})).cardinality_.tolist() == [
        4,
        1,
        1,
    ]


@pytest.mark.parametrize(("k", "scale"), [(17, False), ([17, 1], True), (None, True)])
def test_planted_features_are_sure_and_noise_is_unstable(k, scale):
    model = EMPCA(2, k, scale=scale, replicates=10).fit(spiked(200, 300, {17: 1.2}))
    assert model.selection_frequency_[0, :17].min() >= 0.9
    assert model.stability_[0] >= STABLE > model.stability_[1]
    assert_allclose(model.selection_frequency_.sum(axis=1), model.cardinality_)


def test_components_are_matched_whatever_their_order_and_sign():
    loadings = np.eye(3, 5)
    refitted = np.array([[0, 0, -1, 0, 0], [0.8, 0, 0, 0.6, 0], [0, 1, 0, 0, 0]])
    cosines, selected = stability.matched(loadings, refitted)
    assert_allclose(cosines, [0.8, 1, 1])
    assert_array_equal(np.unravel_index(selected, (3, 5)), [[0, 0, 1, 2], [0, 3, 1, 2]])


def test_sparse_rows_and_rows_of_no_weight_change_nothing():
    rows = np.maximum(planted(24, 8), 0)
    model = EMPCA(1, "auto", replicates=4)
    expected = vars(model.fit(rows)).copy()
    model.fit(sparse.csr_array(np.vstack([rows[:3] + 1, rows])), sample_weight=np.arange(27) > 2)
    for name in ("components_", "stability_", "selection_frequency_"):
        assert_allclose(getattr(model, name), expected[name], atol=1e-9)


@pytest.mark.parametrize("options", [{"cardinality": "auto"}, {"replicates": 3}])
def test_too_few_rows_or_none(options):
    name = next(iter(options))
    with pytest.raises(InputError, match=f"^{name}.* 9 are too few: it needs at least 10"):
        EMPCA(**options).fit(planted(9, 5))
    with pytest.raises(InputError, match=f"^{name}.* not a covariance"):
        EMPCA(**options).fit_covariance(np.eye(3))
    with pytest.raises(InputError, match=f"^{name}.* too much alike: every column is constant"):
        EMPCA(**options).fit(np.eye(12, 1))
