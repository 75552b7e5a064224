"""Search is the default; the paper's presets and options, and stored runs, keep their method."""

import numpy as np
import pytest

from mca_mpi import MCA
from mca_mpi.analysis import match
from mca_mpi.data.synthetic import generate
from mca_mpi.parallel import Comm
from mca_mpi.store.model import read_model
from tests.mca.awkward import PAPERS, PLAIN
from tests.runs import result

SMALL = "--patches 300 --patch-size 6 --units 12 --iterations 2"
ROWS = generate("bars", {"patches": 300}, Comm()).rows


def test_five_causes_a_row_with_nothing_set(recwarn):
    data = generate("bars", {"patch_size": 10, "generator_pi_h": 5, "patches": 2000}, Comm())
    assert match(MCA(20).fit(data.rows).components_, data.truth.weights).found.all()
    assert not recwarn


@pytest.mark.parametrize(
    ("line", "method", "cap"),
    [
        ("rows.npy --units 12 --iterations 2", "search", 12),
        (SMALL, "search", 4),
        ("set.h5 --units 12 --iterations 2", "search", 4),
        (f"{SMALL} --no-dog", "search", 12),
        (f"{SMALL} --method search", "search", 12),
        (f"{SMALL} --method published", "published", 4),
        (f"{SMALL} --cut ramp", "published", 4),
        ("rows.npy --units 12 --iterations 2 --candidates 3", "published", 3),
        ("--preset bars --iterations 2", "published", 4),
        ("--preset bars --iterations 2 --noise-model poisson", "search", 10),
        (f"--preset gabor-control {SMALL}", "published", 3),
        ("set.h5 --preset paper --units 12 --iterations 2", "published", 4),
    ],
)
def test_the_method_and_the_cap_of_a_command(command, line, method, cap):
    np.save("rows.npy", ROWS)
    command("patches --patches 300 --patch-size 6 --out set.h5")
    command(f"run {line}")
    settings = read_model("mca-run").settings
    assert (settings.method, settings.max_active) == (method, cap)


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "search"),
        ({"max_active": 2}, "search"),
        ({"n_candidates": 5}, "published"),
        ({"selection": "l1"}, "published"),
        ({"prune": 0}, "published"),
    ],
)
def test_the_method_of_an_estimator(options, method, tmp_path):
    MCA(10, max_iter=2, **options).fit(ROWS).save(tmp_path)
    assert MCA.load(tmp_path).method == method


def test_an_option_of_the_published_method_chooses_it_for_inference(command):
    model = MCA(10, max_iter=12, **PAPERS).fit(ROWS)
    model.save("m.h5")
    exact = MCA.load("m.h5", method="published", n_candidates=10, max_active=10).score(ROWS)
    assert (
        MCA.load("m.h5", n_candidates=10, max_active=10).score(ROWS) == exact != model.score(ROWS)
    )
    assert model.set_params(n_candidates=10, max_active=10).score(ROWS) == exact
    command("infer m.h5 m.h5:samples --selection greedy")


def test_the_mass_that_search_holds_of_a_large_model():
    model = MCA(20, max_iter=12, **PLAIN).fit(ROWS)
    model.sigma_ *= 2  # so that far states hold some
    held = model.truncation_mass(ROWS[:20])
    exact = model.score_samples(ROWS[:20])
    exact -= model.set_params(n_candidates=20, max_active=7).score_samples(ROWS[:20])
    assert (held >= np.exp(exact) - 1e-3).all() and np.median(held - np.exp(exact)) < 0.1
    assert held.min() < 0.9


@pytest.mark.parametrize("method", ["published", "search"])
def test_a_stopped_run_resumes_with_its_own_options(command, tmp_path, method):
    np.save("rows.npy", ROWS)
    line = f"run rows.npy --method {method} --units 7 --iterations 5 --seed 3 --validation 0.2"
    command(f"{line} --out whole")
    command(f"{line} --out stopped --max-time 0", code=75)
    assert "--seed is 3 there and 4 here" in command("run rows.npy --seed 4 --out stopped", code=2)
    assert "resuming after iteration 1" in command("run rows.npy --out stopped")
    assert result(tmp_path / "stopped") == result(tmp_path / "whole")


def test_a_stopped_fit_resumes_with_its_own_method(tmp_path):
    whole = MCA(10, method="published").fit(ROWS)
    MCA(10, method="published", checkpoint=tmp_path, callback=lambda model: True).fit(ROWS)
    assert np.array_equal(MCA(10, checkpoint=tmp_path).fit(ROWS).components_, whole.components_)
