"""Degenerate data and bad options: a right result or a clear message."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mca_mpi import EMPCA, InputError
from tests.pca.reference import planted, spanned

pytestmark = pytest.mark.filterwarnings("ignore:PC.* is nearly tied")
methods = pytest.mark.parametrize("method", ["search", "published"])


@methods
@pytest.mark.parametrize("nonneg", [False, True])
def test_duplicate_columns_tie_toward_the_lower(method, nonneg):
    rows = np.repeat(planted(20, 1), 6, axis=1)
    model = EMPCA(2, 3, nonneg, scale=True, method=method, disjoint=True).fit(rows)
    assert_allclose(model.components_, np.repeat(np.eye(2), 3, axis=1) / np.sqrt(3))
    assert_allclose(model.explained_variance_, [3, 3])
    assert_allclose(model.zou_variance_, [3, 0])


@methods
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [False, True])
def test_constant_columns_get_no_loading(method, convert, scale):
    rows = planted(30, 5)
    padded = np.c_[np.full(30, 0.1), rows, np.zeros(30)]
    model = EMPCA(2, 7, scale=scale, method=method).fit(convert(padded))
    assert not model.components_[:, [0, 6]].any()
    expected = EMPCA(2, scale=scale).fit(rows)
    assert_allclose(model.transform(convert(padded)), expected.transform(rows), atol=1e-9)


def test_uncorrelated_columns_of_equal_variance():
    model = EMPCA(3, 1).fit_covariance(np.eye(5))
    assert_array_equal(model.components_, np.eye(3, 5))
    dense = EMPCA(5).fit_covariance(np.eye(5)).components_
    assert_allclose(dense @ dense.T, np.eye(5), atol=1e-12)


@pytest.mark.parametrize("size", [1e-100, 1e100])
@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_the_unit_of_the_data_does_not_matter(size, shape):
    rows = planted(*shape)
    found, expected = EMPCA(2, 3).fit(rows * size), EMPCA(2, 3).fit(rows)
    assert_allclose(found.components_, expected.components_, atol=1e-12)
    assert_allclose(found.explained_variance_, expected.explained_variance_ * size**2)


@given(st.data())
def test_tiny_tied_data_give_a_right_result_or_a_message(data):
    draw = data.draw
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    rows = rng.integers(0, 2, (draw(st.integers(2, 6)), draw(st.integers(1, 7)))).astype(float)
    model = EMPCA(
        draw(st.integers(1, 4)),
        draw(st.sampled_from([None, 1, 2, 3])),
        draw(st.booleans()),
        alpha=draw(st.sampled_from([None, 0.0, 0.5])),
        joint=draw(st.booleans()),
        method=draw(st.sampled_from(["search", "published"])),
    )
    try:
        model.fit(rows)
    except InputError as error:
        assert any(cause in str(error) for cause in ("rank", "constant", "ran out", "alpha"))
    else:
        expected = spanned(np.atleast_2d(np.cov(rows.T)), model.components_)
        assert model.explained_variance_.sum() == pytest.approx(expected)
        assert np.isfinite(model.inverse_transform(model.transform(rows))).all()


ROWS = planted(20, 6)


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"n_components": 7}, ROWS, "more than the rank"),
        ({"n_components": 4}, ROWS[:4], "no variance is left after 3"),
        ({"n_components": 3}, np.tile(ROWS[:, :2], 3), "no variance is left after 2"),
        ({"n_components": 3, "cardinality": 3, "disjoint": True}, ROWS, "ran out of columns"),
        ({}, np.ones((5, 3)), "every column is constant"),
        ({}, ROWS * 1e200, "too large"),
        ({}, ROWS * 1e-200, "too small"),
        ({}, ROWS[:1], "1 sample"),
        ({"cardinality": 0}, ROWS, "cardinality must be positive integers"),
        ({"cardinality": 2.5}, ROWS, "cardinality must be positive integers"),
        ({"cardinality": [2, 3]}, ROWS, "2 values for 1 components"),
        ({"alpha": float("nan")}, ROWS, "alpha must be a number in"),
        ({"alpha": 0.1, "disjoint": True}, ROWS, "alpha cannot go with disjoint"),
        ({"cardinality": "many"}, ROWS, "cardinality must be .*, or auto"),
        ({"replicates": -1}, ROWS, "replicates must be an integer"),
        ({"certify": 0}, ROWS, "certify must be a time above zero"),
        ({"certify": True}, ROWS, "certify must be a time above zero"),
        ({"certify": 1, "n_jobs": 0}, ROWS, "n_jobs must be"),
        ({"certify": 1, "joint": True}, ROWS, "certify cannot go with joint"),
        ({"certify": 1, "alpha": 0.5}, ROWS, "certify cannot go with alpha"),
        ({"n_components": 10, "replicates": 1}, planted(20, 12), "halves of the 20 rows"),
        ({"method": "fast"}, ROWS, "method must be one of"),
        ({"nonneg": "no"}, ROWS, "nonneg must be true or false"),
    ],
)
def test_clear_messages(options, rows, message):
    with pytest.raises(InputError, match=message):
        EMPCA(**options).fit(rows)


@pytest.mark.parametrize("weights", [-np.ones(20), np.zeros(20), np.ones(3), np.full(20, np.nan)])
def test_bad_weights(weights):
    with pytest.raises(InputError, match="weights"):
        EMPCA().fit(ROWS, sample_weight=weights)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (ROWS, "square"),
        ([[1, 0.5], [0, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "positive semi-definite"),
        ([[-1, 0], [0, 1]], "negative diagonal"),
    ],
)
def test_bad_covariance(matrix, message):
    with pytest.raises(InputError, match=message):
        EMPCA().fit_covariance(matrix)
