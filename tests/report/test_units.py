"""The report suits its data: names, thousands of units, and Gabors only where they belong."""

import io
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from mca_mpi.analysis.options import ReportOptions
from mca_mpi.analysis.study import study_run
from mca_mpi.cli.main import main
from mca_mpi.data.dataset import Description, Layout
from mca_mpi.parallel.workers import Workers
from mca_mpi.report import explorer
from mca_mpi.report.causes.features import rank_features
from mca_mpi.report.comparisons import learning_curves
from mca_mpi.store.model import read_model
from tests.analysis.models import image_model, model_of, saved
from tests.mca.problems import params_of
from tests.report.browser import inspect
from tests.report.test_report import QUICK, report, summary_of

NAMES = ("</script><img src=x onerror=alert(1)>", "<b>&amp;</b>", "<!--", "CD3E")


def test_names_stay_text_and_thousands_of_units_can_be_chosen(tmp_path):
    named = model_of(np.eye(4) + 0.1, Description(feature_names=NAMES), usage=[1, 2, 3, 4])
    weights = np.random.default_rng(0).random((4000, 48))
    many = model_of(weights, Description(Layout((6, 8))), usage=4000 - np.arange(4000))
    runs = saved(tmp_path / "named", named), saved(tmp_path / "many", many)
    assert report(*runs, *QUICK, "--out", tmp_path / "out") == 0
    script = """{
        named: [0, 1, 2].map(unit => choose(1, unit)), last: choose(2, 3999),
        markup: document.querySelectorAll("b, img").length,
        overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
        found: ["2345", "cd3"].map(text => {
            const box = document.getElementById("find");
            box.value = text;
            box.dispatchEvent(new Event("input"));
            const shown = [...document.querySelectorAll("button")].filter(it => it.offsetWidth);
            return shown.map(it => it.dataset.unit);
        }),
    }"""
    seen = inspect(page := tmp_path / "out" / "report.html", script, tmp_path)
    for unit, chosen in enumerate(seen["named"]):
        assert chosen["label"].split("\n")[:2] == [str(unit), NAMES[unit]]
        assert chosen["top"][0] == [NAMES[unit], "1.1"]
    assert seen["last"]["row"] == {"unit": "3999", "usage": "1", "dead": "0"}
    assert seen["last"]["label"].strip() == "3999" and seen["last"]["in_view"]
    assert seen["markup"] == seen["overflow"] == 0
    assert seen["found"] == [["2345"], ["3", "2", "1", "0"]]
    assert page.stat().st_size < 1e6


def test_a_units_tiles_are_its_field_and_its_fits():
    options = ReportOptions(reverse_correlation=0, probe=False)
    study = study_run("", image_model(), options, Workers())
    units = explorer.of(study)
    for sheet, unit, expected in [
        ("field", 4, study.fields),
        ("gabor", 1, study.receptive),
        ("dog", 3, study.receptive),
    ]:
        pixels = np.asarray(Image.open(io.BytesIO(b64decode(units.sheets[sheet]))))
        row, column = 16 * np.array(divmod(unit, units.columns))
        tile = pixels[row : row + 16, column : column + 16]
        assert np.corrcoef(tile.ravel(), expected[unit].ravel())[0, 1] > 0.97


def test_counts_are_ranked_by_their_rise_above_the_background():
    weights, background = np.array([[52, 3, 0.2, 9]]), np.array([50, 0.1, 0.5, 4])
    model = model_of(weights)
    model = replace(model, state=replace(model.state, params=params_of(weights, background, 0.1)))
    assert rank_features(model, 3).columns[0].tolist() == [1, 3, 0]


def test_counts_have_no_curve_of_sigma(tmp_path):
    np.save(rows := tmp_path / "counts.npy", np.random.default_rng(0).poisson(2, (60, 6)))
    flags = "--method search --noise-model poisson --units 3 --iterations 2 --out"
    assert main(["run", str(rows), *flags.split(), str(tmp_path / "run")]) == 0
    options = ReportOptions(reverse_correlation=0, probe=False)
    counts, other = (
        study_run("", model, options, Workers())
        for model in (read_model(tmp_path / "run"), model_of(np.eye(4)))
    )
    for studies, has_sigma in (([counts], False), ([counts, other], True)):
        panels = {axes.get_title(): axes for axes in learning_curves(studies).axes}
        assert ("σ" in panels) == has_sigma
        assert np.isfinite(panels["πH"].lines[0].get_ydata()).all()


def _not_scenes():
    digits, rng = load_digits().data[:100], np.random.default_rng(0)
    gabors = image_model()
    return {
        "digits": model_of(digits[:5], Description(Layout((8, 8))), samples=digits),
        "spectrogram": replace(gabors, description=Description(Layout((32, 8), on_off=True))),
        "no pictures at all": model_of(rng.random((40, 100)), Description(Layout((10, 10)))),
    }


@pytest.mark.parametrize("name", _not_scenes())
def test_other_pictures_get_a_verdict_only_when_asked(tmp_path, capsys, name):
    run = saved(tmp_path / "run", _not_scenes()[name])
    assert report(run, "--no-figures") == 0
    page = (run / "report" / "report.html").read_text("utf-8").partition("<script")[0]
    assert "poor fit" not in (page + capsys.readouterr().out).lower() and "--gabor" in page
    assert summary_of(run / "report")["runs"][0]["receptive"] is None
    assert report(run, *QUICK, "--gabor", "--overwrite") == 0
    assert "poor fits" in capsys.readouterr().out
