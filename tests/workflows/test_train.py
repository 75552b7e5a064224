"""`mca-mpi run` in one process: options, outputs, refusals and resuming."""

import json
import os
import pty
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image

from mca_mpi.cli.flags import read_config
from mca_mpi.cli.main import COMMANDS, main
from mca_mpi.options import DURATION
from mca_mpi.store.model import read_model
from tests.runs import BARS, iterations, result

ASCII = {"PYTHONIOENCODING": "ascii"}
SHORT = (*BARS, "--iterations", "6", "--patches", "300")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*args, code=0):
        assert main(["run", *map(str, args)]) == code, capsys.readouterr()
        printed = capsys.readouterr()
        assert printed.err.count("error:") == (code in (1, 2))
        return printed.out + printed.err

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mca-run"


@pytest.mark.learning
def test_outputs(run, out):
    text = run(*BARS, "--refine")  # EM alone misses a bar from a third of its starts
    assert text.count("free energy") == 61 and "πH" in text and "left" in text
    assert (out / "run.log").read_text().count("iteration ") == 60
    assert np.asarray(Image.open(out / "basis.png")).std() > 0
    with h5py.File(out / "model.h5") as file:
        assert file["W"].shape == (10, 25)
        assert file["sigma"][()] == pytest.approx(2, rel=0.1)
        assert file["pi"][()] == pytest.approx(0.2, rel=0.1)
        for name in ("free_energy", "sigma", "pi", "n_used", "seconds"):
            assert file["history"][name].shape == (60,)
        used = file["history/n_used"][()]
        assert (used[:20] == 1000).all() and used[-1] < 990
        assert json.loads(file.attrs["config"])["max_active"] == 4
        assert file.attrs["format_version"] == 1


@pytest.mark.learning
def test_once_units_differ_pruning_matters_less_than_the_seed(run, tmp_path):
    """From the flat start, any change leads to another local optimum, as a new seed does."""
    demo = ("--patches", "3000", "--iterations", "8", "--cut", "none")
    assert "demo photographs" in run(*demo, "--out", "start")
    for name, flags in {"a": (), "b": ("--prune", "0"), "c": ("--seed", "1")}.items():
        run(*demo, *flags, "--init", "start", "--out", name)
    a, b, c = (read_model(tmp_path / name).state.history[-1].free_energy for name in "abc")
    assert 0 < abs(a - b) < min(0.5, abs(a - c))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--candidates 3 --max-active 4", "--max-active (4) cannot exceed --candidates (3)"),
        ("--units 5 --candidates 6", "--candidates (6) cannot exceed --units (5)"),
        ("--units 90 --candidates 60 --max-active 30", "too many states"),
        ("--units 0", "--units must be an integer >= 1"),
        ("--seed -1", "--seed"),
        ("--prune nan", "--prune"),
        ("--freeze W,mu", "'W,mu'"),
        ("--freeze W --refine", "--refine"),
        ("--signed --selection l2", "greedy"),
        ("--threads 0", "--threads"),
        ("--max-time soon", "--max-time"),
        ("--preset paper", "needs images"),
        ("--shape-angle 25", "--shape-angle does not apply"),
        ("--validation 1.5", "--validation"),
        ("--extend 3", "--extend needs a run"),
        ("--init nowhere.npz", "nowhere.npz"),
        ("--config nowhere.toml", "nowhere.toml"),
        ("nowhere.npy", "nowhere.npy"),
        ("--patches 90000000", "not enough memory"),
        ("--out /proc/nowhere", "--out: cannot write"),
    ],
)
def test_bad_options(run, tmp_path, flags, words):
    assert words in run(*flags.split(), code=2)
    assert not list(tmp_path.iterdir())


def test_the_slurm_memory_limit_counts(run, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    assert "SLURM" in run("--patches", "400000", code=2)


@pytest.mark.learning
def test_a_runaway_cut_is_pointed_out(run):
    assert "the cut kept only" in run(*BARS, "--generator-pi-h", "5", "--max-active", "2")
    assert "warning" not in run(*BARS, "--overwrite")


def test_data_of_zeros(run):
    np.save("zeros.npy", np.zeros((5, 4)))
    assert "zero everywhere" in run("zeros.npy", code=2)


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [("--units 3", (3, 3, 3)), ("--candidates 2", (10, 2, 2)), ("--max-active 8", (10, 8, 8))],
)
def test_unset_sizes_yield(run, out, flags, sizes):
    run(*SHORT, *flags.split())
    config = read_model(out).config
    assert (config["units"], config["candidates"], config["max_active"]) == sizes


def test_preset_then_file_then_flags(run, tmp_path, out):
    text = (
        'preset = "bars"\nunits = 7\niterations = 3\nmax-active = 2\nfreeze = ["pi"]\nrefine = true'
    )
    (tmp_path / "a.toml").write_text(text, encoding="utf-8-sig")
    run("--config", "a.toml", "--units", "8", "--no-refine")
    config = read_model(out).config
    expected = {"units": 8, "candidates": 6, "max_active": 2, "freeze": ["pi"], "refine": False}
    assert expected.items() <= config.items() and iterations(out) == 3


@pytest.mark.parametrize(
    ("text", "refine"),
    [("no-refine = true", False), ("no_refine = false", True), ("refine = false", False)],
)
def test_a_config_key_may_be_a_negated_switch(run, tmp_path, out, text, refine):
    (tmp_path / "a.toml").write_text(text)
    run(*SHORT, "--config", "a.toml")
    assert read_model(out).config["refine"] is refine


@pytest.mark.parametrize(("value", "text"), [("2024-01-01", "2024-01-01"), ("[1.5]", "1.5")])
def test_a_pattern_in_a_config_needs_no_quotes(tmp_path, value, text):
    (tmp_path / "a.toml").write_text(f"exclude = {value}")
    assert read_config(tmp_path / "a.toml", COMMANDS["run"].options)[1] == {"exclude": (text,)}


@pytest.mark.parametrize(
    "text", ["no-units = 3", "unit = 3", "units = 2.5", "refine = 2", "[run]\nunits = 3", "= 1"]
)
def test_bad_config_files(run, tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    assert "a.toml" in run("--config", "a.toml", code=2)


def test_init_takes_another_programs_format_version(run):
    with h5py.File("theirs.h5", "w") as file:
        file.update(W=np.ones((7, 25)), sigma=3.0, pi=0.25)
        file.attrs["format_version"] = "7.1"
    assert "H = 7" in run(*SHORT, "--init", "theirs.h5")


@pytest.mark.parametrize("frozen", ["W", "sigma", "pi"])
def test_init_and_freeze(run, out, frozen):
    start = {"W": np.random.default_rng(0).uniform(1, 9, (7, 25)), "sigma": 3.0, "pi": 0.25}
    np.savez("start.npz", **start)
    run(*SHORT, "--init", "start.npz", "--freeze", frozen)
    with h5py.File(out / "model.h5") as file:
        same = [name for name in start if np.array_equal(file[name], np.float32(start[name]))]
    assert same == [frozen]
    run(*SHORT, "--init", out, "--out", "second")
    assert "7 units" in run(*SHORT, "--init", out, "--units", "9", "--out", "third", code=2)
    assert "25 values" in run(*SHORT, "--init", out, "--patch-size", "4", "--out", "third", code=2)
    np.savez("start.npz", **start | {"sigma": 4.0})
    assert "--init differs" in run(*SHORT, "--init", "start.npz", "--freeze", frozen, code=2)


@pytest.mark.parametrize(
    "change",
    [{"sigma": 0}, {"pi": 1}, {"pi": [0.1, 0.2]}, {"W": np.full((3, 25), np.nan)}, {"W": {}}],
)
def test_bad_init(run, change):
    np.savez("start.npz", **{"W": np.ones((3, 25)), "sigma": 1, "pi": 0.2} | change)
    assert "start.npz" in run(*SHORT, "--init", "start.npz", code=2)


def test_a_result_is_never_overwritten_unasked(run, out):
    rows = np.random.default_rng(0).gamma(1, 1, (50, 25))
    np.save("rows.npy", rows)
    run("rows.npy", *SHORT)
    before = (out / "model.h5").read_bytes()
    os.rename("rows.npy", "moved.npy")
    assert "already holds this run" in run("moved.npy", *SHORT, "--threads", "1")
    assert "--seed is 0 there and 3 here" in run("moved.npy", *SHORT, "--seed", "3", code=2)
    rows[49, 24] += 1
    np.save("rows.npy", rows)
    assert "its data differs" in run("rows.npy", *SHORT, code=2)
    run("nowhere.npy", *SHORT, "--overwrite", code=2)
    assert (out / "model.h5").read_bytes() == before
    run("rows.npy", *SHORT, "--overwrite")
    assert (out / "model.h5").read_bytes() != before


def test_a_strangers_files_are_left_alone(run, out):
    out.mkdir()
    for name in ("basis.png", "model.h5"):
        (out / name).write_text("mine")
        assert name in run(*SHORT, code=2)
        assert (out / name).read_text() == "mine"


@pytest.mark.learning
def test_stop_resume_and_extend(run, tmp_path, out):
    options = (*BARS, "--iterations", "13", "--refine", "--validation", "0.2", "--patch-size", "8")
    run(*options, "--out", "whole")
    history = read_model(tmp_path / "whole").state.history
    assert sum(step.n_moves for step in history) > 0 and history[0].n_used == 800
    assert history[0].validation_free_energy < history[-1].validation_free_energy
    for done in range(1, 13):
        assert "stopped by --max-time" in run(*options, "--max-time", "0", code=75)
        assert iterations(out) == done
    run(*options, "--max-time", "0")
    assert result(out) == result(tmp_path / "whole")

    run(*options, "--out", "whole", "--extend", "3")
    run(*options, "--extend", "3", "--max-time", "0", code=75)
    run(*options, "--extend", "3")
    assert iterations(out) == 16 and result(out) == result(tmp_path / "whole")


def test_validation_from_a_file(run, out):
    from mca_mpi import MCA

    rows = np.random.default_rng(0).gamma(1, 1, (80, 25))
    np.save("train.npy", rows[:50])
    np.save("test.npy", rows[50:])
    assert "held-out" in run("train.npy", *SHORT, "--validation", "test.npy")
    stored = read_model(out).state.history[-1].validation_free_energy
    assert stored == MCA.load(out).score(rows[50:])


def flip_a_weight(path):
    with h5py.File(path) as file:
        offset = file["W"].id.get_offset()
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [lambda path: os.truncate(path, 3000), lambda path: os.truncate(path, 0), flip_a_weight],
)
def test_a_damaged_checkpoint_falls_back(run, tmp_path, out, damage):
    run(*SHORT, "--out", "whole")
    for _ in range(3):
        run(*SHORT, "--max-time", "0", code=75)
    damage(out / "model.h5")
    assert "falling back" in run(*SHORT, "--max-time", "0", code=75)
    assert (iterations(out), iterations(out / "model.previous.h5")) == (3, 2)
    run(*SHORT)
    assert result(out) == result(tmp_path / "whole")
    damage(out / "model.h5")
    damage(out / "model.previous.h5")
    assert "no whole earlier checkpoint" in run(*SHORT, code=2)


def test_a_stop_by_time_leaves_the_callers_signals_alone(run):
    before = signal.getsignal(signal.SIGINT)
    run(*SHORT, "--max-time", "0", code=75)
    assert signal.getsignal(signal.SIGINT) is before


def test_a_reader_may_hold_the_model_open(run, out):
    run(*SHORT, "--max-time", "0", code=75)
    with h5py.File(out / "model.h5") as held:
        run(*SHORT, "--checkpoint-every", "0")
        assert len(held["history/sigma"]) == 1 and np.isfinite(held["W"]).all()
    assert iterations(out) == 6


def test_a_resume_on_another_platform_warns(run, out):
    run(*SHORT, "--max-time", "0", code=75)
    with h5py.File(out / "model.h5", "r+") as file:
        file.attrs["platform"] = json.dumps({"cpu": "abacus"})
    assert "cpu abacus" in run(*SHORT)


def test_a_terminal_gets_a_bar(tmp_path):
    parent, child = pty.openpty()
    command = [sys.executable, "-m", "mca_mpi.run", *SHORT]
    subprocess.run(command, cwd=tmp_path, stdout=child, check=True, timeout=200)
    shown = os.read(parent, 1 << 16).decode()
    assert "6/6  free energy" in shown and "iteration 6/6" not in shown


@pytest.mark.parametrize("command", COMMANDS)
def test_help_loads_nothing_heavy(python, command):
    done = python("-X", "importtime", "-m", "mca_mpi", *command.split(), "--help", env=ASCII)
    assert done.returncode == 0 and "usage" in done.stdout
    assert "numpy" not in done.stderr and "mpi4py" not in done.stderr


def test_durations():
    texts = ("90", "1.5m", "1:30", "0:01:30", "1-00:00:01", "2h")
    assert list(map(DURATION.normal, texts)) == [90, 90, 90, 90, 86401, 7200]
