"""The scripts in jobs/, submitted to a real SLURM."""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mca_mpi.store.model import read_model
from tests.runs import iterations, result, wait_until

pytestmark = pytest.mark.launcher
SMALL = ("--patches", "600", "--patch-size", "6", "--candidates", "5", "--max-active", "3")


@pytest.fixture
def home(tmp_path):
    """A user's folder, with spaces in every path."""
    home = tmp_path / "my home"
    shutil.copytree(Path(__file__).parents[2] / "jobs", home / "the jobs")
    (home / "my images").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (80, 80), np.uint8)
    Image.fromarray(pixels).save(home / "my images" / "one.png")
    return home


def log(home):
    return "".join(path.read_text() for path in home.glob("slurm-*.out"))


def test_signal_requeue_finish_same_bits(slurm, cli, home):
    options = ("my images", *SMALL, "--units", "12", "--iterations", "1500")
    script = ("the jobs/paper.slurm", *options, "--out", "my run", "--overwrite")
    job = slurm.submit("--ntasks=2", *script, cwd=home)
    wait_until(lambda: "iteration" in log(home))
    slurm("scancel", "--batch", "--signal=USR1", job)  # what --signal=B:USR1@120 sends
    wait_until(lambda: slurm.states(job) == {"PENDING"}, 60, pause=0.3)
    stopped_at = iterations(home / "my run")
    assert f"stopped by SIGUSR1 after iteration {stopped_at} " in log(home)
    time.sleep(2)  # SLURM refuses a launch in the very second in which it revoked the last one
    slurm("scontrol", "update", f"job={job}", "StartTime=now")
    assert slurm.final_states(job) == {"COMPLETED"}, log(home)
    assert f"resuming after iteration {stopped_at}\n" in log(home)
    assert log(home).count("on 2 rank(s)") == 2
    cli("run", "--preset", "paper", *options, "--out", "alone", cwd=home)
    assert result(home / "my run") == result(home / "alone")


def test_a_cancelled_job_keeps_its_work_and_stays_cancelled(slurm, home):
    script = ("the jobs/paper.slurm", "my images", *SMALL, "--iterations", "1000000")
    job = slurm.submit("--ntasks=2", *script, cwd=home)
    wait_until(lambda: log(home).count("iteration") > 2)
    slurm("scancel", job)
    assert slurm.final_states(job) == {"CANCELLED"}
    assert iterations(home / "mca-paper") > 2 and "requeueing" not in log(home)


def test_bad_input_is_not_requeued(slurm, home):
    job = slurm.submit("--ntasks=2", "the jobs/paper.slurm", "no such folder", cwd=home)
    assert slurm.final_states(job) == {"FAILED"}
    assert log(home).count("mca-mpi: error: ") == 1 and "no such folder" in log(home)


def test_the_array_over_units(slurm, home):
    script = ("the jobs/units.slurm", "my images", "--out", "by size", *SMALL, "--iterations", "2")
    job = slurm.submit("--ntasks=2", *script, cwd=home)
    assert slurm.final_states(job) == {"COMPLETED"}, log(home)
    for units in (200, 400, 800):
        assert read_model(home / "by size" / f"H{units}").params.weights.shape == (units, 72)


def test_the_scaling_study(slurm, home):
    options = ("my images", *SMALL, "--units", "12", "--iterations", "2", "--repeats", "1")
    job = slurm.submit("--ntasks=2", "the jobs/scaling.slurm", *options, cwd=home)
    assert slurm.final_states(job) == {"COMPLETED"}, log(home)
    study = json.loads((home / "mca-scaling" / "bench.json").read_text())
    rows = study["suites"]["scaling"]["scaling"]
    assert [(row["cores"], row["N"]) for row in rows if row["over"] == "ranks"] == [
        (2, 600),
        (2, 1200),
    ]


def test_the_wrong_plugin_is_refused(slurm, home):
    command = (sys.executable, "-m", "mca_mpi.run", "--preset", "bars")
    done = slurm("srun", "--mpi=none", "--ntasks=3", *command, cwd=home)
    assert done.returncode == 2 and done.stderr.count("3 copies of rank 0") == 1, done.stderr
