"""`infer`, `sample` and `bench`."""

import json
import sys

import h5py
import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_info

from mca_mpi import MCA


def arrays(path):
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file}


def stripes(size=64):
    row, column = np.indices((size, size))
    return (60 + 120 * ((row + column // 2) // 7 % 2)).astype(np.uint8)


@pytest.mark.launcher
@pytest.mark.learning
def test_sample_then_infer_on_any_ranks(command, cli):
    command("run --preset bars --refine --out run")
    command("sample run -n 301")
    text = command("infer run samples.h5 --states 3 --means --truncation")
    assert "against exact enumeration" in text
    drawn, found = arrays("samples.h5"), arrays("inference.h5")
    assert ((found["marginals"] > 0.5) == drawn["causes"]).mean() > 0.98
    assert np.array_equal(found["evidence"], MCA.load("run").score_samples(drawn["patches"]))
    assert found["states"].shape == (301, 3, 4) and found["means"].shape == (301, 25)
    assert np.median(found["truncation_mass"]) > 0.99
    assert cli("sample", "run", "-n", 301, "--out", "s3.h5", ranks=3).returncode == 0
    flags = ("--states", 3, "--means", "--truncation", "--out", "i3.h5")
    assert cli("infer", "run", "s3.h5", *flags, ranks=3).returncode == 0
    np.testing.assert_equal([arrays("s3.h5"), arrays("i3.h5")], [drawn, found])
    assert "--overwrite" in command("sample run", code=2)
    assert "also an input" in command("infer run samples.h5 --out run/model.h5 --overwrite", code=2)


def test_infer_uses_the_stored_preprocessing(command):
    Image.fromarray(stripes()).save("a.png")
    steps = "--patches 200 --patch-size 6 --log-intensity --dog-surround 2"
    command(f"run a.png {steps} --units 5 --iterations 3 --out run")
    command(f"patches a.png {steps}")
    command("infer run a.png --patches 200 --selection greedy")
    expected = MCA.load("run", selection="greedy").score_samples(arrays("patches.h5")["patches"])
    assert np.array_equal(arrays("inference.h5")["evidence"], expected)
    assert "--patch-size cannot change" in command("infer run a.png --patch-size 8 --out b", code=2)
    np.save("narrow.npy", np.ones((4, 3)))
    assert "narrow.npy" in command("infer run narrow.npy --out b", code=2)


def test_bench_writes_every_table_and_plot(command, tmp_path, monkeypatch):
    study = "bench --preset bars --patches 300 --iterations 2 --repeats 2 --sizes 100,200 --out b"
    monkeypatch.setitem(sys.modules, "prosper", None)
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    text = command(study)
    assert "OPENBLAS_CORETYPE=Haswell" in text and "No module named 'prosper" in text
    assert any(f"kernel {it.get('architecture')}" in text for it in threadpool_info())
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        monkeypatch.delenv(name, raising=False)
    text = command(f"{study} --suite all")
    assert "hold BLAS back" not in text
    assert "matrix product" in text and "not a measurement" in text
    suites = json.loads((tmp_path / "b" / "bench.json").read_text())["suites"]
    stages = {row["µs a point"]: row["l1"] for row in suites["stages"]["stages"]}
    assert stages["iteration ÷ product"] == pytest.approx(
        stages["whole iteration"] / stages["matrix product"]
    )
    assert {row["varied"] for row in suites["growth"]["growth"]} == {"H", "D", "H′", "γ"}
    covered = {(row["method"], row["ranks"]) for row in suites["projection"]["projection"]}
    assert covered >= {(it, ranks) for it in ("published", "search") for ranks in (64, 1024)}
    assert suites["projection"]["projection"][0]["messages"] <= 16
    assert {"stages", "growth", "size", "projection"} <= {p.stem for p in tmp_path.glob("b/*.png")}
    assert "another study" in command(f"{study} --repeats 3", code=2)
