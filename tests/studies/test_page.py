"""The report on causes and data points."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mca_mpi import MCA
from mca_mpi.analysis.options import ReportOptions
from mca_mpi.analysis.study import study_run
from mca_mpi.data.annotations.references import read_references
from mca_mpi.data.dataset import Description, Layout
from mca_mpi.mca.params import Level
from mca_mpi.parallel.workers import Workers
from mca_mpi.report.causes import figures as causes
from mca_mpi.report.points import figures
from mca_mpi.report.points.groups import Cloud, groups_of
from mca_mpi.store.model import read_model
from mca_mpi.store.points import Points, read_points
from mca_mpi.workflows.report import Subject, report_models
from tests.analysis.models import model_of
from tests.report.browser import inspect
from tests.studies.conftest import GENES, KINDS, MARKERS

SEEN = """{
    drawn: [...document.images].filter(it => it.naturalWidth > 300).map(it => it.alt.split(":")[0]),
    tables: Object.fromEntries(["causes", "worst", "exact"].map(name => [name,
        [...document.querySelectorAll(`.${name} tbody tr`)].map(
            row => [...row.cells].map(cell => cell.textContent))])),
    markup: document.querySelectorAll("b, img[src=x]").length,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    text: document.body.innerText, chosen: choose(1, 1),
}"""


@pytest.mark.filterwarnings("error")
def test_the_page_in_a_browser(study, tmp_path):
    """With a path, stabilities and an unused unit."""
    model = read_model("run")
    points, params = read_points(Path("run/points.h5"), model), model.params
    weights = params.weights * np.float32([[1], [0], [1]])
    prior = params.prior.with_probabilities(params.probabilities * [1, 0, 1], True)
    path = tuple(Level(replace(params, weights=weights[:k]), -90 / k, -90 / k - k) for k in (1, 2))
    params, usage = replace(params, weights=weights, prior=prior), np.array([90.0, 0, 120])
    state = replace(model.state, params=params, usage=usage, path=path)
    model = replace(model, state=state, stability=np.array([0.97, 0, 0.5]))
    known = read_references("known.csv", GENES, 30)
    page = report_models([Subject("a", model, points, np.array(KINDS * 100), known)], out="out")
    seen = inspect(page, SEEN, tmp_path)
    wanted = {"Causes beside their references", "The number of causes", "Amplitudes"}
    wanted |= {"Means by label", "Each point's fit", "Amplitudes against size"}
    assert wanted <= set(seen["drawn"]) and seen["markup"] == seen["overflow"] == 0
    first, second, last = seen["tables"]["causes"]
    assert first[:3] == ["unit_2", "40.0%", "0.50"] and second[:3] == ["unit_0", "30.0%", "0.97"]
    assert last[:2] == ["unit_1", "unused"] and "Unit 1: unused" in seen["chosen"]["text"]
    assert set(first[-1].split(", ")[:5]) == set(MARKERS["PQR".index(first[3][0])])
    assert seen["tables"]["worst"][0][:2] == ["c7", KINDS[1]]
    options = {row[0] for row in seen["tables"]["exact"]}
    assert "noise_model" in options and not options & {"dog", "patches", "candidates", "on_off"}
    assert "gabor" not in seen["text"].lower() and "aperture" not in seen["text"]
    axes = causes.path(study_run("", model, ReportOptions(), Workers())).axes[0]
    assert [line.get_ydata()[1] for line in axes.lines[:2]] == [-45, -47]


def test_the_command_finds_the_points_and_a_column_of_the_input(study):
    study("report run --no-figures --labels kind --reference known.csv")
    units = pd.read_csv("run/report/1-units.csv")
    means = pd.read_csv("run/report/1-labels.csv", index_col="label")
    leading = units["name"][means.iloc[:, 1:].to_numpy().argmax(axis=1)]
    assert dict(zip(means.index, leading, strict=True)) == {
        KINDS[0]: "P",
        "'=B": "Q",
        KINDS[2]: "R",
    }
    assert pd.read_csv("run/report/1-points.csv")["deviance"].idxmax() == 7
    assert len(pd.read_csv("run/report/1-features.csv")) == 3 * 30
    assert "one of <img src=x>, g1" in study("report run --labels batch", code=2)
    assert "none of the data's features" in study(
        "report run --reference run/report/1-labels.csv", 2
    )


def test_points_must_be_of_the_model(study):
    study("infer run cells.csv --threads 1 --out plain.h5")
    assert "infer --fit" in study("report run --points plain.h5", code=2)
    edited = MCA.load("run")
    edited.components_ = edited.components_[::-1]
    edited.save("run", overwrite=True)
    assert "another model" in study("report run --points run/points.h5", code=2)
    assert "points are left out" in study("report run --no-figures")
    assert not Path("run/report/1-points.csv").exists()


def test_many_labels_become_ranges_or_others():
    assert list(groups_of(np.array(["d10", "d9", "", "d9"]))) == ["no label", "d9", "d10"]
    ranges = groups_of(np.arange(80).astype(str))
    assert len(ranges) == 8 and ranges["10 to 19"].tolist() == list(range(10, 20))
    texts = groups_of(np.array([f"t{n}" for n in range(40)] + ["t39"]))
    assert len(texts["t39"]) == 2 and len(texts["11 others"]) == 11


def test_maps_have_a_colour_bar_and_spectra_their_wavelengths():
    about = Description(Layout(rows="pixels", scene=(2, 3)), None, ("400", "500", "650"))
    model, codes = model_of([[1, 2, 3], [4, 5, 7]], about), np.arange(12.0).reshape(6, 2)
    cloud = Cloud(model, Points(codes, *np.ones((3, 6)), None), ["a", "b"])
    picture, curve = figures.traces_or_maps(cloud).axes[2:4]
    assert picture.images[0].get_array().tolist() == [[1, 3, 5], [7, 9, 11]]
    assert picture.images[0].colorbar.ax.get_ylabel() == "amplitude"
    assert curve.lines[0].get_xydata().tolist() == [[400, 4], [500, 5], [650, 7]]
    heat = figures.amplitudes(replace(cloud, labels=np.array([*"yxyxyx"]))).axes[0]
    assert heat.images[0].get_array()[0].tolist() == [10, 6, 2, 8, 4, 0]
    assert [it.get_text() for it in heat.get_xticklabels()] == ["x", "y"]
