"""`mca-mpi` under a real mpirun: the same bits, and failure as one."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mca_mpi
from mca_mpi.cli.main import main
from tests.mca.problems import problem
from tests.runs import BARS, assert_one_error, in_one_launch, result

pytestmark = pytest.mark.launcher
SMALL = ("--units", "9", "--candidates", "5", "--max-active", "2", "--iterations", "9")
GOOD = {
    "images": ("images", "--patches", "301", "--patch-size", "6", "--refine", *SMALL),
    "the demo": ("--patches", "200", *SMALL),
    "duplicate rows": ("duplicates.npy", "--cut", "full", *SMALL),
    "fewer rows than ranks": ("two.npy", "--cut", "full", *SMALL),
}
BAD = {
    "holed.npy": ("holed.npy",),
    "absent.npy": ("absent.npy",),
    "--max-active": ("--candidates", "2", "--max-active", "3"),
    "--rank-timeout": ("--rank-timeout", "0.5"),
    "it is a file": (*BARS, "--out", "two.npy"),
}


@pytest.fixture(scope="module")
def on_three_ranks(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("ranks"), np.random.default_rng(0)
    (folder / "images").mkdir()
    for index in range(3):
        pixels = rng.integers(0, 256, (50, 60), np.uint8)
        Image.fromarray(pixels).save(folder / "images" / f"{index}.png")
    rows = rng.gamma(0.5, 3, (5, 40))
    np.save(folder / "two.npy", rows[:2])
    np.save(folder / "duplicates.npy", rows[rng.integers(0, 5, 200)])
    rows[-1, 2] = np.nan
    np.save(folder / "holed.npy", rows)
    commands = {
        name: ("run", *it, "--threads", 2, "--out", name + "3") for name, it in GOOD.items()
    }
    commands |= {name: ("run", *it) for name, it in BAD.items()} | {"doctor": ("doctor",)}
    return folder, in_one_launch(commands, ranks=3, cwd=folder)


@pytest.mark.parametrize("name", GOOD)
def test_same_bits_on_any_ranks_and_threads(on_three_ranks, name):
    folder, done = on_three_ranks
    assert done[name].returncode == 0 and done[name].stdout.count("finished") == 1
    with contextlib.chdir(folder):
        assert main(["run", *GOOD[name], "--threads", "3", "--out", name + "1"]) == 0
    assert result(folder / f"{name}3") == result(folder / f"{name}1")


@pytest.mark.parametrize("word", BAD)
def test_errors_come_once(on_three_ranks, word):
    assert_one_error(on_three_ranks[1][word], word)


def test_doctor(on_three_ranks):
    done = on_three_ranks[1]["doctor"]
    assert done.returncode == 0, done.stdout
    for words in (
        "--mpi=",
        "started 3 rank(s)",
        "3 on ",
        "lanes",
        "kernels were ready",
        "correct;",
    ):
        assert done.stdout.count(words) == 1


def test_only_rank_0_loads_plotting_or_scikit_libraries(on_three_ranks):
    for modules in on_three_ranks[1]["doctor"].modules[1:]:
        assert "numba" in modules and not {"matplotlib", "sklearn", "skimage"} & set(modules)


def test_the_launcher_passes_on_the_exit_code(cli):
    assert_one_error(cli("run", "--no-such-flag", ranks=3), "--no-such-flag")


def test_an_exception_on_one_rank_ends_all(python):
    script = """
import sys
from mca_mpi import workflows
from mca_mpi.cli.main import main
workflows.check_installation = lambda comm, **_: comm.allgather(1 / (comm.rank - 1))
sys.exit(main(["doctor"]))
"""
    done = python("-c", script, ranks=3)
    assert done.returncode not in (0, 2, 75)
    assert "rank 1 failed on " in done.stderr and "ZeroDivisionError" in done.stderr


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
    done = python("-m", "mca_mpi", "patches", "--patches", 20, ranks=2, env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert list((tmp_path / "tmp").rglob("*.nbc"))


@pytest.mark.any_mpi
def test_a_script_that_starts_mpi_itself(python, tmp_path):
    """It needs no variable, leaves no file in /dev/shm, and no rank waits for a failed listener."""
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(40, 5)))
    script = """
import re, warnings, mca_mpi
from mpi4py import MPI
warnings.filterwarnings('error', '.*negative values')
options = dict(units=3, iterations=2, method='published')
mca_mpi.workflows.train_model('rows.npy', comm=MPI.COMM_WORLD, **options)
assert not re.search(r"(?m)/dev/shm/mpich\\S*$", open("/proc/self/maps").read())
"""
    done = python("-c", script, ranks=2, cwd=tmp_path)
    assert done.returncode == 0 and done.stderr.count("the listener failed") == 1, done.stderr


@pytest.mark.long
@pytest.mark.any_mpi
@pytest.mark.timeout(3 * 3600)
def test_many_starts(cli, tmp_path):
    options = (*BARS, "--iterations", "3", "--overwrite", "--out")
    assert main(["run", *options, str(tmp_path / "alone")]) == 0
    for start in range(300):
        done = cli("run", *options, tmp_path / "shared", ranks=2, timeout=100)
        assert done.returncode == 0, f"start {start}: {done.stderr}"
        assert result(tmp_path / "shared") == result(tmp_path / "alone")


@pytest.mark.long
@pytest.mark.any_mpi
@pytest.mark.timeout(3 * 3600)
def test_same_bits_on_64_ranks(tmp_path, monkeypatch):
    """The first four models are large enough for the ranks to share out their update."""
    monkeypatch.chdir(tmp_path)
    np.save("wide.npy", problem(400, 12, 256)[0])
    np.save("narrow.npy", np.abs(problem(200, 3, 16)[0]))
    plain = "--amplitudes binary --combine max --noise-model gaussian"
    graded = "--units 104 --iterations 3 --amplitudes graded --noise-model gaussian"
    lines = {
        "published": "wide.npy --method published --units 70 --candidates 5 --iterations 3",
        "search": f"wide.npy --units 70 --iterations 5 {plain}",
        "graded sum": f"wide.npy {graded} --combine sum",
        "graded max": f"wide.npy {graded} --combine max",
        "graded": "narrow.npy --units 3 --iterations 4 --amplitudes graded --combine sum",
        "auto": f"narrow.npy --units auto --iterations 8 {plain}",
    }
    commands = {name: ("run", *it.split(), "--threads", "1") for name, it in lines.items()}
    for name, words in commands.items():
        assert main([*words, "--out", f"{name} alone"]) == 0
    shared = {name: (*words, "--out", name) for name, words in commands.items()}
    for name, done in in_one_launch(shared, ranks=64, timeout=3600).items():
        assert done.returncode == 0, done.stderr
        assert result(tmp_path / name) == result(tmp_path / f"{name} alone")
