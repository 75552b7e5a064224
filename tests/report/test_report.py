import csv
import json
import os
import re
from dataclasses import replace

import h5py
import numpy as np
import pytest
from PIL import Image

from mca_mpi.cli.main import main
from mca_mpi.data.dataset import Description, Layout
from tests.analysis.models import image_model, model_of, saved
from tests.report.browser import inspect

MARKUP = "<img src=x onerror=alert(1)><b>&amp;$\\bad{$ 猫"
QUICK = ["--no-figures", "--no-probe", "--reverse-correlation", "0"]


def report(*args):
    return main(["report", *map(str, args), "--threads", "1"])


def summary_of(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((folder / "summary.json").read_text(), parse_constant=refuse)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """The report of two seeds, one of them under a hostile name."""
    folder = tmp_path_factory.mktemp("report")
    rows, config = image_model().samples, {"inputs": [MARKUP]}
    for seed, name in enumerate((MARKUP, "plain")):
        saved(folder / name, image_model(seed=seed, validation=rows, config=config))
    (folder / f"{MARKUP}.csv").write_text("nx,ny\n0.2,0.3\n0.5,0.9\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        options = ["--overlay", f"{MARKUP}.csv", "--reverse-correlation", 1000]
        assert report(MARKUP, "plain", *options) == 0
    return folder / "mca-report"


def test_every_figure_is_there_as_png_and_pdf(full):
    each = "fields globular elongated flagged patches angle-frequency nxny nxny-raw usage "
    each += "receptive-fields reverse-correlation tuning tuning-examples"
    stems = [f"{n}-{stem}" for n in (1, 2) for stem in each.split()]
    for stem in [*stems, "shares", "learning", "held-out"]:
        with Image.open(full / "figures" / f"{stem}.png") as image:
            assert np.asarray(image.convert("L")).std() > 5
        assert (full / "figures" / f"{stem}.pdf").read_bytes().startswith(b"%PDF")
    written = {path.relative_to(full).as_posix() for path in full.rglob("*.*")}
    assert written == {*summary_of(full)["files"], "summary.json"}


def test_the_tables_flag_and_count_every_unit(full):
    with (full / "1-units.csv").open() as stream:
        units = list(csv.DictReader(stream))
    kinds = ["gabor", "gabor", "elongated", "globular", "poor", "dead"]
    assert [unit["raw_kind"] for unit in units] == kinds
    assert float(units[2]["raw_frequency"]) == pytest.approx(0.12, rel=1e-3)
    assert float(units[2]["raw_ny"]) == pytest.approx(1.2, rel=1e-3)
    assert units[5]["frequency"] == ""
    summary = summary_of(full)
    run = summary["runs"][0]
    assert run["raw"]["counts"] == {kind: kinds.count(kind) for kind in kinds}
    assert (run["name"], run["pi_h"], run["sigma"]) == (MARKUP, pytest.approx(0.6), 1.5)
    assert summary["seeds"][0]["spread"]["raw.shares.globular"]["values"] == [1 / 6] * 2
    assert len((full / "1-tuning.csv").read_text().splitlines()) == 1 + 6 * 30


def test_a_browser_shows_every_image_and_any_unit_and_fetches_nothing(full, tmp_path):
    page = full / "report.html"
    links = re.findall(r'(?:src|href)="(.*?)"', page.read_text("utf-8"))
    assert all(link.startswith(("data:", "#")) for link in links)
    script = """{
        widths: [...document.images].map(image => image.naturalWidth * image.clientHeight),
        galleries: document.querySelectorAll(".units").length,
        chosen: [2, 5, 0].map(unit => choose(2, unit)),
        bold: document.querySelectorAll("b").length,
        text: document.body.innerText,
    }"""
    seen = inspect(page, script, tmp_path)
    figures = [path for path in full.glob("figures/*.png") if "receptive" not in path.name]
    assert len(seen["widths"]) + seen["galleries"] == len(figures) and all(seen["widths"])
    assert seen["bold"] == 0 and f"1. {MARKUP}" in seen["text"] and f"{MARKUP}.csv" in seen["text"]
    with (full / "2-units.csv").open() as stream:
        units = list(csv.DictReader(stream))
    for chosen in seen["chosen"]:
        row = units[int(chosen["label"])]
        assert list(chosen["row"]) == list(row) and (chosen["curves"], chosen["pictures"]) == (3, 4)
        for key, shown in chosen["row"].items():
            same = shown == (row[key] or "–")
            assert same or float(shown) == pytest.approx(float(row[key]), rel=1e-3), key
    assert "On in 14% of the points" in seen["chosen"][0]["text"]


@pytest.mark.parametrize("done", [0, 1])
def test_an_unfinished_run_on_data_that_is_not_images(tmp_path, capsys, done):
    weights = np.random.default_rng(0).random((5, 11))
    run = saved(tmp_path / os.fsdecode(b"run\xff"), model_of(weights, done=done))
    assert report(run / "model.h5") == 0
    page = (run / "report" / "report.html").read_text("utf-8")
    assert f"unfinished: {done} of 3 iterations" in page and "not pictures" in page
    assert {"figures/1-fields.png", "figures/1-patches.png"} < set(
        summary_of(run / "report")["files"]
    )
    assert "unfinished" in capsys.readouterr().err


def test_a_run_whose_units_are_all_dead(tmp_path):
    weights, layout = np.zeros((2, 12)), Layout((3, 4))
    run = saved(tmp_path / "run", model_of(weights, Description(layout), usage=[0, 0]))
    assert report(run, "--reverse-correlation", 10) == 0
    receptive = summary_of(run / "report")["runs"][0]["receptive"]
    assert (receptive["shares"]["dead"], receptive["frequency"]["median"]) == (1, None)


@pytest.mark.learning
def test_a_real_run_with_the_linear_contrast_is_the_same_on_two_ranks(cli, tmp_path):
    run = tmp_path / "run"
    data = "--preset gabor-control --patches 1500 --patch-size 10 --generators 8 --shape-min 0.3"
    data += " --generator-pi-h 0.4"  # overlaps are rare, so a sum explains it as well as a maximum
    assert main(["run", *data.split(), "--units", "8", "--iterations", "9", "--out", str(run)]) == 0
    options = ["--linear-seeds", 2, "--linear-passes", 2, "--reverse-correlation", 1000]
    assert report(run, *options, "--no-figures") == 0
    done = cli("report", run, *options, "--no-figures", "--out", tmp_path / "shared", ranks=2)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Wrote") == 1
    summary = summary_of(run / "report")
    assert [entry["method"] for entry in summary["runs"]] == ["mca", *["ica"] * 2, *["sparse"] * 2]
    assert [family["method"] for family in summary["seeds"]] == ["ica", "sparse"]
    assert all(entry["recovery"]["matched"] >= 3 for entry in summary["runs"])
    assert summary_of(tmp_path / "shared")["runs"][0] == summary["runs"][0]


def test_a_report_refreshes_itself_but_replaces_nothing_else_unasked(tmp_path, capsys):
    first, second = (saved(tmp_path / name, model_of(np.eye(3))) for name in "ab")
    out = tmp_path / "out"
    assert report(first, second, *QUICK, "--out", out) == 0
    (out / "notes.txt").write_text("mine")
    assert report(first, second, *QUICK, "--out", out) == 0
    assert report(second, *QUICK, "--out", out) == 2
    assert "--overwrite" in capsys.readouterr().err and (out / "2-units.csv").exists()
    assert report(second, *QUICK, "--out", out, "--overwrite") == 0
    assert not (out / "2-units.csv").exists() and (out / "notes.txt").read_text() == "mine"
    (tmp_path / "report.html").write_text("mine")
    assert report(first, *QUICK, "--out", tmp_path) == 2
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent", "absent"),
        ("edited", "W must hold finite real numbers"),
        ("run --overlay absent.csv", "absent.csv"),
        ("run --out run/model.h5", "cannot write to the folder"),
        ("run --out page.html", "name a folder"),
        ("run --reverse-correlation -1", "--reverse-correlation"),
        ("run --aperture nan", "--aperture"),
        ("run --linear-models pca", "--linear-models"),
        ("run --linear-components 0", "--linear-components"),
        ("run --compare-candidates 500", "--compare-candidates"),
        ("run --linear", "where its data is"),
        ("moved --linear", "gone.npy"),
    ],
)
def test_bad_input_gives_one_message(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    model = model_of(np.eye(3))
    saved(tmp_path / "run", model)
    saved(tmp_path / "moved", replace(model, config=model.config | {"inputs": ["gone.npy"]}))
    with h5py.File(saved(tmp_path / "edited", model) / "model.h5", "r+") as file:
        file["W"][0, 0] = np.nan
    assert report(*arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
