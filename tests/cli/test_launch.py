"""What a process makes of its launcher, its MPI library and its limits."""

import re
import resource
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from mca_mpi.parallel import launch, libraries, segments
from mca_mpi.workflows import check_installation
from tests.runs import BARS, assert_one_error

STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_STEP_ID": "0"}
LOADS_MPI = """
import atexit, sys
from mca_mpi.cli.main import main
atexit.register(lambda: print("MPI" if "mpi4py.MPI" in sys.modules else "no MPI"))
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("words", "env", "code"),
    [
        ("--version", STEP, 0),
        ("run --help", STEP, 0),
        ("run --units 0", {"SLURM_NTASKS": "4"}, 2),  # a batch shell
        ("run --units 0", {"PMI_SIZE": "1", "PMI_RANK": "0", "PMI_FD": "99"}, 2),
        ("run --units 0", STEP | {"MCA_MPI_ALONE": "1"}, 2),
    ],
)
def test_mpi_is_not_started_for_nothing(python, words, env, code):
    done = python("-c", LOADS_MPI, *words.split(), env=env, timeout=60)
    assert done.returncode == code and done.stdout.endswith("no MPI\n"), done.stderr


@pytest.mark.launcher
@pytest.mark.parametrize("rank", ["0", "1"])
def test_copies_of_rank_0_are_refused(cli, tmp_path, rank):
    """Even in a job that was submitted from an interactive shell, and so has its variables."""
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": rank, "SLURM_PTY_PORT": "1"}
    done = cli("run", *BARS, env=step, cwd=tmp_path)
    assert done.returncode == 2 and not list(tmp_path.iterdir())
    assert ("4 copies of rank 0" in done.stderr) == (rank == "0")


def test_mpich_keeps_its_own_collectives(python):
    script = """
import os
from mca_mpi.parallel import launch
launch.bound_cores = lambda *_: 1
if launch.world().is_root:
    from mpi4py import MPI
    print(MPI.Query_thread() == MPI.THREAD_MULTIPLE, os.getenv("MPIR_CVAR_DEVICE_COLLECTIVES"))
    print(os.environ["MPIR_CVAR_ENABLE_HEAVY_YIELD"])
"""
    assert python("-c", script, ranks=2).stdout == "True None\n1\n"


@pytest.mark.parametrize(
    ("library", "site", "brought", "advice"),
    [
        ("MPICH 4.2.0", "none", True, "pmi2"),
        ("Open MPI 5.0.1", "(null)", True, "pmix"),
        ("Cray MPICH 8.1.28", "none", False, "cray_shasta"),
        ("MVAPICH 4.1.0", "none", False, "pmi2"),
        ("MVAPICH2 2.3.7", "pmix_v4", False, "pmix_v4"),
        ("Intel MPI 2021.13.0", "pmi2", False, "pmi2, with I_MPI_PMI_LIBRARY .*"),
        ("MPICH 4.2.0", "pmix_v4", False, "pmix_v4"),
        ("MPICH 5.0.2", "pmix_v4", True, "pmi2"),  # pip's aborts under pmix
    ],
)
def test_the_plugin_for_each_library(tmp_path, monkeypatch, library, site, brought, advice):
    (tmp_path / "scontrol").write_text(f"#!/bin/sh\necho 'MpiDefault    = {site}'\n")
    (tmp_path / "scontrol").chmod(0o755)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / ("libmpi.so.12" if brought else "libz.so")).touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert re.fullmatch(f"srun --mpi={advice}", libraries.srun_advice(library))


@pytest.mark.parametrize("script", ["", 'shift 2\n"$@"\n"$@"'])
def test_doctor_tries_the_launcher(tmp_path, monkeypatch, script):
    (tmp_path / "mpirun").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path if script else Path(sys.executable).parent}:/bin")
    found = {finding.topic: finding for finding in check_installation(threads=999)}
    assert found["launcher"].fatal == bool(script) and found["threads"].remedy
    assert ("cannot join" if script else "find each other") in found["launcher"].text


def under_ulimit(cli, folder, kind, megabytes, *words):
    def lower():
        resource.setrlimit(kind, (megabytes << 20,) * 2)

    pools = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "")
    return cli("run", *BARS, *words, cwd=folder, preexec_fn=lower, env=pools, timeout=100)


@pytest.mark.parametrize("megabytes", [100, *range(420, 541, 40)])
def test_too_little_address_space_is_refused(cli, tmp_path, megabytes):
    done = under_ulimit(cli, tmp_path, resource.RLIMIT_AS, megabytes)
    assert_one_error(done, "not enough memory", "`ulimit -v`")


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_what_a_refusal_asks_for_is_enough(cli, tmp_path, kind):
    done, megabytes = None, 100
    for _ in range(3):  # for the libraries, for the data, and the run
        done = under_ulimit(cli, tmp_path, kind, megabytes, "--threads", "8")
        if found := re.search(r"about (\d+) MiB more, and .* leaves (\d+) MiB", done.stderr):
            megabytes += int(found[1]) - int(found[2]) + 4
        else:
            break
    assert megabytes > 100 and done.returncode == 0, done.stderr
    assert "--threads is lowered to 1" in done.stderr


@pytest.mark.parametrize(
    ("size", "free", "ranks", "library", "outcome"),
    [
        (16, 16, "4", "MPICH 5.0.2", "refused"),
        (64, 16, "4", "MPICH 5.0.2", "warned"),
        (16, 16, "8", "MPICH 5.0.2", "warned"),
        (64, 64, "4", "MPICH 5.0.2", ""),
        (16, 16, "4", "Open MPI 5.0.8", ""),
    ],
)
def test_a_small_dev_shm_is_named_before_mpi_starts(
    monkeypatch, capsys, size, free, ranks, library, outcome
):
    """Only what all ranks can agree on is refused."""
    monkeypatch.setenv("MPI_LOCALNRANKS", "4")
    monkeypatch.setenv("PMI_SIZE", ranks)
    monkeypatch.setattr(segments, "room", lambda: (size << 20, free << 20))
    monkeypatch.setattr(segments, "mpich_has_begun", lambda: False)
    monkeypatch.setattr(libraries, "version", lambda: library)
    words = "16 MiB free, and MPICH needs 21 MiB for 4 ranks"
    with pytest.raises(launch.LaunchError, match=words) if outcome == "refused" else nullcontext():
        launch._check_shared_memory()
    assert (words in capsys.readouterr().err) == (outcome == "warned")


def test_srun_says_how_many_ranks_a_host_has(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "12(x2),5")
    for node, size in enumerate([12, 12, 5]):
        monkeypatch.setenv("SLURM_NODEID", str(node))
        assert launch._host_size() == size


def test_threads_follow_the_cores_that_joblib_allows(monkeypatch):
    """It takes the least of this variable, the affinity and the control group's quota."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert launch.default_threads() == 1
