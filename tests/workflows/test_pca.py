import json

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse

from mca_mpi import EMPCA
from mca_mpi.cli.main import main
from mca_mpi.store.pca import read_pca
from tests.pca.reference import planted

pytestmark = pytest.mark.filterwarnings("ignore:PC.* is nearly tied")
NAMES = ["=SUM(A1)", r"$\broken{$", "größe", "d", "e", "f"]
ROWS = planted(30, 6)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    index = pd.Index([f"r{number}" for number in range(30)], name="id")
    pd.DataFrame(ROWS, index, NAMES).to_csv("table.csv")


def pca(line):
    return main(["pca", *line.split()])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_every_output_matches_the_estimator(tmp_path):
    assert pca("table.csv --components 2 --cardinality 4,2 --nonneg --scale --path 1:6") == 0
    model, out = EMPCA(2, [4, 2], True, True).fit(ROWS), tmp_path / "pca-run"
    with h5py.File(out / "pca.h5") as file:
        for name in ("components", "explained_variance", "zou_variance", "mean", "scale"):
            assert_allclose(file[name][()], getattr(model, f"{name}_"), atol=1e-12)
        assert file.attrs["format_version"] == 1
        assert json.loads(file.attrs["config"])["cardinality"] == [4, 2]
    loadings = pd.read_csv(out / "loadings.csv", index_col="feature")
    assert loadings.index.tolist() == ["'=SUM(A1)", *NAMES[1:]]
    assert_allclose(loadings.T, model.components_, atol=1e-12)
    scores = pd.read_csv(out / "scores.csv", index_col="row")
    assert scores.index[-1] == "r29"
    assert_allclose(scores, model.transform(ROWS), atol=1e-12)
    assert_allclose(pd.read_csv(out / "variance.csv")["ratio"], model.explained_variance_ratio_)
    expected = model.variance_path(ROWS, range(1, 7)).variances
    assert_allclose(pd.read_csv(out / "path.csv")["variance"], expected)
    for name in ("loadings.png", "path.png"):
        assert np.asarray(Image.open(out / name)).std() > 5


def test_weights_sparse_input_and_a_covariance_matrix(tmp_path):
    rows, weights = np.maximum(ROWS, 0), np.arange(30) % 3
    sparse.save_npz("rows.npz", sparse.csr_array(rows))
    np.savetxt("weights.csv", weights)
    np.save("weights.npy", weights)
    np.save("covariance.npy", np.cov(rows.T, fweights=weights))
    expected = EMPCA(2, 3).fit(rows, sample_weight=weights).components_
    for source in (
        "rows.npz --weights weights.csv",
        "rows.npz --weights weights.npy",
        "covariance.npy --covariance",
    ):
        assert pca(f"{source} --components 2 --cardinality 3 --overwrite") == 0
        assert_allclose(read_pca("pca-run").components.loadings, expected, atol=1e-10)
    assert not (tmp_path / "pca-run/scores.csv").exists()


def test_patches_of_an_image():
    pixels = np.random.default_rng(0).integers(0, 256, (60, 60), np.uint8)
    Image.fromarray(pixels).save("noise.png")
    assert pca("noise.png --patches 200 --patch-size 5 --no-on-off --cardinality 4") == 0
    result = read_pca("pca-run")
    assert result.description.layout.shape == (5, 5)
    assert np.count_nonzero(result.components.loadings) == 4


def test_a_result_is_overwritten_only_on_request(tmp_path, capsys):
    out = tmp_path / "pca-run"
    assert pca("table.csv --cardinality 2") == 0
    before = contents(out)
    assert pca("table.csv --cardinality 2") == 0
    assert "already holds the result" in capsys.readouterr().out
    np.save("other.npy", ROWS + 1)
    for line, cause in (
        ("table.csv --cardinality 3", "another --cardinality"),
        ("other.npy --cardinality 2", "other data"),
        ("table.csv --components 9 --overwrite", "more than the rank"),
        ("pca-run/scores.csv --overwrite", "is also an input"),
        ("pca-run/pca.h5:components --overwrite", "is also an input"),
    ):
        assert pca(line) == 2
        assert cause in capsys.readouterr().err
    assert contents(out) == before
    (out / "scores.csv").unlink()
    assert pca("table.csv --cardinality 2") == 0
    assert contents(out)["scores.csv"] == before["scores.csv"]
    (out / "pca.h5").write_text("notes")
    assert pca("table.csv --cardinality 2") == 2
    assert (out / "pca.h5").read_text() == "notes"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.csv", "absent.csv"),
        ("table.csv --components 0", "--components must be"),
        ("table.csv --cardinality 0", "--cardinality"),
        ("table.csv --cardinality 2,3", "--cardinality has 2 values"),
        ("table.csv --path 9:1", "--path"),
        ("table.csv --covariance --replicates 3", "--replicates needs rows"),
        ("table.csv --certify soon", "--certify must be"),
        ("table.csv --alpha 2", "--alpha must be"),
        ("table.csv --covariance", "table.csv: --covariance needs a square"),
        ("table.csv --weights table.csv", "--weights table.csv holds 30 × 6"),
        ("table.csv --out table.csv", "--out"),
        ("table.csv --components 3 --cardinality 3 --disjoint", "ran out of columns"),
    ],
)
def test_bad_input_is_one_message(tmp_path, capsys, line, message):
    assert pca(line) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert not list(tmp_path.glob("pca-run/*"))


def test_one_two_and_five_ranks_agree(cli):
    np.save("tall.npy", planted(203, 40))
    line = "tall.npy --components 3 --cardinality 7 --nonneg --scale --joint --out"
    assert pca(f"{line} 1") == 0
    alone = read_pca("1")
    for ranks in (2, 5):
        done = cli("pca", *line.split(), ranks, ranks=ranks)
        assert (done.returncode, done.stdout.count("PC1")) == (0, 1)
        assert all("fewer would be faster" in line for line in done.stderr.splitlines())
        found = read_pca(str(ranks))
        assert found.fingerprint == alone.fingerprint
        assert_array_equal(found.components.loadings != 0, alone.components.loadings != 0)
        assert_allclose(found.components.loadings, alone.components.loadings, rtol=0, atol=1e-10)
        assert_allclose(pd.read_csv(f"{ranks}/scores.csv"), pd.read_csv("1/scores.csv"), atol=1e-10)


def test_ranks_report_a_failed_search_once(cli):
    done = cli("pca", "table.csv", "--components", 3, "--cardinality", 3, "--disjoint", ranks=2)
    assert done.returncode == 2
    assert done.stderr.count("ran out of columns") == 1
    assert "Traceback" not in done.stderr


def test_only_rank_0_imports_the_plotting_library(python):
    np.save("covariance.npy", np.cov(ROWS.T))
    program = (
        "import sys; from mca_mpi.cli.main import main; "
        "main(['pca', 'covariance.npy', '--covariance']); "
        "sys.stdout.write(f\"<{'matplotlib' in sys.modules} {'sklearn' in sys.modules}>\")"
    )
    output = python("-c", program, ranks=2).stdout
    assert (output.count("<True False>"), output.count("<False False>")) == (1, 1)


def test_the_evidence_is_printed_and_written(capsys):
    line = "table.csv --components 2 --cardinality auto --replicates 3 --certify 100"
    assert pca(line) == 0
    model = EMPCA(2, "auto", replicates=3).fit(ROWS)
    assert f"0{model.stability_[1]:11.2f}" in capsys.readouterr().out
    features, top = pd.read_csv("pca-run/features.csv"), model.top_features(None)
    assert features["feature"].str.lstrip("'").tolist() == [NAMES[at] for at in top["feature"]]
    assert "=SUM(A1)" not in features["feature"].tolist()
    assert_allclose(features[["rank", "weight", "frequency"]], top[["rank", "weight", "frequency"]])
    variance = pd.read_csv("pca-run/variance.csv")
    assert_allclose(variance["upper_bound"], model.explained_variance_)
    assert (variance["verdict"] == "stable").tolist() == (model.stability_ >= 0.9).tolist()
    assert_allclose(
        pd.read_csv("pca-run/validation.csv")["variance"], model.validation_["variance"]
    )
    assert pca(line) == 0
    assert pca("table.csv --components 2 --cardinality auto") == 2
    assert "another --replicates, --certify" in capsys.readouterr().err
