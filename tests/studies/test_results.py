"""The tables of a run's folder, the formats of `infer`, and the pictures of a cube."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy.special import xlogy

from mca_mpi import MCA
from mca_mpi.data.dataset import Layout
from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.parallel import Comm
from mca_mpi.store.model import read_model
from tests.runs import in_one_launch
from tests.studies.conftest import GENES, GRADED

UNITS = ["unit_0", "unit_1", "unit_2"]
AGAIN = "run cells.csv --threads 1 --out run"


def table(path, **how):
    return pd.read_csv(path, index_col=0, **how).astype("f4")


def test_a_run_s_folder_holds_its_fields_amplitudes_and_fit(study):
    model, counts = MCA.load("run"), pd.read_csv("cells.csv", index_col=0)[GENES]
    fields, amplitudes = table("run/fields.csv"), table("run/amplitudes.csv")
    assert list(fields) == list(amplitudes) == UNITS and list(fields.index) == GENES
    assert list(amplitudes.index) == ["'=1+1", *counts.index[1:]]
    np.testing.assert_array_equal(fields.T, model.components_)
    np.testing.assert_array_equal(amplitudes, model.transform(counts))
    rows, means = counts.to_numpy(float), model.reconstruct(counts).astype(float)
    cosines = (rows * means).sum(axis=1) / np.sqrt((rows**2).sum(axis=1) * (means**2).sum(axis=1))
    with h5py.File("run/points.h5") as file:
        np.testing.assert_array_equal(file["size"], rows.sum(axis=1))
        np.testing.assert_allclose(file["cosine"], cosines, rtol=1e-5)
        deviances = 2 * (xlogy(rows, rows / means) - rows + means).mean(axis=1)
        np.testing.assert_allclose(file["deviance"], deviances, rtol=1e-3)


def test_tables_follow_the_model_and_replace_no_other_file(study):
    before = Path("run/amplitudes.csv").read_bytes()
    Path("run/amplitudes.csv").unlink()
    study(AGAIN)
    assert Path("run/amplitudes.csv").read_bytes() == before
    study(f"{AGAIN} --extend 2 --max-time 0", code=75)
    assert not list(Path("run").glob("*.csv"))
    Path("run/fields.csv").write_text("mine")
    assert "fields.csv is not this run's" in study(f"{AGAIN} --extend 2")
    Path("other").mkdir()
    Path("other/amplitudes.csv").write_text("mine")
    assert "already holds amplitudes.csv" in study("run cells.csv --out other", code=2)
    assert Path("run/fields.csv").read_text() == Path("other/amplitudes.csv").read_text() == "mine"


def test_infer_writes_what_the_suffix_says(study):
    for suffix in ("h5", "csv", "tsv", "h5ad"):
        study(f"infer run cells.csv --fit --threads 1 --out usages.{suffix}")
    with h5py.File("usages.h5") as file:
        amplitudes, cosines = file["amplitudes"][()], file["cosine"][()]
        assert list(file["cause_names"].asstr()) == UNITS
    for found in (table("usages.csv"), table("usages.tsv", sep="\t")):
        assert found.index[0] == "'=1+1" and found.columns[2] == "amplitudes_2"
        np.testing.assert_array_equal(found.iloc[:, :3], amplitudes)
        np.testing.assert_allclose(found["cosine"], cosines, rtol=1e-6)
    data = load(["usages.h5ad"], DataOptions(), Comm())
    assert data.row_names[:2] == ("=1+1", "c1") and list(data.description.feature_names) == UNITS
    np.testing.assert_array_equal(data.rows, amplitudes)
    with h5py.File("usages.h5ad") as file:
        np.testing.assert_array_equal(file["obs/cosine"], cosines)
        np.testing.assert_array_equal(file["varm/fields"], MCA.load("run").components_)
    assert ".h5ad or .csv or .tsv" in study("infer run cells.csv --out a.xlsx", code=2)


def save_movie():
    """Two cells on an uneven baseline."""
    rng, (y, x) = np.random.default_rng(0), np.indices((8, 10))
    maps = np.array([np.exp(-((y - 4) ** 2 + (x - at) ** 2) / 4) for at in (2, 7)])
    traces = (rng.random((300, 2)) < 0.1) * rng.lognormal(3.5, 0.3, (300, 2))
    movie = 100 + 5 * x + np.tensordot(traces, maps, 1) + rng.normal(size=(300, 8, 10))
    tifffile.imwrite("movie.tif", movie.astype("f4"), imagej=True)
    return maps, traces


def test_a_movie_gives_maps_without_the_baseline_and_traces(command):
    maps, traces = save_movie()
    line = f"run movie.tif --rows frames {GRADED} --noise-model gaussian --units 2 --iterations 12"
    command(line)
    assert read_model("mca-run").description.layout == Layout((8, 10), rows="frames")
    with tifffile.TiffFile("mca-run/maps.tif") as file:
        found, labels = file.asarray(), file.imagej_metadata["Labels"]
    order = np.argsort(found.sum(axis=1).argmax(axis=1))
    assert labels == UNITS[:2] and Path("mca-run/causes.png").read_bytes()[1:4] == b"PNG"
    assert np.abs(found[order] / found[order].max(axis=(1, 2), keepdims=True) - maps).max() < 0.1
    learnt = table("mca-run/amplitudes.csv").to_numpy()
    assert np.corrcoef(learnt.T[order], traces.T).diagonal(2).min() > 0.99
    # The model remembers how to read a movie, and still takes a matrix.
    np.save("flat.npy", tifffile.imread("movie.tif").reshape(300, 80))
    for name in ("movie.tif", "flat.npy"):
        command(f"infer mca-run {name} --threads 1 --overwrite --out new.csv")
        np.testing.assert_array_equal(table("new.csv").iloc[:, :2], learnt)
    parts = {"amplitudes": "graded", "combine": "sum", "noise_model": "gaussian"}
    model = MCA(2, max_iter=12, n_jobs=1, **parts).fit_images("movie.tif", rows="frames")
    drawn = [
        axes.images[0].get_array() for axes in model.plot_amplitudes(np.load("flat.npy")).axes[::2]
    ]
    np.testing.assert_array_equal(drawn, found[np.argsort(-model.usage_, stable=True)])


def test_pca_of_pixels_gives_its_scores_as_maps(command):
    save_movie()
    command("pca movie.tif --rows pixels --components 2")
    scores = table("pca-run/scores.csv").to_numpy("f4")
    np.testing.assert_array_equal(tifffile.imread("pca-run/maps.tif"), scores.T.reshape(2, 8, 10))


@pytest.mark.launcher
@pytest.mark.long
def test_the_results_are_the_same_on_two_ranks(command):
    cube = np.random.default_rng(0).poisson(np.arange(5, 11), (7, 9, 6)).astype("u2")
    tifffile.imwrite("cube.tif", cube.transpose(2, 0, 1), compression="zlib")
    run = (
        f"run cube.tif --rows pixels {GRADED} --noise-model poisson --units 2 --iterations 3 --out"
    )
    lines = {"run": f"{run} two", "bad": "report two --labels absent"}
    lines["infer"] = "infer two cube.tif --out two/a.h5ad"
    done = in_one_launch({name: line.split() for name, line in lines.items()}, ranks=2)
    assert done["bad"].returncode == 2 and done["bad"].stderr.count("error:") == 1
    command(f"{run} one")
    for name in ("amplitudes.csv", "fields.csv", "maps.tif"):
        assert Path("one", name).read_bytes() == Path("two", name).read_bytes()
    with h5py.File("two/a.h5ad") as file:
        maps = file["X"][()].T.reshape(2, 7, 9)
    np.testing.assert_array_equal(maps, tifffile.imread("one/maps.tif"))
