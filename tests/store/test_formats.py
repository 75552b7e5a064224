"""Files of every released format version open whole."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from mca_mpi import MCA
from mca_mpi.cli.main import main
from mca_mpi.errors import InputError
from mca_mpi.store.model import read_model

FIXTURES = Path(__file__).parent.parent / "fixtures"
# One iteration of this, stopped by --max-time 0.
OPTIONS = "--preset bars --patch-size 3 --patches 40 --iterations 3 --unit-priors --validation 0.25"


def test_model_format_1():
    model = read_model(FIXTURES / "model-format-1.h5", verify=True)
    assert (model.params.weights.shape, model.params.pi.shape) == ((6, 9), (6,))
    assert (len(model.state.history), model.planned_iterations, model.n_points) == (1, 3, 30)
    assert model.truth.weights.max() == 10 and model.description.layout.shape == (3, 3)
    stored = model.state.history[0].validation_free_energy
    assert MCA.load(FIXTURES / "model-format-1.h5").score(model.validation) == pytest.approx(stored)


def test_a_format_1_checkpoint_resumes(tmp_path):
    shutil.copy(FIXTURES / "model-format-1.h5", tmp_path / "model.h5")
    assert main(["run", *OPTIONS.split(), "--out", str(tmp_path)]) == 0
    first = read_model(FIXTURES / "model-format-1.h5").state.history[0]
    assert read_model(tmp_path).finished and read_model(tmp_path).state.history[0] == first


def test_inference_format_1(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = str(FIXTURES / "model-format-1.h5")
    assert main(["infer", model, f"{model}:validation", "--means", "--truncation"]) == 0
    with h5py.File(FIXTURES / "inference-format-1.h5") as old, h5py.File("inference.h5") as new:
        assert old.attrs["format_version"] == 1 and len(old) == 6
        for name in old:
            np.testing.assert_allclose(new[name], old[name], rtol=1e-3, atol=1e-5)


def test_a_newer_format_is_refused(tmp_path):
    shutil.copy(FIXTURES / "model-format-1.h5", tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["format_version"] = 999
    with pytest.raises(InputError, match="upgrade"):
        read_model(tmp_path)
