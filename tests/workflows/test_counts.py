"""Names and normalisation, from the counts to every result."""

import csv
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from mca_mpi import MCA
from mca_mpi.data.preprocess.counts import normalise_counts
from mca_mpi.store.model import read_model
from mca_mpi.store.pca import read_pca
from tests.data.helpers import CELLS, COUNTS, GENES, save_cell_ranger

STEPS = "--library-size median --log1p"
MEDIAN = np.median(COUNTS.sum(axis=1))
ROWS = np.log1p(COUNTS / COUNTS.sum(axis=1, keepdims=True) * MEDIAN)


@pytest.fixture(autouse=True)
def cells(command):
    save_cell_ranger(Path(), 3)


def stored(path, name):
    with h5py.File(path) as file:
        return tuple(file[name].asstr()) if name.endswith("names") else file[name][()]


def first_column(path):
    with open(path, encoding="utf-8") as stream:
        return tuple(row[0] for row in csv.reader(stream))[1:]


def test_pca(command):
    command(f"pca counts.h5 {STEPS}")
    result = read_pca("pca-run")
    assert result.description.normalisation == {"library_size": MEDIAN, "log1p": True}
    np.testing.assert_allclose(result.components.mean, ROWS.mean(axis=0))
    np.testing.assert_allclose(normalise_counts(COUNTS, result.description.normalisation), ROWS)
    assert (first_column("pca-run/scores.csv"), first_column("pca-run/loadings.csv")) == (
        CELLS,
        GENES,
    )
    for line in (
        "pca counts.h5 --covariance",
        "run --preset bars",
        "run",
        "run counts.h5 --on-off",
    ):
        assert "--log1p" in command(f"{line} --log1p", code=2)
    assert "another --library-size" in command("pca counts.h5 --log1p", code=2)


def test_a_model_applies_its_normalisation_once(command):
    np.save("few.npy", COUNTS[:2])  # whose own median is another
    how = "--units 3 --iterations 2 --method published"
    command(f"run counts.h5 {STEPS} {how} --validation few.npy --out run")
    command(f"patches counts.h5 {STEPS} --out done.h5")
    command("patches counts.h5 --out raw.h5")
    np.testing.assert_allclose(read_model("run").validation, ROWS[:2], rtol=1e-6)
    expected = MCA.load("run").score_samples(pd.DataFrame(COUNTS, columns=GENES))
    for source in ("few.npy", "counts.h5", f"raw.h5 {STEPS}", "done.h5"):
        command(f"infer run {source} --overwrite")
        evidence = stored("inference.h5", "evidence")
        np.testing.assert_array_equal(evidence, expected[: len(evidence)])
    assert [stored("inference.h5", f"{of}_names") for of in ("row", "feature")] == [CELLS, GENES]
    for path, version in {"run/model.h5": 2, "done.h5": 2, "inference.h5": 2, "raw.h5": 1}.items():
        with h5py.File(path) as file:
            assert file.attrs["format_version"] == version
    assert "cannot change" in command("infer run counts.h5 --library-size 5 --out b", code=2)
    command("patches counts.h5 --log1p --out other.h5")
    assert "made with --log1p, the model with" in command("infer run other.h5 --out b", code=2)


def test_a_report_names_the_genes(command):
    command("run counts.h5 --units 3 --iterations 2 --out run")
    command("report run --no-figures")
    with open("run/report/1-units.csv", encoding="utf-8") as stream:
        tops = [row["top_features"].split()[0] for row in csv.DictReader(stream)]
    assert tops == [GENES[at] for at in read_model("run").params.weights.argmax(axis=1)]
    page = Path("run/report/report.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page
