"""Python can do all that a command does."""

import logging
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from mca_mpi import MCA, InputError, bench, workflows
from mca_mpi.bench.mca.workload import Workload
from mca_mpi.cli.main import main
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import Comm
from mca_mpi.store.pca import read_pca
from tests.mca.awkward import PLAIN
from tests.mca.problems import params_of
from tests.runs import result

MODEL = Path(__file__).parent.parent / "fixtures" / "model-format-1.h5"
SHORT = {"preset": "bars", "patches": 200, "iterations": 4}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_stops_and_resumes_between_python_and_the_command(tmp_path, capsys):
    handler = signal.getsignal(signal.SIGINT)
    stopped = workflows.train_model(out=tmp_path / "a", validation=0.2, max_time=0, **SHORT)
    assert stopped == (tmp_path / "a" / "model.h5", False)
    assert capsys.readouterr() == ("", "") and signal.getsignal(signal.SIGINT) is handler
    assert "stopped by --max-time" in (tmp_path / "a" / "run.log").read_text()
    flags = [f"--{name}={value}" for name, value in SHORT.items()]
    assert main(["run", *flags, "--validation", "0.2", "--out", "a"]) == 0
    assert workflows.train_model(out="b", validation=0.2, **SHORT).finished
    assert result(tmp_path / "a") == result(tmp_path / "b")


def test_from_an_image_to_a_report(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)).save("a.png")
    patches = workflows.store_patches(tmp_path / "a.png", patches=150, patch_size=4)
    model = workflows.train_model(patches, units=5, iterations=3).path
    samples = workflows.draw_samples(model, count=30, noise=False)
    inferred = workflows.infer_causes(model, [samples], means=True)
    with h5py.File(inferred) as found, h5py.File(samples) as drawn:
        assert np.array_equal(found["means"], MCA.load(model).reconstruct(drawn["patches"][()]))
    page = workflows.write_report(model, figures=False, reverse_correlation=0)
    assert page.read_text("utf-8").startswith("<!DOCTYPE html>")
    parts = read_pca(workflows.find_components(patches, components=2, cardinality=[3, 2]))
    assert np.count_nonzero(parts.components.loadings, axis=1).tolist() == [3, 2]
    denoised = workflows.denoise_file("a.png", add_noise=10, patch_size=3, iterations=2)
    assert denoised.psnr["before"] == pytest.approx(20 * np.log10(255 / 10), abs=0.5)
    assert Image.open(denoised.path).size == (40, 40)


def test_measurements_come_back():
    study = bench.run_study(**SHORT, repeats=1)
    assert study.finished and study.suites["stages"]["stages"][0]["l1"] > 0
    np.save("rows.npy", np.random.default_rng(0).normal(size=(30, 6)))
    assert [row[1] for row in bench.run_experiment("variance", "rows.npy", cardinality=2).rows] == [
        2
    ]
    assert "memory" in [finding.topic for finding in workflows.check_installation()]


def test_a_listener_or_else_logging_and_warnings_hear_of_it(caplog):
    class Counting(workflows.Listener):
        def step(self, progress):
            steps.append((progress.done, progress.total))

    steps = []
    np.save("signed.npy", np.random.default_rng(0).normal(size=(50, 6)))
    with pytest.warns(UserWarning, match="negative"), caplog.at_level(logging.INFO):
        workflows.train_model("signed.npy", units=3, iterations=4, listener=Counting(), **PLAIN)
    assert steps == [(it, 4) for it in range(1, 5)] and "50 rows, 6 columns" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit": 3}, "unknown option 'unit'"),
        ({"units": "3"}, "--units must be an integer"),
        ({"max_time": "soon"}, "--max-time"),
        ({"out": 3}, "--out must be a path"),
        ({"freeze": ["W", "mu"]}, "--freeze"),
    ],
)
def test_bad_options_leave_nothing_behind(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        workflows.train_model(**SHORT | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("out", ["dangling", "dangling/below", "x" * 300, "new/" + "x" * 300, ""])
@pytest.mark.parametrize("command", ["run --preset bars", "pca rows.npy", "report MODEL"])
def test_an_impossible_folder_is_refused_before_any_work(tmp_path, capsys, command, out):
    np.save("rows.npy", np.eye(3))
    (tmp_path / "dangling").symlink_to("nowhere")
    words = [str(MODEL) if word == "MODEL" else word for word in command.split()]
    assert main([*words, "--out", out]) == 2
    assert "--out" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dangling", "rows.npy"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: workflows.find_components([]), "at least one"),
        (lambda: workflows.write_report([]), "at least one"),
        (lambda: workflows.infer_causes(MODEL, []), "at least one"),
        (lambda: workflows.write_report(MODEL, linear_models="", out="r"), "--linear-models"),
        (lambda: workflows.denoise_file("a.png", mask=""), "--mask"),
    ],
)
def test_nothing_is_not_taken_for_the_default(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_benchmark_times_the_cut_of_a_model_learnt_without():
    settings = Settings(4, 2, 1, cut="none")
    work = Workload(lambda *_: np.ones((50, 3), "f4"), 50, 1, settings, lambda _: settings, 1)
    learner = work.learner(work.shard(Comm()), Comm())
    params = params_of(np.ones((4, 3), "f4"), 1.0, np.asarray(0.5))
    assert learner.scheduled(params, settings.n_iterations).n_used < 50
