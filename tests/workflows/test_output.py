"""Nothing is lost: inputs, the results of another live command, the word that a model changed."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from mca_mpi import MCA, workflows
from mca_mpi.errors import InputError
from mca_mpi.store import lock
from mca_mpi.store.files import replacing
from tests.data.helpers import noise

SMALL = "--patches 60 --patch-size 4 --no-dog"
RUN = f"{SMALL} --units 3 --iterations 2"


@pytest.fixture(autouse=True)
def pictures(command):
    Path("im/deep").mkdir(parents=True)
    for seed, name in enumerate(["a", "b", "deep/c"]):
        Image.fromarray(noise(32, 32, seed=seed)).save(f"im/{name}.png")
    np.save("rows.npy", noise(30, 5))


def test_results_beside_the_inputs_are_no_data(command):
    command(f"run im {RUN} --out im")
    command(f"pca im {SMALL} --out im")
    Path("im/report/figures").mkdir(parents=True)
    Path("im/report/report.html").touch()
    Image.fromarray(noise(20, 20)).save("im/report/figures/1-fields.png")
    assert "already holds this run" in command(f"run im {RUN} --out im")
    everything = " ".join(map(str, sorted(Path("im").glob("*"))))
    assert "already holds this run" in command(f"run {everything} {RUN} --out im")
    assert "already holds the result" in command(f"pca im {SMALL} --out im")


def test_a_subfolder_of_inputs_cannot_take_the_results(command):
    assert "holds the input im/deep/c.png" in command(f"run im {RUN} --out im/deep", code=2)
    assert os.listdir("im/deep") == ["c.png"]


@pytest.mark.parametrize(
    "line",
    [
        "patches im --out im/basis.png",
        "patches im/*.png --out im/basis.png",
        "patches outer.lst --out im/basis.png",
        "patches outer.lst --out inner.lst",
        "patches im --exclude @inner.lst --out inner.lst",
        "run im --out im",
        "pca im --out im",
    ],
)
def test_an_input_is_never_replaced(command, line):
    os.rename("im/a.png", "im/basis.png")
    os.rename("im/b.png", "im/loadings.png")
    Path("outer.lst").write_text("inner.lst")
    Path("inner.lst").write_text("im/basis.png")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert "is also an input" in command(f"{line} {SMALL} --overwrite", code=2)
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}


class InterruptError(Exception):
    pass


@pytest.mark.parametrize(
    "name", ["find_components", "denoise_file", "write_report", "store_patches", "draw_samples"]
)
def test_a_second_command_on_one_output_is_refused(command, monkeypatch, name):
    monkeypatch.setattr(lock, "_DYING_SECONDS", 0)
    source = "run" if name in ("write_report", "draw_samples") else "im/a.png"
    options = {} if source == "run" else {"patches": 60, "patch_size": 4}
    if source == "run":
        command("run rows.npy --units 3 --iterations 2 --out run")

    out = "new/x.png" if name == "denoise_file" else "new/x"

    def start(**more):
        getattr(workflows, name)(source, out=out, overwrite=True, **options, **more)

    class Rival(workflows.Listener):
        def say(self, text):
            if Path("new").exists():  # the first has claimed it
                with pytest.raises(InputError, match="in use by another live run"):
                    start()
                raise InterruptError

    with pytest.raises(InterruptError):
        start(listener=Rival())
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize(
    ("line", "result"),
    [
        (f"patches im {SMALL} --out o/p.h5", "p.h5"),
        (f"pca im {SMALL} --out o", "scores.csv"),
        (f"run im {RUN} --out o", "basis.png"),
    ],
)
def test_partial_files_go_unless_their_writer_may_live(command, line, result):
    writers = [replacing(Path("o", name)) for name in (result, "old.h5", "live.h5")]
    own, old, live = partials = [writer.__enter__() for writer in writers]
    for path in partials:
        path.touch()
    os.utime(old, (0, 0))
    command(line)
    assert not own.exists() and list(Path("o").glob(".*")) == [live]


def test_a_changed_model_is_named_and_a_broken_one_refused(command):
    command(f"run im {RUN} --out run")
    uses = ["infer run im --patches 9 --overwrite", "sample run -n 3 --overwrite"]
    uses.append(f"run im {RUN} --init run --out next --overwrite")
    assert not any("checksum" in command(line) for line in uses)
    with h5py.File("run/model.h5", "r+") as file:
        file["W"][0, 0] += 1
    assert all(command(line).count("checksum does not match") == 1 for line in uses)
    assert "checksum" in command("report run --out page.html", code=2)
    with pytest.warns(UserWarning, match="checksum"):
        MCA.load("run")
    with h5py.File("run/model.h5", "r+") as file:
        file["W"][0, 0] = np.nan
    assert all("finite" in command(line, code=2) for line in [*uses, "report run"])
    with pytest.raises(InputError, match="finite"):
        MCA.load("run")
