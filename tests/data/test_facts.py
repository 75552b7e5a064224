"""One pass gives what plain NumPy says of the rows, in whatever form they are held."""

import numpy as np
import pytest
from scipy import sparse

from mca_mpi.data.facts.gather import gather
from mca_mpi.data.rows import Compressed, dense
from mca_mpi.mca.search.survey import survey
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm

RNG = np.random.default_rng(0)
X = RNG.poisson(RNG.gamma(0.5, 2, 12), (300, 12)).astype("f4")
X[:, 1], X[:, 2], X[:, 3] = X[:, 1] + 100, RNG.normal(size=300), np.nan
X[[7, 90], 5], X[200, 1], X[250, 8], X[299, 2] = np.nan, 0, 70_000, -50
FORMS = {
    "dense": X,
    "sparse": sparse.csr_array(X),
    "pieces": Compressed(map(sparse.csr_array, np.split(X, [0, 100, 101]))),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("mca_mpi.data.rows.BLOCK_VALUES", 500)
    monkeypatch.setattr("mca_mpi.data.facts.sample.BLOCK_VALUES", 1500)


@pytest.mark.parametrize("outliers", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_the_facts(form, outliers):
    facts = gather(FORMS[form], 0, len(X), Comm(), outliers)
    np.testing.assert_array_equal(facts.extremes, [np.fmin.reduce(X), np.fmax.reduce(X)])
    np.testing.assert_array_equal(facts.peaks, np.nanmax(np.abs(X), axis=1))
    np.testing.assert_array_equal(facts.missing_by_column, np.isnan(X).sum(axis=0))
    np.testing.assert_array_equal(facts.missing_by_row, np.isnan(X).sum(axis=1))
    energies = [np.square(X[it], dtype=float).sum() for it in (X < 0, X > 0)]
    np.testing.assert_allclose(facts.energies, energies, rtol=1e-5)
    assert facts.n_fractions == 299
    assert facts.fingerprint == gather(X, 0, len(X), Comm()).fingerprint
    if outliers:
        far = sorted(zip(facts.far.rows, facts.far.columns, facts.far.values, strict=True))
        assert far == [(200, 1, 0), (250, 8, 70_000), (299, 2, -50)]


def test_the_values_of_seldom_filled_columns_are_not_all_far():
    rows = sparse.random_array((600, 2000), density=0.015, dtype="f4", rng=0).toarray()
    rows[77, 5] = 40
    for form in (rows, sparse.csr_array(rows)):
        far = gather(form, 0, 600, Comm(), True).far
        assert (far.rows.tolist(), far.columns.tolist()) == ([77], [5])


@pytest.mark.parametrize("form", FORMS)
def test_the_survey(form):
    found = survey(Shard.of(FORMS[form], Comm(), True), Comm(), Settings())
    np.testing.assert_equal(found, survey(Shard.of(X, Comm(), True), Comm(), Settings()))
    values, counts = X.astype(float).clip(-found.largest, found.largest), (X == X).sum(axis=0)
    squares = np.square(values - np.nansum(values, axis=0) / np.maximum(counts, 1))
    sums = np.nansum(squares, axis=0)
    np.testing.assert_allclose(found.moments, [counts, np.nansum(values, axis=0), sums])
    np.testing.assert_allclose(found.deviations**2 * sums, np.nansum(squares**2, axis=0))
    repeats = (values[1:] == values[:-1]).sum(axis=0) / np.maximum(counts - 1, 1)
    np.testing.assert_array_equal(found.is_mostly_constant, repeats > 0.25)
    assert found.density == np.count_nonzero(X) / X.size and found.largest < 70_000
    assert found.size_variance == pytest.approx(np.log1p(abs(np.nansum(X, 1, float))).var())


@pytest.mark.parametrize(
    ("largest", "n_bytes"), [(255, 3), (256, 4), (65_536, 6), (0.5, 6), (-1, 6)]
)
def test_a_value_takes_the_fewest_bytes_that_hold_it(largest, n_bytes):
    values = np.ones((2, 1000), "f4")
    values[1, 7] = largest
    rows = Compressed([sparse.csr_array(values)])
    assert rows.nbytes // values.size == n_bytes
    np.testing.assert_array_equal(dense(rows), values)
