"""Files of every released format version open whole."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import h5py
import numpy as np
import pytest

from mca_mpi import MCA
from mca_mpi.cli.main import main
from mca_mpi.errors import InputError
from mca_mpi.mca.params import Step
from mca_mpi.mca.settings import Settings
from mca_mpi.store.model import HISTORY, _checksum, read_model
from mca_mpi.store.pca import read_pca
from mca_mpi.workflows.train.config import differences
from tests.data.helpers import read

FIXTURES = Path(__file__).parent.parent / "fixtures"
# One iteration of this, stopped by --max-time 0.
OPTIONS = "--preset bars --patch-size 3 --patches 40 --iterations 3 --unit-priors --validation 0.25"


def test_model_format_1():
    model = read_model(FIXTURES / "model-format-1.h5", verify=True)
    assert (model.params.weights.shape, model.params.prior.pi.shape) == ((6, 9), (6,))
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


def test_format_2_holds_the_states_of_a_search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "model-format-2.h5", "model.h5")
    model = read_model("model.h5", verify=True)
    states = model.state.memory.states
    assert model.settings.method == "search" and len(states) == model.n_points == 270
    assert np.array_equal(np.bincount(states[states < 6], minlength=6), model.state.usage)
    assert main(["infer", ".", "model.h5:validation", "--states", "2"]) == 0
    with h5py.File(FIXTURES / "inference-format-2.h5") as old, h5py.File("inference.h5") as new:
        assert old.attrs["format_version"] == 2 and len(old) == 4
        for name in old:
            np.testing.assert_allclose(new[name], old[name], rtol=1e-6, atol=1e-9)
    options = "--preset bars --patch-size 3 --patches 300 --iterations 6 --validation 0.1"
    assert main(["run", *options.split(), "--method", "search", "--out", "."]) == 0
    resumed = read_model(".")
    assert resumed.finished and resumed.history["seconds"][0] == model.history["seconds"][0]


def edited(tmp_path, name, change):
    """A copy of a fixture, changed as a later release might have written it."""
    shutil.copy(FIXTURES / f"{name}-format-1.h5", tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        change(file)
        if "checksum" in file.attrs:
            file.attrs["checksum"] = _checksum(file)
    return str(tmp_path / "model.h5")


def with_option(attribute, **options):
    def change(file):
        file.attrs[attribute] = json.dumps((json.loads(file.attrs[attribute]) or {}) | options)

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: file.attrs.modify("format_version", 999), "format version 999"),
        (with_option("config", not_yet_invented=1), "--not-yet-invented"),
    ],
)
def test_nothing_takes_a_model_that_it_would_misread(tmp_path, monkeypatch, capsys, change, words):
    monkeypatch.chdir(tmp_path)
    model = edited(tmp_path, "model", change)
    before = Path(model).read_bytes()
    for line in (
        f"run {OPTIONS} --out .",
        f"run {OPTIONS} --init model.h5",
        "infer model.h5 model.h5:samples",
        "sample model.h5",
        "report model.h5",
        "bench --model model.h5",
    ):
        assert main(line.split()) == 2
        error = capsys.readouterr().err
        assert words in error and "upgrade" in error, line
    for load in (lambda: MCA.load(model), lambda: MCA(6, init=model).fit(np.ones((9, 9)))):
        with pytest.raises(InputError, match=words):
            load()
    assert Path(model).read_bytes() == before


@pytest.mark.parametrize(
    ("name", "load"), [("model", read_model), ("pca", read_pca), ("patches", read)]
)
def test_an_unknown_step_of_preprocessing_is_not_dropped(tmp_path, name, load):
    with pytest.raises(InputError, match=r"--whiten.*upgrade"):
        load(edited(tmp_path, name, with_option("preprocessing", whiten=True)))


@pytest.mark.parametrize(
    ("name", "other"), [("prune", "--prune 0"), ("generator_noise", "--generator-noise 1")]
)
def test_an_option_that_a_checkpoint_lacks_is_at_its_default(tmp_path, capsys, name, other):
    def without(file):
        config = json.loads(file.attrs["config"])
        file.attrs["config"] = json.dumps({key: config[key] for key in config if key != name})

    edited(tmp_path, "model", without)
    line = ["run", *OPTIONS.split(), "--out", str(tmp_path)]
    assert main([*line, *other.split()]) == 2
    assert f"{other.split()[0]} is " in capsys.readouterr().err
    assert main(line) == 0


def test_only_a_column_with_a_default_may_be_absent(tmp_path):
    later = edited(tmp_path, "model", lambda file: file["history"].pop("n_moves"))
    assert read_model(later, verify=True).state.history[0].n_moves == 0
    with pytest.raises(InputError, match="damaged"):
        read_model(edited(tmp_path, "model", lambda file: file["history"].pop("sigma")))


def test_a_digest_that_a_fit_in_python_never_stored_is_unknown():
    config = Settings().to_options() | {"init_digest": "a", "validation_fingerprint": "b"}
    assert not differences(Settings().to_options(), config)
    assert differences(config | {"init_digest": None}, config) == ["its --init differs"]


def test_every_field_of_a_step_is_stored():
    assert len(HISTORY) == len(fields(Step))


def test_format_3_holds_a_sum_of_counts_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FIXTURES / "counts-format-3.h5", "model.h5")
    model = read_model("model.h5", verify=True)
    assert model.params.rule.additive and model.params.noise.background.shape == (9,)
    options = "--preset bars --patch-size 3 --patches 300 --iterations 6 --noise-model poisson"
    assert main(["run", *options.split(), "--combine", "sum", "--out", "."]) == 0
    resumed = read_model(".")
    assert resumed.finished and resumed.history["seconds"][0] == model.history["seconds"][0]


def test_format_3_holds_the_choice_the_path_the_outliers_and_the_stability():
    """Of `noisy(bars(3, 200))`, with one hot value."""
    assert read_model(FIXTURES / "automatic-format-3.h5", verify=True).finished
    model = MCA.load(FIXTURES / "automatic-format-3.h5")
    assert model.choice_.startswith("chose binary causes, max") and model.n_outlying_values_ == 1
    assert model.path_["n_components"].tolist() == [1, 2, 3, 4, 5, 6]
    assert model.reduce(2).components_.shape == (2, 9) and model.stability_.min() > 0.9
    assert model.noise_levels_ == pytest.approx(np.ones(9), abs=0.25)
