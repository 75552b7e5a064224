"""Files that earlier versions wrote must stay readable."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from mca_mpi.store.pca import read_pca

# Written by `mca-mpi pca table.csv --components 2 --cardinality 2 --path 1:4` from this table.
FIXTURE = Path(__file__).parent.parent / "fixtures" / "pca-format-1.h5"
TABLE = np.array([[2, 2, 1, 0], [-2, -2, 1, 0], [2, 2, -1, 1], [-2, -2, -1, 1]])


def test_format_version_1():
    result = read_pca(FIXTURE)
    found = result.components
    assert_allclose(found.loadings**2, [[0.5, 0.5, 0, 0], [0, 0, 0.8, 0.2]])
    assert_allclose(found.explained_variance, np.linalg.eigvalsh(np.cov(TABLE.T))[:1:-1])
    assert_allclose(found.mean, TABLE.mean(axis=0))
    assert result.description.feature_names == ("a", "b", "c", "d")
    assert result.config["cardinality"] == [2]
    assert_allclose(result.path.variances, np.array([16, 32, 32, 32]) / 3)
    assert_allclose(result.path.loadings.toarray()[1], found.loadings[0])


def test_format_version_2():
    # Of the table plus 2, as an .npy, with --log1p --components 2.
    result = read_pca(FIXTURE.with_name("pca-format-2.h5"))
    found, rows = result.components, np.log1p(TABLE + 2)
    assert result.description.normalisation == {"log1p": True}
    assert_allclose(found.mean, rows.mean(axis=0))
    assert_allclose(found.explained_variance, np.linalg.eigvalsh(np.cov(rows.T))[:1:-1])
    assert found.stability is found.upper_bound is found.rivals is None


def test_format_version_3():
    # Of the same table three times, with --cardinality auto --replicates 4 --certify 10.
    result = read_pca(FIXTURE.with_name("pca-format-3.h5"))
    found = result.components
    assert_allclose(found.loadings[0] ** 2, [0.5, 0.5, 0, 0])
    assert_allclose(found.upper_bound, np.linalg.eigvalsh(np.cov(np.tile(TABLE.T, 3)))[:1:-1])
    assert found.validation["cardinality"][found.validation["chosen"]].tolist() == [2, 2]
    assert_allclose(found.selection_frequency[0], [1, 1, 0, 0])
    assert_allclose(found.stability, 1)
    assert result.config["cardinality"] == "auto"
