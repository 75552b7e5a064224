"""`mca-mpi` under a real mpirun: the same bits, and failure as one."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mca_mpi
from tests.runs import BARS, assert_one_error, result

pytestmark = pytest.mark.launcher
SMALL = ("--units", "9", "--candidates", "5", "--max-active", "2", "--iterations", "9")


def make_input(kind, folder):
    rng = np.random.default_rng(0)
    if kind == "images":
        (folder / "images").mkdir()
        for index in range(3):
            pixels = rng.integers(0, 256, (50, 60), np.uint8)
            Image.fromarray(pixels).save(folder / "images" / f"{index}.png")
        return folder / "images", "--patches", "301", "--patch-size", "6", "--refine"
    rows = rng.gamma(0.5, 3, (5, 40))
    np.save(folder / "rows.npy", rows if kind == "five rows" else rows[rng.integers(0, 5, 200)])
    return folder / "rows.npy", "--cut", "full"


@pytest.mark.parametrize(
    "kind",
    [
        *(pytest.param(it, marks=pytest.mark.any_mpi) for it in ("images", "duplicate rows")),
        "five rows",
    ],
)
def test_same_bits_on_any_ranks_and_threads(cli, tmp_path, kind):
    source, results = make_input(kind, tmp_path), []
    more = [(1, 1), (7, 1)] if kind == "five rows" else [(3, 1)]
    for ranks, threads in [(None, 3), (2, 2), *more]:
        out = tmp_path / f"on {ranks}"
        done = cli("run", *source, *SMALL, "--threads", threads, "--out", out, ranks=ranks)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("finished") == 1
        results.append(result(out))
    assert all(other == results[0] for other in results)


def test_errors_come_once(cli, tmp_path):
    rows = np.ones((30, 4))
    rows[-1, 2] = np.nan
    np.save(tmp_path / "rows.npy", rows)
    for arguments, word in (
        (("rows.npy",), "rows.npy"),
        (("absent.npy",), "absent.npy"),
        (("--candidates", "2", "--max-active", "3"), "--max-active"),
        (("--no-such-flag",), "--no-such-flag"),
        ((*BARS, "--out", "rows.npy"), "it is a file"),
    ):
        assert_one_error(cli("run", *arguments, ranks=3, cwd=tmp_path, timeout=60), word)


def test_an_exception_on_one_rank_ends_all(python, tmp_path):
    script = """
import sys
from mca_mpi.cli.main import main
from mca_mpi.mca.published import learner
from mca_mpi.parallel.launch import launched_rank
if launched_rank() == 1:
    learner.top_k = lambda *arguments: 1 / 0
sys.exit(main(["run", "--preset", "bars"]))
"""
    done = python("-c", script, ranks=3, cwd=tmp_path, timeout=120)
    assert done.returncode not in (0, 2, 75)
    assert "rank 1 failed" in done.stderr and "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize("rank", ["0", "1"])
def test_copies_of_rank_0_are_refused(cli, tmp_path, rank):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": rank}
    done = cli("run", *BARS, env=step, cwd=tmp_path)
    assert done.returncode == 2 and not list(tmp_path.iterdir())
    assert ("4 copies of rank 0" in done.stderr) == (rank == "0")


@pytest.mark.parametrize(("ranks", "setting"), [("1", "none None"), ("99999", "none 1")])
def test_mpich_is_kept_from_hanging_and_spinning(python, ranks, setting):
    script = """
import os
from mca_mpi.parallel import launch
launch._configure_mpich()
print(*(os.getenv(f"MPIR_CVAR_{name}") for name in ("DEVICE_COLLECTIVES", "ENABLE_HEAVY_YIELD")))
"""
    assert python("-c", script, env={"MPI_LOCALNRANKS": ranks}).stdout.strip() == setting


def test_a_batch_shell_is_no_launcher(cli, tmp_path):
    assert cli("run", *BARS, env={"SLURM_NTASKS": "4"}, cwd=tmp_path).returncode == 0


def test_doctor(cli, tmp_path):
    done = cli("doctor", ranks=2)
    assert done.returncode == 0, done.stdout
    for words in ("MPI", "started 2 rank(s)", "2 on ", "lanes", "kernels were ready", "correct;"):
        assert done.stdout.count(words) >= 1
    own = str(Path(sys.executable).parent)
    assert "find each other" in cli("doctor", env={"PATH": f"{own}:/usr/bin:/bin"}).stdout
    stranger = tmp_path / "mpirun"
    stranger.write_text('#!/bin/sh\nshift 2\n"$@"\n"$@"\n')
    stranger.chmod(0o755)
    done = cli("doctor", "--threads", "999", env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert done.returncode == 1 and "FAIL launcher" in done.stdout
    assert done.stdout.count("remedy:") >= 2


def test_only_rank_0_loads_plotting_or_scikit_libraries(python, tmp_path):
    script = """
import sys
from mca_mpi.cli.main import main
from mca_mpi.parallel.launch import launched_rank
assert main(["run", "--patches", "200", "--iterations", "2"]) == 0
assert not launched_rank() or not {"matplotlib", "sklearn", "skimage"} & set(sys.modules)
"""
    done = python("-c", script, ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.any_mpi
def test_a_read_only_installation_and_home(python, tmp_path):
    """Root may write anywhere, so files stand where folders would have to be made."""
    package = tmp_path / "site" / "mca_mpi"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(mca_mpi.__file__).parent, package, ignore=ignored)
    for folder in package.glob("**/"):
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    env = {"PYTHONPATH": package.parent, "HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp"}
    env |= dict.fromkeys(("XDG_CACHE_HOME", "MCA_MPI_CACHE", "NUMBA_CACHE_DIR"), "")
    env = {name: str(value) for name, value in env.items()}
    done = python("-m", "mca_mpi.run", *BARS, ranks=3, env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert list((tmp_path / "tmp").rglob("*normalise*.nbc"))


def test_a_warning_made_an_error_leaves_no_rank_waiting(python, tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(40, 5)))
    script = (
        "import warnings, mca_mpi; from mpi4py import MPI\n"
        "warnings.filterwarnings('error', '.*negative values')\n"
        "mca_mpi.workflows.train_model('rows.npy', units=3, iterations=2, comm=MPI.COMM_WORLD)"
    )
    done = python("-c", script, ranks=2, cwd=tmp_path)
    assert done.returncode == 0 and done.stderr.count("the listener failed") == 1
