"""`mca-mpi report` on a result of PCA."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mca_mpi.cli.main import main
from mca_mpi.report import pca_page
from mca_mpi.store.pca import read_pca
from tests.pca.reference import spiked
from tests.report.browser import inspect

NAMES = ["<script>alert(1)</script>", "$a{$", "größe", *"defgh"]
KINDS = ["_ill", "<b>well"] * 15
FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pca")
    table = pd.DataFrame(spiked(30, 8, {3: 4}), [f"r{n}" for n in range(30)], NAMES)
    table.assign(kind=KINDS).to_csv(folder / "table.csv")
    flags = "--components 2 --cardinality auto --replicates 4 --certify 100 --path 1:8 --threads 1"
    line = [str(folder / "table.csv"), *flags.split(), "--ignore-columns", "kind"]
    assert main(["pca", *line, "--out", str(folder / "run")]) == 0
    return folder


@pytest.fixture(autouse=True)
def folder(made, tmp_path, monkeypatch):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def report(line):
    return main(["report", *line.split()])


def test_the_page_in_a_browser(tmp_path):
    assert report("run --labels table.csv:kind") == 0
    seen = inspect(
        Path("run/report/report.html"),
        """{text: document.body.innerText,
            drawn: [...document.images].filter(it => it.naturalWidth > 200).length}""",
        tmp_path,
    )
    assert seen["drawn"] == len(list(Path("run/report").glob("*.pdf"))) == 5
    found = read_pca("run").components
    for text in (NAMES[0], "proved optimal", f"{found.explained_variance[0]:.6g}", "unstable"):
        assert text in seen["text"]
    summary = json.loads(Path("run/report/summary.json").read_text())
    assert [row["stability"] for row in summary["components"]] == found.stability.tolist()


def test_points_are_coloured_by_class_or_by_number():
    result, scores = read_pca("run"), np.arange(60.0).reshape(30, 2)
    figure = pca_page._scores(pca_page.Subject("", result, scores, np.array(KINDS)))
    assert [text.get_text() for text in figure.legends[0].texts] == ["<b>well", "_ill"]
    assert sorted(figure.axes[0].collections[1].get_offsets()[:, 0]) == scores[::2, 0].tolist()
    figure = pca_page._scores(pca_page.Subject("", result, scores, scores[:, 1].astype(str)))
    points = figure.axes[0].collections[0]
    assert points.get_array().tolist() == points.get_offsets()[:, 1].tolist()


def test_a_released_file_and_what_a_report_may_replace(capsys):
    assert report(f"{FIXTURES / 'pca-format-1.h5'} --no-figures --out out") == 0
    page = Path("out/report.html").read_text()
    assert "Not measured" in page and "There is no <code>scores.csv" in page
    assert report("run --no-figures --out out") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path("out/report.html").read_text() == page
    assert report("run --no-figures") == report("run/pca.h5 --no-figures") == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run run", "a report of its own"),
        ("run --gabor", "--gabor is for a run of MCA"),
        ("run --labels absent.txt", "absent.txt"),
        ("run --labels table.csv", "table.csv:NAME"),
        ("run --labels run/variance.csv:ratio", "2 labels for 30 rows"),
        ("run --out page.html", "name a folder"),
        (f"{FIXTURES / 'pca-format-1.h5'} --labels table.csv:kind", "--labels needs the scores"),
        (f"{FIXTURES / 'model-format-1.h5'} --labels table.csv:kind", "--labels needs the data"),
    ],
)
def test_bad_requests(line, message, capsys):
    assert report(line) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert not Path("run/report/report.html").exists()


def test_a_tie_is_written_and_shown():
    matrix = np.kron(np.eye(2), [[1, 0.5], [0.5, 1]])
    pd.DataFrame(matrix, columns=list("abcd")).to_csv("tied.csv", index=False)
    assert main(["pca", "tied.csv", "--covariance", "--cardinality", "2"]) == 0
    assert pd.read_csv("pca-run/ties.csv")["features"].tolist() == ["c, d"]
    assert report("pca-run --no-figures") == 0
    assert "would explain 100.00% as much" in Path("pca-run/report/report.html").read_text()


def test_damaged_scores(capsys):
    Path("run/scores.csv").write_text("row,PC1,PC2\nr0,1,2\n")
    assert report("run") == 2
    assert "scores.csv is not as" in capsys.readouterr().err
