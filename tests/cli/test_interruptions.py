"""A run survives signals, kills, dead ranks and a full disk."""

import os
import shlex
import signal
import subprocess
import time

import numpy as np
import pytest

from mca_mpi.store.model import read_model
from tests.conftest import python_command
from tests.runs import BARS, Running, assert_one_error, iterations, result, wait_until

pytestmark = pytest.mark.launcher
ENDLESS = (*BARS, "--iterations", "1000000")
KILLS = int(os.environ.get("MCA_MPI_TEST_KILLS", "5"))


@pytest.mark.parametrize(
    ("number", "ranks", "target"),
    [
        (signal.SIGINT, None, "launcher"),
        (signal.SIGUSR1, 2, "launcher"),
        (signal.SIGTERM, 3, "one rank"),
    ],
)
def test_a_signal_stops_all_with_a_checkpoint(tmp_path, number, ranks, target):
    out = tmp_path / "run"
    with Running(tmp_path / "log", *ENDLESS, "--out", out, ranks=ranks) as running:
        running.wait_for_iterations(3)
        (running.process if target == "launcher" else running.ranks()[0]).send_signal(number)
        assert running.process.wait(30) == 75, running.output()
    assert f"stopped by {number.name} after iteration {iterations(out)} " in running.output()
    assert iterations(out) >= 3


@pytest.mark.timeout(120 + 30 * KILLS)
@pytest.mark.parametrize("method", [pytest.param("published", marks=pytest.mark.any_mpi), "search"])
def test_killed_at_random_moments(cli, tmp_path, method):
    options = ("--patches", "1500", "--units", "200", "--iterations", "24", "--refine")
    options += ("--method", method)
    assert cli("run", *options, "--out", tmp_path / "whole").returncode == 0
    rng = np.random.default_rng(0)
    kills = in_writes = finished = 0
    while kills < KILLS or not in_writes:
        assert kills < 3 * KILLS + 10, "no kill fell within a write"
        out = tmp_path / f"run {finished}"
        stale = set(out.glob(".partial-*model.h5"))

        def writing(out=out, stale=stale):
            return set(out.glob(".partial-*model.h5")) - stale

        arguments = (*options, "--out", out, "--checkpoint-every", "0")
        with Running(tmp_path / "log", *arguments, ranks=int(rng.integers(1, 5))) as running:
            moment = kills % 5
            if moment == 4:
                time.sleep(rng.uniform(0, 1.5))  # while it starts
            else:
                running.wait_for_iterations(int(rng.integers(1, 4)))
            family = running.family()
            if moment in (0, 2):
                wait_until(lambda: writing() or running.process.poll() is not None, pause=1e-4)
            else:
                time.sleep(rng.uniform(0, 0.15))
            running.kill(family)
        if running.process.returncode == 0:
            assert result(out) == result(tmp_path / "whole")
            finished += 1
            continue
        assert "error" not in running.output() and "falling back" not in running.output()
        kills, in_writes = kills + 1, in_writes + bool(writing())
    done = cli("run", *options, "--out", out, ranks=2)
    assert done.returncode == 0, done.stderr
    assert result(out) == result(tmp_path / "whole")
    print(f"{kills} kills, {in_writes} within a write, over {finished + 1} runs")


def test_a_dead_rank_ends_the_job(cli, tmp_path):
    arguments = (*ENDLESS, "--out", tmp_path / "run")
    with Running(tmp_path / "log", *arguments, ranks=3) as running:
        running.wait_for_iterations()
        running.ranks()[1].kill()
        assert running.process.wait(30) not in (0, 75)
    # Either the launcher sees it first, or a rank that was talking to it.
    assert "killed" in running.output().lower() or " failed:" in running.output()
    assert read_model(tmp_path / "run", verify=True).state.history
    assert "resuming" in cli("run", *arguments, "--max-time", "0").stdout


def test_two_live_runs_cannot_share_a_folder(cli, tmp_path):
    arguments = (*ENDLESS, "--out", tmp_path / "run")
    with Running(tmp_path / "log", *arguments) as running:
        running.wait_for_iterations()
        assert_one_error(cli("run", *arguments, "--overwrite", ranks=2), "in use by another")
        assert running.process.poll() is None


def test_a_full_disk(cli, tmp_path):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True, timeout=30).returncode:
        pytest.skip("cannot make a private mount for a small disk")
    (tmp_path / "disk").mkdir()
    run = shlex.join(python_command("-m", "mca_mpi.run", *BARS, "--out", "disk/run", ranks=2))
    script = f"""
        mount -t tmpfs -o size=1m none disk
        {run} --max-time 0 2>/dev/null
        cp disk/run/model.h5 before.h5
        head -c $(($(stat -f -c '%a * %S' disk) - 12000)) /dev/zero > disk/filler
        timeout 30 {run}
        code=$?
        cp disk/run/model.h5 after.h5
        rm disk/filler
        {run} && cp -r disk/run resumed
        exit $code
    """
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script],
        **{"cwd": tmp_path, "input": "", "capture_output": True, "text": True, "timeout": 200},
    )
    assert_one_error(done, "model.h5", "No space left", "checkpoint is intact", code=1)
    assert (tmp_path / "before.h5").read_bytes() == (tmp_path / "after.h5").read_bytes()
    cli("run", *BARS, "--out", tmp_path / "whole")
    assert result(tmp_path / "resumed") == result(tmp_path / "whole")
