"""Rows that stay on disk, or sparse, give the results of dense rows in memory."""

import os
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy import sparse

from mca_mpi import workflows
from mca_mpi.data import request
from mca_mpi.data.dataset import Demand
from mca_mpi.errors import InputError
from mca_mpi.pca import prepare
from tests.data.helpers import noise
from tests.mca.awkward import PAPERS_FLAGS
from tests.mca.problems import problem
from tests.runs import assert_one_error, iterations, result

PEAK = """
import sys
from mca_mpi.cli.main import main
code = main(sys.argv[1:])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
sys.exit(code)
"""
X = np.where(np.abs(raw := problem(700, 9, 36, signed=True)[0]) > 2, raw, 0)
METHODS = {
    "published": "--units 9 --candidates 5 --max-active 2 --iterations 9 --refine",
    "search": "--units 9 --method search --iterations 7",
}


@pytest.fixture
def too_large(monkeypatch):
    """Call it to make all dense rows from then on seem too large for this machine."""

    def inflated(n_total, n_features, _, may_stay):
        return Demand(n_total, n_features, 1 << 50, may_stay)

    return lambda: monkeypatch.setattr(request, "Demand", inflated)


def arrays(path):
    with h5py.File(path) as file:
        found = {name: it[()] for name, it in file.items() if isinstance(it, h5py.Dataset)}
        return found | {name: file.attrs.get(name) for name in ("fingerprint", "free_energy")}


@pytest.mark.parametrize("method", METHODS)
def test_learning_and_inference(method, command, tmp_path, too_large, monkeypatch):
    np.save("X.npy", X)
    sparse.save_npz("X.npz", sparse.csc_array(X))
    command("patches X.npy --on-off --out set.h5")
    learn = f"{METHODS[method]} --validation 0.2 --threads 2"
    assert "on disk" not in command(f"run X.npy --on-off {learn} --out plain")
    command("infer plain X.npy --means --states 2 --out plain.h5")
    too_large()
    monkeypatch.setattr("mca_mpi.workflows.posterior._STEP_VALUES", 50_000)
    for name in ("X.npy", "set.h5", "X.npz"):
        text = command(f"run {name} --on-off {learn} --out {name}-run")
        assert ("left on disk" in text) == (name != "X.npz")
        assert result(tmp_path / f"{name}-run") == result(tmp_path / "plain")
        command(f"infer plain {name} --means --states 2 --out {name}-inferred.h5")
        np.testing.assert_equal(arrays(f"{name}-inferred.h5"), arrays("plain.h5"))


def test_patches_are_written_from_their_places_and_a_run_on_images_is_told_so(command, too_large):
    Image.fromarray(noise(70, 90)).save("a.png")
    command("patches a.png --patches 900 --patch-size 6 --out plain.h5")
    too_large()
    command("patches a.png --patches 900 --patch-size 6 --threads 2 --out large.h5")
    np.testing.assert_equal(arrays("large.h5"), arrays("plain.h5"))
    assert "`mca-mpi patches`, can stay on disk" in command("run a.png", code=2)


@pytest.mark.parametrize("shape", [(700, 36), (30, 840)])
def test_pca(shape, command, too_large, monkeypatch):
    np.save("X.npy", X.reshape(shape) + 1000)
    np.savetxt("w.txt", np.arange(shape[0]) % 3)
    line = "pca X.npy --components 2 --cardinality 60 --scale --weights w.txt"
    command(f"{line} --out copied")
    monkeypatch.setattr(prepare, "MAX_COPIED_VALUES", 0)
    command(f"{line} --out held")
    too_large()
    assert "left on disk" in command(f"{line} --out stayed")
    copied, held, stayed = (arrays(f"{name}/pca.h5") for name in ("copied", "held", "stayed"))
    np.testing.assert_equal(stayed, held)
    np.testing.assert_allclose(held["components"], copied["components"], atol=1e-9)


def test_pca_minds_the_job_limit_and_takes_threads(command, monkeypatch):
    from threadpoolctl import threadpool_info

    np.save("X.npy", X)
    seen, from_rows = [], prepare.from_rows

    def noted(*arguments):
        seen.append({it["num_threads"] for it in threadpool_info() if it["user_api"] == "blas"})
        return from_rows(*arguments)

    monkeypatch.setattr(prepare, "from_rows", noted)
    for threads in (2, 1):
        command(f"pca X.npy --threads {threads} --out by-{threads}")
    assert seen == [{2}, {1}]
    assert "--max-memory is 50 MiB" in command("pca X.npy --max-memory 50M", code=2)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "50")
    assert "SLURM job's --mem" in command("pca X.npy", code=2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fault", ["changed", "vanished"])
def test_a_file_that_fails_midway_leaves_a_checkpoint(method, fault, command, tmp_path, too_large):
    class Meddler(workflows.Listener):
        def step(self, progress):
            if progress.done == 3:
                np.save("X.npy", X[::-1]) if fault == "changed" else os.remove("X.npy")

    np.save("kept.npy", np.abs(X))
    shutil.copy("kept.npy", "X.npy")
    os.utime("X.npy", (0, 0))  # so that a change shows on a coarse clock, too
    line = f"run X.npy --units 9 --iterations 6 --method {method}"
    command(f"{line} --out plain")
    too_large()
    how = {"units": 9, "iterations": 6, "method": method, "checkpoint_every": 0}
    with pytest.raises(InputError, match=rf"X\.npy {fault} while"):
        workflows.train_model("X.npy", out="run", listener=Meddler(), **how)
    assert iterations(tmp_path / "run") == 3
    shutil.copy("kept.npy", "X.npy")
    assert "resuming after iteration 3" in command(f"{line} --out run")
    assert result(tmp_path / "run") == result(tmp_path / "plain")


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="needs Linux's own peak")
def test_a_rank_stays_within_max_memory(python, cli, tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", "f4", (150_000, 1008))
    rows.reshape(-1, 500, 1008)[:] = np.tile(np.abs(X[:500]), 28)
    del rows
    np.save(tmp_path / "small.npy", np.abs(X))
    options = ["--units", "9", "--method", "search", "--iterations", "1", "--threads", "1"]
    options += PAPERS_FLAGS.split()
    assert cli("run", "small.npy", *options, "--out", "warm", cwd=tmp_path).returncode == 0
    done = python("-c", PEAK, "run", "X.npy", *options, "--max-memory", "500M", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1]) < 500 << 10 < (tmp_path / "X.npy").stat().st_size >> 10
    refused = cli("run", "X.npy", *options, "--max-memory", "90M", "--out", "no", cwd=tmp_path)
    assert_one_error(refused, "--max-memory is 90 MiB")
    (tmp_path / "X.npy").unlink()
