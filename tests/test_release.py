"""What a release gave its users still works: its names, flags, checkpoints and pickles."""

import json
import pickle
import re
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mca_mpi
from mca_mpi.cli.main import main
from mca_mpi.data.options import DataOptions
from mca_mpi.data.synthetic_options import Gabors
from mca_mpi.mca.settings import Settings
from mca_mpi.options import flag
from mca_mpi.pca.settings import Settings as PcaSettings
from mca_mpi.store.model import read_model
from tests import interface

FIXTURES = Path(__file__).parent / "fixtures"
RELEASES = "0.1.0", "0.2.0"
PINNED = [json.loads((FIXTURES / f"interface-{it}.json").read_text("utf-8")) for it in RELEASES]
CHANGED = {
    ("mca_mpi.MCA", it): "None" for it in ("method", "n_components", "combine", "noise_model")
}
"""The defaults that the changelog says have changed."""
MANUAL = Path(__file__).parent.parent / "docs"
# stopped-format-1.h5 is this after 13 iterations, and finished-format-1.h5 the same, never stopped.
STOPPED = "--preset bars --patch-size 4 --patches 300 --iterations 20 --refine --validation 0.2"


def pinned(kind):
    cases = [(name, release[kind]) for release in PINNED for name in release[kind]]
    return pytest.mark.parametrize(("name", "release"), cases, ids=[name for name, _ in cases])


@pinned("python")
def test_a_signature_only_gains_optional_parameters(name, release):
    owner = name if name.rpartition(".")[0] not in release else name.rpartition(".")[0]
    new = interface.signatures(owner)[name]
    old = [
        [*it[:2], CHANGED[name, it[0]]] if (name, it[0]) in CHANGED else it for it in release[name]
    ]
    by_position = [entry for entry in old if entry[1] == "positional_or_keyword"]
    assert new[: len(by_position)] == by_position
    assert all(entry in new for entry in old)
    assert all(len(entry) == 3 for entry in new if entry not in old)


@pinned("flags")
def test_every_flag_is_still_there(name, release):
    old, new = dict(release[name]), interface.flags(name)
    assert new[""] == old.pop("")
    for word, (count, choices, repeats) in old.items():
        assert (new[word][0], new[word][2]) == (count, repeats), word
        assert not new[word][1] or (choices and set(choices) <= set(new[word][1])), word


def test_the_manual_lists_every_public_name():
    listed = set(re.findall(r"`(mca_mpi(?:\.\w+)+)", (MANUAL / "api.md").read_text("utf-8")))
    released = {name for release in PINNED for name in release["python"]}
    public = {name for name in released if name.rpartition(".")[0] not in released}
    for package in (mca_mpi, mca_mpi.analysis, mca_mpi.workflows, mca_mpi.bench, mca_mpi.parts):
        public |= {f"{package.__name__}.{name}" for name in package.__all__}
    for page in MANUAL.glob("*.md"):
        for module, names in re.findall(r"(?m)^from (mca_mpi\S*) import (.*)", page.read_text()):
            public |= {f"{module}.{name}" for name in names.split(", ")}
    assert public <= listed
    assert all(resolve_name(name) for name in listed)


def test_an_option_names_the_format_version_that_brought_it():
    for command, owners in {"run": (Settings, DataOptions, Gabors), "pca": (PcaSettings,)}.items():
        for option in (it for owner in owners for it in owner.declared() if it.name != "draw"):
            absent = sum(flag(option.name) not in release["flags"][command] for release in PINNED)
            assert option.since == 1 + absent, option.name


@pytest.mark.parametrize("release", RELEASES)
def test_the_programs_of_a_released_manual(release, python, tmp_path):
    done = python(
        "-c", (FIXTURES / f"manual-{release}.txt").read_text("utf-8"), cwd=tmp_path, timeout=290
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.learning
def test_a_stopped_run_resumes_to_the_releases_result(tmp_path, capsys):
    for name in ("stopped", "finished"):
        (tmp_path / name).mkdir()
        shutil.copy(FIXTURES / f"{name}-format-1.h5", tmp_path / name / "model.h5")
    assert main(["run", *STOPPED.split(), "--seed", "1", "--out", str(tmp_path / "stopped")]) == 0
    assert f"mca_mpi 0.1.0 and {mca_mpi.__version__}" in capsys.readouterr().err
    ours, theirs = (read_model(tmp_path / name, verify=True) for name in ("stopped", "finished"))
    assert ours.config == theirs.config and len(ours.state.history) == 20
    # The first step after the stop starts from the same parameters, so only rounding may differ.
    first = [model.state.history[13] for model in (ours, theirs)]
    for name in ("free_energy", "noise_level", "probability"):
        assert getattr(first[0], name) == pytest.approx(getattr(first[1], name), rel=1e-5)
    # Another processor's rounding may decide a move of refinement otherwise, to the same optimum.
    distances = np.abs(ours.params.weights[:, None] - theirs.params.weights).mean(axis=2)
    assert distances.min(axis=0).max() < 0.1
    last = [model.state.history[-1] for model in (ours, theirs)]
    for name in ("free_energy", "validation_free_energy", "noise_level", "probability"):
        assert getattr(last[0], name) == pytest.approx(getattr(last[1], name), rel=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["mca", "empca"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_pickled_estimator_loads_transforms_and_saves(name, release, tmp_path):
    model = pickle.loads((FIXTURES / f"{name}-{release}.pickle").read_bytes())
    assert type(model) is getattr(mca_mpi, name.upper())
    with np.load(FIXTURES / f"transforms-{release}.npz") as stored:
        rows = pd.DataFrame(stored["rows"], columns=model.feature_names_in_)
        np.testing.assert_allclose(model.transform(rows), stored[name], atol=1e-4)
    if name == "mca":
        model.save(tmp_path)
        again = mca_mpi.MCA.load(tmp_path)
        assert np.array_equal(again.transform(rows), model.transform(rows))
        np.testing.assert_equal(again.history_, model.history_)
    assert clone(model).fit(rows).components_.shape == model.components_.shape
