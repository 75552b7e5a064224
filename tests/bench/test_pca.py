from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mca_mpi.bench.pca import genes as pca_genes
from mca_mpi.bench.pca import peers as pca_peers
from mca_mpi.bench.pca.experiment import Subject
from mca_mpi.cli.main import main
from tests.pca.reference import optimum, planted


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("tall.npy", planted(60, 16))


def bench(line, code=0):
    assert main(["bench", "pca", *line.split(), "--out", "out", "--repeats", "1"]) == code
    return None if code else pd.read_csv(f"out/{line.split()[0]}.csv")


def test_variance_and_no_overwriting(tmp_path, capsys):
    table = bench("variance tall.npy --cardinality 2,4")
    assert_allclose(table["search"], [optimum(np.corrcoef(planted(60, 16).T), k) for k in (2, 4)])
    assert (table["EM weights"] <= table["published"]).all()
    assert "| tall |   4 |" in capsys.readouterr().out
    assert (tmp_path / "out/variance.png").exists()
    bench("variance tall.npy", code=2)
    assert "--overwrite" in capsys.readouterr().err


def test_iterations_against_k_and_d():
    np.save("wide.npy", planted(10, 210))
    table = bench("iterations wide.npy --cardinality 5")
    assert table["D"].tolist() == [210, 100, 100, 200, 200]
    assert table.iloc[:, -1].between(2, 1000).all()


def test_parts_and_joint():
    np.save("pictures.npy", planted(80, 36))
    spanned = bench("parts pictures.npy --cardinality 3")["spanned variance"]
    assert spanned.idxmax() == 0
    row = bench("joint pictures.npy --cardinality 3").iloc[0]
    assert_allclose([row["deflation: variance"], row["joint: variance"]], spanned[2:4])


def test_genes_that_separate_the_classes_are_found():
    labels = np.repeat([0, 1, 2], 6)
    rows = np.random.default_rng(0).normal(size=(18, 40))
    rows[:, :4] += 20 * labels[:, None]
    np.savez("genes.npz", X=rows, labels=labels.astype(str))
    assert bench("genes genes.npz --cardinality 4")["sparse PCA"].tolist() == [1, 1]


def test_jaccard_index_and_entropy_ranking():
    truth, found = np.random.default_rng(0).integers(0, 3, (2, 15))
    pairs = [(truth[i] == truth[j], found[i] == found[j]) for i, j in combinations(range(15), 2)]
    assert pca_genes.jaccard(truth, found) == sum(map(all, pairs)) / sum(map(any, pairs))

    def entropy(matrix):
        shares = np.linalg.svd(matrix, compute_uv=False) ** 2 / (matrix**2).sum()
        return -(shares * np.log(shares)).sum() / np.log(len(shares))

    rows = planted(6, 14)
    expected = [entropy(rows) - entropy(np.delete(rows, column, 1)) for column in range(14)]
    assert_allclose(pca_genes.entropy_contributions(rows), expected, atol=1e-12)


def test_peers_without_r(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    table = bench("peers tall.npy --cardinality 3")
    assert table["method"].str.split(",").str[0].tolist() == ["mca-mpi", "SparsePCA", "mca-mpi"]
    assert table["variance"][0] >= table["variance"][1] - 1e-12
    assert "nsprcomp was left out" in capsys.readouterr().out


def test_the_penalty_gives_sparse_pca_the_cardinality():
    assert pca_peers.sparse_pca(Subject("", planted(60, 16)).standardised(), 5, 0)[1] == 5


def test_memory_grows_no_faster_than_the_rows():
    table = bench("growth --rows 3000,9000")
    for _, (small, large) in table.groupby("input")["peak further MB"]:
        assert 0 < large <= 3.3 * small


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("variance", "needs an INPUT"),
        ("genes tall.npy", "--labels"),
        ("genes tall.npy --labels absent.txt", "absent.txt"),
        ("parts tall.npy --shape none", "--shape"),
    ],
)
def test_bad_requests(line, message, capsys):
    bench(line, code=2)
    assert message in capsys.readouterr().err
