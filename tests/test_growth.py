"""The package can grow: a new option or column is safe, and touches only what it must."""

import json
import shutil
from collections import Counter
from dataclasses import fields
from pathlib import Path

import h5py
import pytest

import mca_mpi
from mca_mpi.cli.main import main
from mca_mpi.data.options import DataOptions, Preprocessing
from mca_mpi.data.synthetic_options import Gabors
from mca_mpi.mca.params import Step
from mca_mpi.mca.settings import Settings
from mca_mpi.options import flag
from mca_mpi.pca.settings import Settings as PcaSettings
from mca_mpi.store.model import HISTORY
from tests.test_release import FIXTURES, PINNED, STOPPED

PACKAGE = Path(mca_mpi.__file__).parent
SHORT = "run --preset bars --patches 100 --iterations 3"
# What a developer would write for a model option with no behaviour yet, and a column of history.
EDITS = {
    "mca/settings.py": (
        "\n\n    def _check_combination",
        '\n    heat: float = option(1.0, number(1), "of the posterior", since=9)',
    ),
    "estimators/mca.py": ("\n        callback: Any = None,", "\n        heat: float = 1.0,"),
    "mca/params.py": ('\n    """Units that refinement moved', "\n    n_splits: int = 0"),
    "store/model.py": ('"n_moves": int}', '"n_splits": int, '),
}


@pytest.fixture(scope="module")
def later(tmp_path_factory, python):
    """`later(*arguments, cwd=)` runs Python with a copy of the package that has those edits."""
    site = tmp_path_factory.mktemp("later")
    shutil.copytree(PACKAGE, site / "mca_mpi", ignore=shutil.ignore_patterns("__pycache__"))
    for name, (place, addition) in EDITS.items():
        text = (PACKAGE / name).read_text("utf-8")
        assert text.count(place) == 1, name
        (site / "mca_mpi" / name).write_text(text.replace(place, addition + place), "utf-8")
    return lambda *arguments, **how: python(*arguments, env={"PYTHONPATH": str(site)}, **how)


def stored(folder):
    with h5py.File(folder / "model.h5") as file:
        return file.attrs["format_version"], json.loads(file.attrs["config"]).get("heat")


def test_a_new_option_gets_its_flag_check_and_format(later, tmp_path, monkeypatch, capsys):
    def run(line):
        return later("-m", "mca_mpi", *line.split(), cwd=tmp_path)

    assert "of the posterior (default: 1.0)" in run("run --help").stdout
    assert "--heat must be a number in [1, inf), not '0'" in run(f"{SHORT} --heat 0").stderr
    assert run(f"{SHORT} --out usual").returncode == run(f"{SHORT} --heat 2").returncode == 0
    assert (stored(tmp_path / "usual"), stored(tmp_path / "mca-run")) == ((1, None), (9, 2))
    assert "--heat is 2.0 there and 1.0 here" in run(SHORT).stderr
    monkeypatch.chdir(tmp_path)  # and now the package as it is, which stands for an older release
    assert main(["sample", "usual"]) == 0
    assert main(["sample", "mca-run", "--overwrite"]) == 2
    assert "upgrade" in capsys.readouterr().err


def test_an_old_checkpoint_is_at_the_new_defaults(later, tmp_path):
    shutil.copy(FIXTURES / "stopped-format-1.h5", tmp_path / "model.h5")
    line = ["-m", "mca_mpi", "run", *STOPPED.split(), "--seed", "1", "--out", "."]
    assert "--heat is 1.0 there and 3.0 here" in later(*line, "--heat", "3", cwd=tmp_path).stderr
    assert "resuming after iteration 13" in later(*line, cwd=tmp_path).stdout
    with h5py.File(tmp_path / "model.h5") as file:
        assert file["history/n_splits"][()].tolist() == [0] * 20


def test_a_new_option_reaches_the_estimator_and_old_pickles(later, tmp_path):
    script = f"""
import pickle, pytest
from mca_mpi import MCA
old = pickle.loads(open({str(FIXTURES / "mca-0.1.0.pickle")!r}, "rb").read())
assert old.get_params()["heat"] == 1 and "heat : a number in [1, inf)" in MCA.__doc__
MCA(2, max_iter=2, heat=3).fit([[1, 2], [3, 1]]).save("m.h5")
assert MCA.load("m.h5").heat == 3
with pytest.raises(ValueError, match="^heat must be"):
    MCA(heat=0).fit([[1]])
"""
    done = later("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_an_option_that_format_1_lacks_names_a_later_version():
    for command, owners in {
        "run": (Settings, Preprocessing, DataOptions, Gabors),
        "pca": (PcaSettings,),
    }.items():
        for option in (option for owner in owners for option in owner.declared()):
            released = flag(option.name) in PINNED["flags"][command] or option.name == "draw"
            assert (option.since == 1) == released, option.name


def test_every_field_of_a_step_is_stored():
    assert list(HISTORY) == [field.name for field in fields(Step)]


def test_no_folder_is_crowded():
    files = [path for path in PACKAGE.rglob("*.*") if "__pycache__" not in path.parts]
    assert max(Counter(path.parent for path in files).values()) <= 15
