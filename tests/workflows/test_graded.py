"""Graded causes through the commands and the estimator."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse

from mca_mpi import MCA, InputError
from mca_mpi.analysis import match
from mca_mpi.data.request import Demand
from mca_mpi.store.model import read_model
from tests.mca.graded_problems import MODELS, truth_of
from tests.mca.problems import with_holes
from tests.test_release import FIXTURES

SOME = pytest.mark.parametrize("name", ["max, gaussian", "sum, poisson", "sum, negative-binomial"])


def parameters(folder):
    return {
        name: np.asarray(it).tobytes() for name, it in read_model(folder).params.stored().items()
    }


@SOME
def test_run_resume_sample_infer_and_report(command, monkeypatch, name):
    np.save("rows.npy", truth_of(MODELS[name], 4, 32).sample(range(600), 0)[0])
    line = "run rows.npy --units 4 --iterations 14 --validation 0.2 --amplitudes graded"
    line += " --combine {} --noise-model {}".format(*name.split(", "))
    text = command(f"{line} --out whole")
    assert "warning" not in text and "nan" not in text
    command(f"{line} --max-time 0", code=75)
    with monkeypatch.context() as patch:
        patch.setattr(
            "mca_mpi.data.request.Demand", lambda n, d, _, may: Demand(n, d, 1 << 50, may)
        )
        assert "left on disk" in command("run rows.npy")
    assert parameters("mca-run") == parameters("whole")
    command("sample whole -n 400")
    command("infer whole samples.h5 --means --states 2")
    with h5py.File("inference.h5") as found, h5py.File("samples.h5") as drawn:
        causes = drawn["causes"][()]
        assert found.attrs["format_version"] == 3
        assert ((found["marginals"][()] > 0.5) == (causes != 0)).mean() > 0.97
        distances = np.abs(found["amplitudes"][()] - causes) / (found["standard_errors"][()] + 1e-9)
        assert 0.85 < (distances[causes != 0] < 2).mean() < 0.99
    command(f"{line} --init whole --out again --freeze W")
    assert np.allclose(*(read_model(it).params.weights for it in ("again", "whole")), atol=1e-6)
    command("report whole --no-figures")
    (run,) = json.loads(Path("whole/report/summary.json").read_text())["runs"]
    assert run["amplitudes"] == "graded" and run["held_out"]["standard_error"] > 0


@SOME
def test_the_estimator(name, tmp_path):
    truth = truth_of(MODELS[name], 4, 32)
    (rows, causes), clean = truth.sample(range(800), 0), truth.sample(range(800), 0, False)[0]
    holed = with_holes(rows, 0.1)
    model = MCA(4, amplitudes="graded", max_iter=20, missing=True, **MODELS[name]).fit(holed)
    order, amplitudes = match(truth.weights, model.components_).nearest, model.transform(holed)
    assert np.corrcoef(causes.T, amplitudes[:, order].T).diagonal(4).min() > 0.9
    assert ((model.presence(holed)[:, order] > 0.5) == (causes != 0)).mean() > 0.95
    errors = np.abs(model.reconstruct(holed) - clean)[np.isnan(holed)]
    assert errors.mean() < 0.75 * np.abs(rows - clean).mean()
    assert np.allclose(model.inverse_transform(amplitudes), model.reconstruct(holed))
    if "gaussian" not in name:  # an amplitude is a number of counts
        assert model.transform(rows).sum() == pytest.approx(rows.sum(), rel=0.03)
    model.save(tmp_path)
    for again in (MCA.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(again.transform(holed), amplitudes)
        assert np.array_equal(again.standard_errors(holed), model.standard_errors(holed))


@pytest.mark.filterwarnings("error")
def test_a_column_s_unit_and_offset_do_not_matter():
    rows, causes = truth_of(MODELS["sum, gaussian"], 4, 32).sample(range(600), 0)
    rows = 1e4 + rows * np.where(np.arange(32) < 2, 300, 1)
    amplitudes = MCA(4, amplitudes="graded", combine="sum", max_iter=12).fit_transform(rows)
    assert np.corrcoef(causes.T, amplitudes.T)[:4, 4:].max(axis=1).min() > 0.98


def test_rows_of_zeros_have_no_causes():
    rows = truth_of(MODELS["sum, poisson"], 3, 20).sample(range(200), 0)[0]
    model = MCA(3, amplitudes="graded", max_iter=8, **MODELS["sum, poisson"]).fit(rows)
    empty = sparse.csr_array((2, 20))
    assert model.transform(empty).max() < 1e-3 and np.isfinite(model.score(empty))


def test_a_start_needs_no_spread_of_sizes():
    rows = np.random.default_rng(0).poisson(3, (50, 4))
    start = np.ones((2, 4)), np.ones(4), 0.5
    assert MCA(2, noise_model="poisson", init=start, max_iter=2).fit(rows).size_spread_ > 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"method": "published"}, "built only for method=.search"),
        ({"device": "cuda"}, "built only for method=.search"),
        ({"noise_model": "negative-binomial"}, "Negative values.*is for counts"),
        ({"noise_model": "negative-binomial", "signed": True}, "not built for signed"),
        ({"row_sizes": True}, "is for counts"),
        ({"noise_model": "poisson", "column_noise": True}, "not built for"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        MCA(2, amplitudes="graded", **options).fit(np.eye(5) - 0.1)


def test_format_3_holds_graded_causes_and_resumes(command):
    shutil.copy(FIXTURES / "graded-format-3.h5", "model.h5")
    stopped = read_model("model.h5", verify=True)
    assert stopped.params.prior.slab_mean.shape == (6,) and stopped.params.noise.dispersion > 0
    command("run --out .")
    resumed = read_model(".")
    assert resumed.finished and resumed.history["seconds"][0] == stopped.history["seconds"][0]
