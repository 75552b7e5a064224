import json
import resource
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from mca_mpi.cli.main import main
from mca_mpi.data.dataset import Layout
from mca_mpi.data.options import Preprocessing
from mca_mpi.errors import InputError
from tests.data.helpers import noise, read, reference_patch

FIXTURE = Path(__file__).parent.parent / "fixtures/patches-format-1.h5"


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(noise(40, 50)).save("noise.png")
    return "noise.png"


def test_a_patch_set_holds_the_patches_and_their_origins(image, capsys):
    flags = [
        "--patches",
        "30",
        "--patch-size",
        "6",
        "--seed",
        "3",
        "--gain",
        "fixed",
        "--no-on-off",
    ]
    assert main(["patches", image, "--out", "new/p.h5", "--preset", "paper", *flags]) == 0
    assert "noise.png: 30 patches of 6 × 6 pixels from 1 image\n" in capsys.readouterr().out
    direct = read(image, patches=30, patch_size=6, seed=3, gain="fixed", on_off=False)
    stored = read("new/p.h5")
    assert (stored.rows.tobytes(), stored.description) == (
        direct.rows.tobytes(),
        direct.description,
    )
    with h5py.File("new/p.h5") as file:
        assert file.attrs["format_version"] == 1
        assert json.loads(file.attrs["config"])["seed"] == 3
        assert list(file["image_names"].asstr()) == [image]
        np.testing.assert_array_equal(file["position"], direct.origins.position)
        assert set(file["gain"]) == {direct.description.preprocessing["gain"]}


def test_nothing_is_overwritten_unasked(image, capsys):
    Path("patches.h5").write_text("mine")
    assert main(["patches", image]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path("patches.h5").read_text() == "mine"
    for out in (image, ".", f"{image}/p.h5"):
        assert main(["patches", image, "--out", out, "--overwrite"]) == 2
    assert main(["patches", image, "--patches", "5", "--overwrite"]) == 0
    assert read("patches.h5").n_total == 5


def test_a_file_of_format_1_still_opens():
    """Written by `mca-mpi patches noise.png --patches 6 --patch-size 4`."""
    data = read(FIXTURE)
    steps = Preprocessing.from_options(data.description.preprocessing)
    assert (steps, data.description.layout) == (Preprocessing(4), Layout((4, 4), True))
    with h5py.File(FIXTURE) as file:
        windows = [noise(40, 50)[y - 9 : y + 13, x - 9 : x + 13] for y, x in file["position"]]
    expected = [reference_patch(window, steps)[0] for window in windows]
    np.testing.assert_allclose(data.rows, expected, atol=1e-4)


def test_a_changed_or_newer_patch_set_is_refused(tmp_path):
    path = shutil.copyfile(FIXTURE, tmp_path / "p.h5")
    with h5py.File(path, "r+") as file:
        file["patches"][2, 3] += 1
    with pytest.raises(InputError, match="do not match its fingerprint"):
        read(path)
    assert read(f"{path}:patches").n_total == 6
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="upgrade"):
        read(path)


def test_patches_made_otherwise_than_a_models_get_a_warning(image):
    stored = read(image, patches=5, patch_size=4, clamp=0).description
    assert "--clamp 0.02, the model with 0.0" in read(FIXTURE, stored=stored).warnings[0]


def capped(kind, size):
    return lambda: resource.setrlimit(kind, (size, size))


def test_a_full_disk_leaves_no_file(cli, image):
    limit = capped(resource.RLIMIT_FSIZE, 20 << 20)
    result = cli("patches", image, ranks=2, timeout=100, preexec_fn=limit)
    assert result.returncode == 1
    assert result.stderr.count("cannot write patches.h5") == 1 and "Traceback" not in result.stderr
    assert [path.name for path in Path().iterdir()] == [image]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cut.png", "truncated"),
        ("short.iml", "van Hateren"),
        ("empty", "no images"),
        ("huge.npy", "1,000,000,000,128 bytes"),
        ("huge.h5", "the limits are"),
        ("large.h5 --max-memory 200M", "memory"),
    ],
)
def test_bad_input_ends_all_ranks_soon_under_a_memory_cap(cli, image, name, message):
    read(image, patches=1)  # so that the time below is not the compiler's
    Path("cut.png").write_bytes(Path(image).read_bytes()[:999])
    Path("short.iml").write_bytes(bytes(5000))
    Path("empty").mkdir()
    with open("huge.npy", "wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (125_000_000, 1000)}
        np.lib.format.write_array_header_1_0(stream, header)
    for stem, n_rows in (("huge", 125_000_000), ("large", 5_000_000)):
        with h5py.File(f"{stem}.h5", "w") as file:
            file.create_dataset("X", (n_rows, 1000), "f8", chunks=(9, 9))[0, 0] = 1
    begun, limit = time.monotonic(), capped(resource.RLIMIT_AS, 2 * 10**9)
    result = cli("patches", *name.split(), ranks=3, timeout=100, preexec_fn=limit)
    assert result.returncode == 2, result.stderr
    assert len(result.stderr.splitlines()) == 1 and message in result.stderr
    assert time.monotonic() - begun < 30
    assert not Path("patches.h5").exists()
