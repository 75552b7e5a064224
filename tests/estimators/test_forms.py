"""Sparse matrices and memory maps give the bits of dense arrays, and are not copied."""

import numpy as np
import pytest
from scipy import sparse

from mca_mpi import EMPCA, MCA
from mca_mpi.data.preprocess.counts import normalise_counts
from tests.mca.awkward import PAPERS
from tests.mca.problems import problem
from tests.runs import peak_bytes

X = np.where((raw := problem(300)[0]) > 2, np.round(raw), 0)


def mapped(path, values):
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def in_two_halves(values):
    """CSR with every place twice."""
    half = sparse.csr_matrix(values / 2)
    return sparse.csr_matrix(
        (half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), half.shape
    )


@pytest.mark.parametrize("method", ["published", "search"])
def test_the_same_bits(method, tmp_path):
    def outcome(rows):
        model = MCA(9, max_iter=4, method=method, **PAPERS).fit(rows, validation=rows)
        return model.components_, model.score_samples(rows), model.reconstruct(rows)

    plain, doubled = outcome(X), in_two_halves(X)
    maps = [X, np.asfortranarray(X, float), X.astype("u1")]
    forms = [mapped(tmp_path / f"{n}.npy", it) for n, it in enumerate(maps)]
    for rows in (sparse.coo_array(X), doubled, *forms):
        np.testing.assert_equal(outcome(rows), plain)
    assert doubled.nnz == 2 * np.count_nonzero(X)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("value", "words"), [(np.nan, "contains NaN"), (1e300, "too large")])
def test_bad_values_are_refused_in_every_form(value, words, tmp_path):
    bad = X.astype(float)
    bad[200, 3] = value
    for rows in (sparse.csr_array(bad), mapped(tmp_path / "X.npy", bad)):
        with pytest.raises(ValueError, match=words):
            MCA(3).fit(rows)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["sparse", "mapped"])
def test_no_dense_copy_is_made(form, tmp_path):
    big = np.tile(X.astype("u1"), (300, 10))
    big[:, 20:] = 0
    rows = sparse.csr_array(big) if form == "sparse" else mapped(tmp_path / "X.npy", big)
    model = MCA(9, max_iter=1, n_jobs=1, **PAPERS).fit(X)
    model.score(X)
    for work in (model.fit, model.score, EMPCA().fit_transform):
        assert peak_bytes(lambda work=work: work(rows)) < 4 * big.size / 2


@pytest.mark.filterwarnings("ignore")
def test_search_starts_on_wide_sparse_rows_with_little_more_than_its_sample():
    rows = sparse.random_array((2048, 6000), density=0.01, dtype="f4", rng=0)
    model = MCA(4, max_iter=1, n_jobs=1, **PAPERS).fit(X)
    assert peak_bytes(lambda: model.fit(rows)) < 3 * 4 * 2048 * 6000


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_repeated_sparse_entries_are_summed_without_wrapping(layout):
    halves = np.random.default_rng(0).integers(100, 250, (30, 4), np.uint8)
    once = (
        sparse.coo_array(halves) if layout == "coo" else sparse.csr_array(halves).asformat(layout)
    )
    if layout == "coo":
        twice = sparse.coo_array((once.data.repeat(2), np.repeat(once.coords, 2, axis=1)))
    else:
        twice = type(once)((once.data.repeat(2), once.indices.repeat(2), 2 * once.indptr))
    whole = 2.0 * halves
    pca, mca = EMPCA().fit(twice), MCA(2, max_iter=1, n_jobs=1).fit(twice)
    np.testing.assert_allclose(pca.mean_, whole.mean(axis=0))
    np.testing.assert_allclose(pca.transform(twice), pca.transform(whole), atol=1e-9)
    np.testing.assert_array_equal(mca.score_samples(twice), mca.score_samples(whole))
    np.testing.assert_array_equal(normalise_counts(twice, None).toarray(), whole)
    assert twice.nnz == 2 * halves.size and twice.dtype == np.uint8
