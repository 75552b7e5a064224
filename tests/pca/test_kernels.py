"""Each step of the search against a plain reference."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from mca_mpi.parallel.comm import Comm
from mca_mpi.pca import covariance, prepare, streamed
from mca_mpi.pca.covariance import DenseRows, Matrix, SparseRows
from mca_mpi.pca.deflation import Deflated, added_variance, zou_variance
from mca_mpi.pca.search.angles import project_on_cone
from mca_mpi.pca.search.component import pose
from mca_mpi.pca.search.eigen import lanczos, leading
from mca_mpi.pca.search.em import run_em
from mca_mpi.pca.search.joint import assign_columns
from mca_mpi.pca.search.polish import polish, refit
from mca_mpi.pca.search.starts import column_scores
from mca_mpi.pca.search.threshold import largest, threshold, unit
from mca_mpi.pca.settings import Settings
from mca_mpi.pca.streamed import StreamedRows
from tests.pca.reference import planted, spanned

seeds = st.integers(0, 10_000)


def problem_of(rows, k, **options):
    settings = Settings(scale=True, **options)
    source = prepare.from_rows(rows, None, settings, Comm()).source
    return pose(source, settings, k, np.zeros((0, rows.shape[1])))


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=12), st.integers(1, 13), seeds)
def test_near_ties_go_to_the_lower_column(values, k, seed):
    exact = np.array(values, float)
    noisy = exact * (1 + 1e-14 * np.random.default_rng(seed).normal(size=len(values)))
    expected = np.sort(np.argsort(-exact, kind="stable")[:k])
    assert np.array_equal(np.flatnonzero(largest(noisy, k)), expected)


def test_thresholds():
    target = np.array([3.0, -5.0, 1.0, 2.0])
    assert threshold(target, 2, False).tolist() == [3, -5, 0, 0]
    assert threshold(target, 2, False, soft=True).tolist() == [1, -3, 0, 0]
    assert threshold(target, 2, True, soft=True).tolist() == [2, 0, 0, 1]
    assert threshold(np.ones(4), 2, False, soft=True).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("nonneg", [False, True])
def test_em_follows_the_published_iteration(nonneg):
    rows = planted(40, 15)
    x = (rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1)
    start = w = unit(np.random.default_rng(1).random(15))
    for _ in range(4):
        y = x @ w
        free = x.T @ y / (y @ y)
        free = np.maximum(free, 0) if nonneg else free
        w = np.sign(free) * np.maximum(np.abs(free) - np.sort(np.abs(free))[-5], 0)
        w /= np.linalg.norm(w)
    found, iterations = run_em(problem_of(rows, 4, nonneg=nonneg), start[None], True, 4, 0.0)
    assert_allclose(found[0], w, atol=1e-12)
    assert iterations.tolist() == [4]


@pytest.mark.parametrize(
    ("shape", "convert", "kind"),
    [
        ((60, 20), np.asarray, Matrix),
        ((12, 20), np.asarray, DenseRows),
        ((12, 20), np.asarray, StreamedRows),
        ((60, 20), sparse.coo_array, Matrix),
        ((12, 20), sparse.csc_matrix, SparseRows),
    ],
)
@pytest.mark.parametrize(("n_earlier", "offset", "room"), [(0, 1e6, 256), (2, 1e6, 0), (2, 5, 0)])
def test_every_form_of_the_covariance(monkeypatch, shape, convert, kind, n_earlier, offset, room):
    monkeypatch.setattr(covariance, "MAX_BLOCK", room)
    monkeypatch.setattr(covariance, "_NEARLY_DENSE", room)
    monkeypatch.setattr(streamed, "_GATHERED_VALUES", room)
    monkeypatch.setattr(prepare, "SPARSE_CHUNK_ROWS", 1)
    if kind is StreamedRows:
        monkeypatch.setattr(prepare, "MAX_COPIED_VALUES", 0)
        monkeypatch.setattr(streamed, "_BAND_ROWS", 5)
        monkeypatch.setattr(streamed, "_TILE_VALUES", 45)
    rng = np.random.default_rng(0)
    rows = planted(*shape) * (rng.random(shape) < 0.5)
    rows[:, 3] = offset + rng.normal(size=len(rows))
    weights = rng.integers(0, 4, len(rows))
    source = prepare.from_rows(convert(rows), weights, Settings(), Comm()).source
    assert isinstance(source.covariance, kind)
    earlier = rng.normal(size=(n_earlier, 20))
    projector = np.eye(20) - np.linalg.pinv(earlier) @ earlier
    expected = projector @ np.cov(rows.T, fweights=weights) @ projector / source.unit
    found = Deflated.of(source.covariance, earlier)
    index, loadings = np.array([1, 3, 8]), rng.normal(size=(2, 20))
    block = expected[np.ix_(index, index)]
    assert_allclose(found.times(loadings), loadings @ expected, atol=1e-9)
    assert_allclose(found.times(np.eye(20)[index]), expected[index], atol=1e-9)
    assert_allclose(found.columns(index), expected[index], atol=1e-9)
    assert_allclose(found.block(index), block, atol=1e-9)
    part = found.restricted(index)
    assert_allclose(part.times(loadings[:, :3]), loadings[:, :3] @ block, atol=1e-9)
    assert_allclose(part.columns(np.array([2])), block[2:], atol=1e-9)
    assert_allclose(
        part.restricted(np.array([0, 2])).block(np.arange(2)), block[::2, ::2], atol=1e-9
    )
    assert_allclose(found.times(loadings[:1]), loadings[:1] @ expected, atol=1e-9)
    assert_allclose(found.diagonal(source.diagonal), expected.diagonal(), atol=1e-9)


@pytest.mark.parametrize("size", [1, 5, 60, 300])
def test_leading_eigenvector(size):
    matrix = np.cov(np.random.default_rng(size).normal(size=(size + 1, 2 * size + 2)))
    support = np.arange(1, size + 1)
    value, vector = leading(Matrix(matrix), support, np.ones(size + 1))
    values, vectors = np.linalg.eigh(matrix[1:, 1:])
    assert value == pytest.approx(values[-1], rel=1e-12)
    assert_allclose(vector[1:], vectors[:, -1] * np.sign(vectors[:, -1].sum()), atol=1e-11)


def test_a_repeated_eigenvalue_gives_the_projection_of_the_start():
    matrix, start = np.diag([2.0, 2.0, 1.0]), np.array([3.0, 4.0, 5.0])
    assert_allclose(lanczos(matrix.dot, start)[1], [0.6, 0.8, 0], atol=1e-14)
    assert_allclose(leading(Matrix(matrix), np.arange(3), start)[1], [0.6, 0.8, 0], atol=1e-14)


@given(seeds, st.booleans())
def test_projection_on_a_cone(seed, nonneg):
    rng = np.random.default_rng(seed)
    target, walls = rng.normal(size=8), rng.normal(size=(3, 8))
    # Moreau: what is left after projecting on the polar cone.
    polar = np.vstack([walls, -np.eye(8)]) if nonneg else walls
    fitted = optimize.lsq_linear(polar.T, target, (0, np.inf), method="bvls", tol=1e-14)
    assert_allclose(project_on_cone(target, walls, nonneg)[0], target - fitted.x @ polar, atol=1e-7)


@pytest.mark.parametrize("nonneg", [False, True])
def test_column_scores(nonneg):
    rows = planted(30, 12)
    columns = np.corrcoef(rows.T)
    columns = np.maximum(columns, 0) if nonneg else columns
    expected = np.sort(columns**2, axis=1)[:, -4:].sum(axis=1)
    assert_allclose(column_scores(problem_of(rows, 4, nonneg=nonneg), np.arange(12)), expected)


@given(seeds, st.booleans())
def test_refit_and_polish_only_raise_the_variance(seed, nonneg):
    rows = planted(30, 12, seed)
    problem, correlation = problem_of(rows, 5, nonneg=nonneg), np.corrcoef(rows.T)
    start = unit(np.r_[np.ones(5), np.zeros(7)])
    refitted = refit(problem, start)
    polished = polish(problem, refitted, {})
    assert start @ correlation @ start <= refitted[0] + 1e-12 <= polished[0] + 2e-12
    for variance, loading in (refitted, polished):
        assert variance == pytest.approx(loading @ correlation @ loading)
        assert np.count_nonzero(loading) <= 5
        assert loading.min() >= 0 or not nonneg


@given(seeds)
def test_assignment_is_the_best_of_all(seed):
    gain, limits = np.random.default_rng(seed).random((2, 6)), [2, 3]
    best = max(
        sum(gain[owner, column] for column, owner in enumerate(owners) if owner < 2)
        for owners in product(range(3), repeat=6)
        if owners.count(0) <= 2 and owners.count(1) <= 3
    )
    chosen = assign_columns(gain, np.eye(2, 6, dtype=bool), limits)
    assert gain[chosen].sum() == pytest.approx(best)
    assert chosen.sum(axis=0).max() == 1


@given(seeds)
def test_both_forms_of_adjusted_variance(seed):
    rows = planted(30, 8, seed)
    loadings = unit(np.random.default_rng(seed).normal(size=(3, 8)))
    matrix = np.cov(rows.T)
    running = [spanned(matrix, loadings[:count]) for count in (1, 2, 3)]
    assert_allclose(np.cumsum(added_variance(Matrix(matrix), loadings)), running)
    triangle = np.linalg.qr((rows - rows.mean(axis=0)) @ loadings.T)[1]
    assert_allclose(zou_variance(Matrix(matrix), loadings), triangle.diagonal() ** 2 / 29)
