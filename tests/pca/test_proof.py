"""Branch and bound against enumeration."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mca_mpi import EMPCA
from mca_mpi.parallel import Comm
from mca_mpi.parallel.workers import Workers
from mca_mpi.pca import prepare
from mca_mpi.pca.proof import certify, root, tree
from mca_mpi.pca.search.component import Component, pose
from mca_mpi.pca.settings import Settings
from tests.pca.reference import optimum, planted

pytestmark = pytest.mark.filterwarnings("ignore:PC.* is nearly tied")
seeds = st.integers(0, 10_000)


def matrix_of(seed, width=10):
    """Groups, noise, a low rank, columns of unequal size or repeated ones, by the seed."""
    rng = np.random.default_rng(seed)
    rows = planted(25, width, seed) if seed % 2 else rng.normal(size=(4 + seed % 30, width))
    if seed % 5 == 0:
        rows[:, -2:] = rows[:, :2] * [1, -1]
    return np.cov(rows.T) if seed % 3 else np.corrcoef(rows.T)


def source_of(matrix):
    return prepare.from_covariance(matrix, Settings(), Comm()).source


@settings(max_examples=60)
@given(seeds, st.integers(2, 9), st.floats(0.7, 1.02), st.integers(1, 3))
def test_the_tree_meets_just_the_supports_above_the_level(seed, k, share, n_workers):
    matrix = matrix_of(seed, 11)
    level = max(share * optimum(matrix, k), matrix.diagonal().max()) * (1 + 1e-6)
    factors = (level - matrix.diagonal()) ** -0.5
    links = matrix * np.outer(factors, factors) * (1 - np.eye(11))
    met = set()
    for worker in range(n_workers):
        walk = tree.new_tree(links, k)
        while (state := tree.advance(walk, worker, n_workers, 500)) != tree.CLOSED:
            met |= {tuple(walk.support())} if state == tree.EXCEEDED else set()
    supports = (it for size in range(2, k + 1) for it in combinations(range(11), size))
    assert met == {it for it in supports if np.linalg.eigvalsh(matrix[np.ix_(it, it)])[-1] > level}


@given(seeds, st.integers(2, 9), st.booleans(), st.floats(0.6, 1.0), st.booleans())
def test_the_bounds_at_the_root_are_true(seed, k, nonneg, share, in_time):
    source = source_of(matrix_of(seed))
    matrix = source.covariance.values
    best = optimum(matrix, k, nonneg)
    level = max(share * best, matrix.diagonal().max()) * (1 + 1e-9)
    problem = pose(source, Settings(nonneg=nonneg), k, np.zeros((0, 10)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(root, "TREE_VALUES", 64 * k)
        patch.setattr(root, "columns_at_once", lambda width: 4)
        found = root.root(problem, level, np.inf if in_time else 0)
    assert found.bound >= best * (1 - 1e-12)
    inside = optimum(found.block, min(k, len(found.block)), nonneg) if len(found.block) else 0
    assert max(inside, found.floor) >= best * (1 - 1e-12)


@settings(max_examples=60)
@given(seeds, st.integers(1, 10), st.booleans(), st.integers(1, 3))
def test_a_poor_solution_is_raised_to_the_optimum(seed, k, nonneg, threads):
    matrix = matrix_of(seed)
    poor = Component(np.eye(10)[matrix.diagonal().argmin()], 1)
    how = source_of(matrix), Settings(nonneg=nonneg, certify=100), k, np.zeros((0, 10)), poor
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certify, "polish", lambda problem, best, known: best)  # the tree alone
        found, alone = (certify.certify(*how, Workers(threads=n)) for n in (threads, 1))
    assert found.gap == 0
    assert found.loading @ matrix @ found.loading == pytest.approx(optimum(matrix, k, nonneg), 2e-9)
    assert np.count_nonzero(found.loading) <= k
    assert found.loading.min() >= 0 or not nonneg
    assert_array_equal(found.loading != 0, alone.loading != 0)


@given(seeds, st.integers(2, 3), st.sampled_from([None, False, True]), st.booleans())
def test_later_components_are_optimal_given_the_earlier(seed, k, disjoint, nonneg):
    matrix = np.cov(planted(25, 10, seed).T)
    options = {"method": "published", "restarts": 1, "disjoint": disjoint, "n_jobs": 1}
    model = EMPCA(3, k, nonneg, certify=100, **options).fit_covariance(matrix)
    assert_array_equal(model.upper_bound_, model.explained_variance_)
    assert not model.gap_.any()
    for unit, loading in enumerate(model.components_):
        earlier = model.components_[:unit]
        left = np.eye(10) - np.linalg.pinv(earlier) @ earlier
        if disjoint or (disjoint is None and nonneg):
            left = np.diag(~earlier.any(axis=0)).astype(float)
        deflated = left @ matrix @ left
        assert loading @ deflated @ loading == pytest.approx(optimum(deflated, k, nonneg), 2e-9)


@pytest.mark.parametrize("nonneg", [False, True])
def test_the_bound_is_true_whenever_time_runs_out(monkeypatch, nonneg):
    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(40, 16)).T)
    best, gaps = optimum(matrix, 6, nonneg), []
    ticks = iter(range(10**9))  # the clock moves by a second whenever it is read
    clock = SimpleNamespace(monotonic=ticks.__next__)
    for module in (certify, root):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(certify, "_WORK", 300)
    for seconds in (0.5, 10, 20, 40, 80, 200, 100_000):
        model = EMPCA(1, 6, nonneg, method="published", restarts=1, certify=seconds, n_jobs=1)
        model.fit_covariance(matrix)
        assert model.explained_variance_[0] <= best * (1 + 1e-12)
        assert model.upper_bound_[0] >= best * (1 - 1e-12)
        gaps.append(model.gap_[0])
    assert gaps[0] > gaps[-1] == 0


def test_levels_that_are_too_hard_leave_the_lowest_that_was_proved(monkeypatch):
    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(40, 16)).T)
    best, explore, levels = optimum(matrix, 6), certify.explore, []
    clock = SimpleNamespace(monotonic=lambda: len(levels))

    def only_high(block, k, nonneg, level, *rest):
        outcome = explore(block, k, nonneg, level, *rest)
        levels.append(level)
        return outcome if level > 1.01 * best else certify.Outcome(False, None)

    monkeypatch.setattr(certify, "time", clock)
    monkeypatch.setattr(root, "time", clock)
    monkeypatch.setattr(certify, "explore", only_high)
    model = EMPCA(1, 6, certify=12, n_jobs=1).fit_covariance(matrix)
    assert 0.01 < model.gap_[0] < 0.011


def test_plain_pca_and_wide_rows_are_proved():
    rows = planted(12, 40)
    assert not EMPCA(3, certify=100).fit(rows).gap_.any()
    model = EMPCA(1, 3, certify=100).fit(rows)
    assert_allclose(model.upper_bound_, optimum(np.cov(rows.T), 3))
