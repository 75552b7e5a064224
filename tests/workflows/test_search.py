"""`--method search` through the commands and the estimator, and the warnings that name it."""

import json
import pickle
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from mca_mpi import MCA, bench, workflows
from mca_mpi.data.synthetic import generate
from mca_mpi.mca.method import held_out_fall
from mca_mpi.mca.params import FitState, Step
from mca_mpi.parallel import Comm
from mca_mpi.store.model import read_model
from tests.mca.awkward import PAPERS_FLAGS
from tests.mca.problems import problem
from tests.runs import in_one_launch, result

SEARCH = "run --preset bars --method search --iterations 12"
CROWDED = {"patch_size": 8, "generator_pi_h": 6}


def version(path):
    with h5py.File(path) as file:
        return file.attrs["format_version"]


def test_a_run_its_extension_and_its_inference(command, tmp_path):
    text = command(f"{SEARCH} --validation 0.2 --out s")
    assert "H = 10, by search, on" in text and "all 10 bars found" in text
    assert "warning" not in text and version("s/model.h5") == 2
    model = read_model(tmp_path / "s", verify=True)
    assert model.settings.refine and model.settings.max_active == 10
    assert set(model.history["n_used"]) == {800}
    assert "finished 15 iterations" in command(f"{SEARCH} --validation 0.2 --out s --extend 3")
    assert "--method is" in command("run --preset bars --method published --out s", code=2)
    command("sample s -n 400")
    assert "exact enumeration" in command("infer s samples.h5 --means --states 3 --truncation")
    with h5py.File("inference.h5") as found, h5py.File("samples.h5") as drawn:
        assert ((found["marginals"][()] > 0.5) == drawn["causes"][()]).mean() > 0.99
        assert found["truncation_mass"][()].mean() > 0.98
        assert found["state_probabilities"][()].sum(axis=1).max() <= 1 + 1e-9


def test_either_method_infers_and_compares_the_models_of_the_other(command, tmp_path):
    command(f"{SEARCH} --validation 0.2 --out s")
    command("run --preset bars --iterations 12 --validation 0.2 --out p")
    evidence = {}
    for run, method in (("s", "search"), ("s", "published"), ("p", "search"), ("p", "published")):
        command(f"infer {run} s/model.h5:validation --method {method} --overwrite")
        assert version("inference.h5") == 1 + (method == "search")
        with h5py.File("inference.h5") as file:
            evidence[run, method] = file.attrs["free_energy"]
    assert evidence["s", "search"] > evidence["s", "published"]  # a few points have five bars

    def compared(options=""):
        command(f"report p s --out r --overwrite --no-figures {options}")
        return [
            run["held_out"] for run in json.loads((tmp_path / "r/summary.json").read_text())["runs"]
        ]

    assert [run["selection"] for run in compared()] == ["search", "search"]
    expected = evidence["p", "search"], evidence["s", "search"]
    assert [run["free_energy"] for run in compared()] == pytest.approx(expected)
    assert compared("--compare-selection l1")[1]["selection"] == "l1"
    line = "report p s --compare-method search --compare-candidates 5"
    assert "--compare-candidates is for the published" in command(line, code=2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--device cuda", "runs on the CPU alone"),
        ("--candidates 5", "--candidates is for the published method"),
        ("--cut none", "--cut is for the published method"),
        ("--units 100 --max-active 65", "cannot exceed 64"),
        ("--units 70000", "at most 65,535"),
        ("--preset fast", "needs images"),
    ],
)
def test_refusals(command, tmp_path, options, words):
    assert words in command(f"{SEARCH} {options}", code=2)
    assert not list(tmp_path.iterdir())


def test_the_fast_preset_is_capped_unless_told_otherwise(command):
    np.save("rows.npy", problem(200)[0])
    assert "H = 400, by search, γ = 4," in command("run rows.npy --preset fast --out a")
    assert "H = 400, by search, on" in command("run rows.npy --preset fast --max-active 64")
    assert read_model("a").state.memory.states.shape[1] <= 4


@pytest.mark.launcher
@pytest.mark.any_mpi
def test_stopped_after_every_pass_and_resumed_on_other_ranks(command, tmp_path):
    line = "run --preset bars --method search --patch-size 12 --iterations 6 --patches 1001"
    command(f"{line} --out whole")
    assert read_model("whole").history["n_moves"].any()
    words = (*line.split(), "--max-time", 0, "--threads")
    for ranks, last in ((2, 75), (3, 0)):
        for run in in_one_launch({n: (*words, n) for n in (1, 2)}, ranks=ranks).values():
            assert run.returncode == 75, run.stderr
        command(f"{line} --max-time 0 --threads 3", code=last)
    assert result(tmp_path / "mca-run") == result(tmp_path / "whole")


def test_the_estimator(command):
    rows = generate("bars", {}, Comm()).rows
    np.save("rows.npy", rows)
    command("run rows.npy --method search --units 10")
    model, loaded = MCA(10, method="search").fit(rows), MCA.load("mca-run")
    assert np.array_equal(model.components_, loaded.components_)
    assert (loaded.method, loaded.max_active) == ("search", None)
    assert pickle.loads(pickle.dumps(model)).score(rows) == loaded.score(rows)
    states, probabilities = model.top_states(rows, 2)
    assert states.sum(axis=2).max() > 4 and probabilities[:, 0].mean() > 0.95
    assert model.set_params(max_active=2).top_states(rows, 2)[0].sum(axis=2).max() == 2
    exact = MCA.load("mca-run", method="published", n_candidates=10, max_active=10)
    assert -1e-3 < exact.score(rows) - loaded.score(rows) < 0.05
    with pytest.raises(ValueError, match=r'^n_candidates is .* not for method="search"'):
        MCA(10, 5, method="search").fit(rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_checks():
    results = check_estimator(MCA(n_components=3, max_iter=9, method="search"), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.learning
def test_one_warning_names_search_when_the_published_method_is_out_of_its_depth(command):
    text = command("run --preset bars --patch-size 8 --generator-pi-h 6 --candidates 8")
    assert text.count("warning") == text.count("--method search") == 1
    assert "γ = 4" in text.split("warning")[1] and "the cut kept only" in text
    rows = generate("bars", CROWDED, Comm()).rows
    with pytest.warns(ConvergenceWarning, match='method="search"') as heard:
        MCA(16, method="published", refine=False).fit(rows)
    assert len(heard) == 1
    with pytest.warns(UserWarning, match="--method search"):
        workflows.train_model(preset="bars", out="again", **CROWDED)
    assert "warning" not in command(f"{SEARCH} --patch-size 8 --generator-pi-h 6 --overwrite")


def test_a_held_out_fit_that_falls_is_reported(command):
    np.save("noise.npy", np.random.default_rng(0).gamma(1, 1, (90, 60)))
    line = "run noise.npy --units 60 --validation 0.3 --overwrite"
    assert "held-out free energy fell" in command(
        f"{line} --no-thin --no-column-noise {PAPERS_FLAGS}"
    )
    text = command(f"{line} --method published")
    assert "held-out free energy fell" in text and text.count("--method search") == 1


@pytest.mark.parametrize(
    ("scores", "fallen"),
    [
        ([-90, -60, -50], False),
        ([-90, -50, -50.5], False),
        ([-90, -50, -60], True),
        ([np.nan] * 3, False),
    ],
)
def test_what_counts_as_a_fall(scores, fallen):
    history = tuple(Step(0, 1, 0.1, 9, 0, score) for score in scores)
    assert bool(held_out_fall(FitState(problem()[1], history, np.ones(9)))) == fallen


def test_bench_times_a_pass_and_runs_the_race(command, tmp_path):
    line = "bench --preset bars --method search --patches 600 --iterations 6 --repeats 2"
    text = command(f"{line} --sizes 100 --suite all --out b")
    assert "iteration ÷ product" in text and "No module named 'evo'" in text
    table = json.loads((tmp_path / "b/bench.json").read_text())["suites"]["race"]["race"]
    last = {row["learner"]: row for row in table}
    assert list(last) == ["published", "search", "MiniBatchDictionaryLearning"]
    assert last["search"]["points seen"] == last["published"]["points seen"] == 6 * 540
    assert last["search"]["R²"] > 0.7 and last["search"]["causes"] == pytest.approx(2, rel=0.3)
    assert last["MiniBatchDictionaryLearning"]["evidence"] is None
    assert (tmp_path / "b/race.png").exists()


def test_a_graded_sum_races_to_the_fit_of_each_peer(monkeypatch):
    """A stand-in with the interface of SPAMS, whose atoms are single pixels."""
    atoms = np.eye(25, 10)
    monkeypatch.setitem(
        sys.modules, "spams", SimpleNamespace(trainDL=lambda *_, **how: (atoms, {}))
    )
    options = {"preset": "bars", "suite": "race", "patches": 600, "iterations": 3, "repeats": 1}
    tables = bench.run_study(amplitudes="graded", combine="sum", **options).suites["race"]
    first = next(row for row in tables["race"] if row["learner"] == "search")
    _, theirs = tables["sooner"]
    assert theirs["peer"] == "SPAMS" and theirs["its best R²"] < 0.3 < first["R² by pursuit"]
    assert theirs["times sooner"] == theirs["its seconds"] / first["seconds"]


def test_the_race_scores_what_evo_learns(monkeypatch):
    """A stand-in with evo's interface, which knows the bars at once."""
    truth = generate("bars", {}, Comm()).truth
    theta = {"W": truth.weights.T, "sigma2": 4.0, "pies": np.full(10, 0.2)}
    model = SimpleNamespace(check_params=dict, standard_init=lambda data: theta)
    model.step = lambda theta, states, data: (0.0, 0, 0, theta)
    module = SimpleNamespace(GaussianMCA=lambda *sizes, comm: model, init_states=lambda *sizes: {})
    for name in ("evo.models", "evo.variational.utils"):
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr("mca_mpi.bench.mca.peers.lone_communicator", lambda: None)
    options = {"preset": "bars", "suite": "race", "patches": 600, "iterations": 2, "repeats": 1}
    tables = bench.run_study(**options).suites["race"]
    assert [it["peer"] for it in tables["absent"]] == ["SPAMS"]
    assert max(tables["race"], key=lambda row: row["evidence"] or -np.inf)["learner"] == "evo"
