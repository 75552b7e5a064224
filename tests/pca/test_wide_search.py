"""The search on data too wide to score every column, and its ties."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mca_mpi import EMPCA
from mca_mpi.pca.search import component, starts
from tests.pca.reference import spiked


@pytest.fixture
def thorough(monkeypatch):
    """Counts the searches that did not trust their shortlist."""
    calls, usual = [], component._thorough_starts
    monkeypatch.setattr(starts, "_SMALL_COST", 0)
    monkeypatch.setattr(component, "_thorough_starts", lambda *it: calls.append(1) or usual(*it))
    return calls


@pytest.mark.parametrize("k", [12, 150])
@pytest.mark.parametrize("nonneg", [False, True])
def test_a_tight_group_is_found_beside_a_broad_one(thorough, k, nonneg):
    rows = spiked(60, 3000, {k: 6, 1000: 1.3})
    for seed in range(3):
        model = EMPCA(1, k, nonneg, scale=True, random_state=seed).fit(rows)
        assert_array_equal(np.flatnonzero(model.components_), np.arange(k))
    assert not thorough


def test_weak_correlations_get_the_thorough_search(thorough):
    model = EMPCA(1, 8, scale=True).fit(spiked(400, 2000, {8: 0.8}))
    assert_array_equal(np.flatnonzero(model.components_), np.arange(8))
    assert thorough


def test_light_columns_are_not_scored_where_they_cannot_matter(thorough, monkeypatch):
    rows = spiked(60, 3000, {4: 3})
    rows[:, 4:40] *= 3.5  # heavier than the group's columns, but unrelated
    rows[:, 40:] /= 2
    counts, usual = [], starts.column_scores
    monkeypatch.setattr(
        starts, "column_scores", lambda *it: counts.append(len(it[1])) or usual(*it)
    )
    assert_array_equal(np.flatnonzero(EMPCA(1, 4).fit(rows).components_), np.arange(4))
    assert thorough and sum(counts) < 100


@pytest.mark.parametrize(("second", "ratio"), [(0.895, (1 + 3 * 0.895) / 3.7), (0.85, None)])
def test_a_near_tie_is_reported(second, ratio, recwarn, tmp_path):
    matrix = np.eye(12)
    matrix[:4, :4], matrix[6:10, 6:10] = 0.9, second
    np.fill_diagonal(matrix, 1)
    model = EMPCA(1, 4).fit_covariance(matrix)
    if ratio is None:
        assert model.rivals_ is None and not recwarn
        return
    model.save(tmp_path)
    model = EMPCA.load(tmp_path)
    assert_allclose(model.rival_ratio_, [ratio])
    assert np.flatnonzero(model.rivals_).tolist() == [6, 7, 8, 9]
    assert "PC1 is nearly tied with a component that is left out" in str(recwarn.pop().message)
    assert EMPCA(2, 4).fit_covariance(matrix).rival_ratio_[0] == pytest.approx(ratio)
    assert not recwarn  # both are in the result
