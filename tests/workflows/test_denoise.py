"""`mca-mpi denoise` and `mca_mpi.denoise`."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data

import mca_mpi
from mca_mpi import InputError, workflows
from mca_mpi.parallel import memory
from tests.data.helpers import read_channels

FACE = data.astronaut()[60:156, 170:266].astype(float)
FIXTURES = Path(__file__).parent.parent / "fixtures"
QUICK = {"iterations": 4, "threads": 1}


def stripes(size=64):
    row, column = np.indices((size, size))
    return (60 + 120 * ((row + column // 2) // 7 % 2)).astype(np.uint8)


def error(image, clean):
    return np.mean((image - clean.astype(float)) ** 2, axis=(0, 1))


def best_blur(noisy, clean):
    """The least error of each channel, that of the input included."""
    widths = [0, *np.geomspace(0.3, 12, 20)]
    return np.min([error(gaussian_filter(noisy, it, axes=(0, 1)), clean) for it in widths], axis=0)


@pytest.mark.parametrize("sigmas", [(3, 3, 3), (100, 100, 100), (400, 20, 10)])
def test_every_colour_beats_its_input_and_any_blur(sigmas):
    noisy = FACE + np.random.default_rng(0).normal(0, sigmas, FACE.shape)
    assert (error(mca_mpi.denoise(noisy, **QUICK), FACE) < best_blur(noisy, FACE)).all()


def test_one_channel_that_was_saved_as_colour_is_denoised_as_well():
    clean = FACE[:56, :56, 1]
    noisy = clean + np.random.default_rng(0).normal(0, 20, clean.shape)
    usual = error(mca_mpi.denoise(noisy, **QUICK), clean)
    for tint in ((1, 1, 1), (0, 1, 0), (1, 1, 0)):
        colour = mca_mpi.denoise(noisy[..., None] * tint, **QUICK)
        assert error(colour[..., 1], clean) < 1.15 * usual
        assert colour[..., 2].any() == tint[2]


@pytest.mark.parametrize("peak", [2, 100])
def test_photons_make_no_spots_and_none_is_lost(peak):
    rates = np.where(np.hypot(*np.indices((96, 96)) - 30) < 25, peak, peak / 20)
    counts = np.random.default_rng(0).poisson(rates).astype(np.uint16)
    result = mca_mpi.denoise(counts, **QUICK)
    assert result.dtype == np.float32 and result.mean() == pytest.approx(counts.mean(), rel=1e-2)
    assert error(result, rates) < best_blur(counts.astype(float), rates)
    assert result[65:, 65:].max() < 0.15 * peak


def test_points_of_light_stay_and_a_detector_s_bursts_go():
    rng, points = np.random.default_rng(0), np.zeros((96, 96))
    points[10::25, 10::25] = 150
    rates = 1 + gaussian_filter(points, 1.2)
    counts = rng.poisson(rates)
    counts[22::25, 22::25] = 11
    result = mca_mpi.denoise(counts, **QUICK)
    assert result[points > 0].min() > rates.max() / 2 and result[22::25, 22::25].max() < 2.5
    assert result[points > 0].mean() == pytest.approx(rates.max(), rel=0.3)


def test_sharp_spots_are_no_hot_pixels():
    points = np.zeros((64, 64))
    points[8::16, 8::16] = 300
    clean = 50 + gaussian_filter(points, 0.5)
    result = mca_mpi.denoise(np.random.default_rng(0).normal(clean, 4), **QUICK)
    assert result[points > 0] == pytest.approx(clean.max(), rel=0.15)


@pytest.mark.parametrize(
    ("name", "sigma", "gain"), [("grass", 2, -0.05), ("hubble_deep_field", 2, 0.5)]
)
def test_fine_texture_is_not_made_worse(name, sigma, gain):
    clean = getattr(data, name)()[200:296, 200:296].astype(float)
    noisy = np.random.default_rng(0).normal(clean, sigma)
    result = mca_mpi.denoise(noisy, **QUICK)
    assert 10 * np.log10(error(noisy, clean).sum() / error(result, clean).sum()) > gain


def test_any_file_that_cannot_fit_is_refused_before_learning(command, monkeypatch):
    Path("in").mkdir()
    for name, side in {"a": 40, "b": 1000}.items():
        np.save(f"in/{name}.npy", stripes(side))
    monkeypatch.setattr(memory, "host_room", lambda held: (150 << 20, "the free memory"))
    text = command("denoise in", code=2)
    assert (
        "b.npy, 1,000 × 1,000 pixels" in text and "iteration" not in text and "--units" not in text
    )
    with pytest.raises(InputError, match="tiles"):
        mca_mpi.denoise(stripes(1000))


def test_units_and_offsets_do_not_matter():
    noisy = FACE[:48, :48, 1] + np.random.default_rng(0).normal(0, 20, (48, 48))
    plain = error(mca_mpi.denoise(noisy, **QUICK), FACE[:48, :48, 1])
    for unit, offset in ((1e-15, 0), (1, 1e9)):
        result = (mca_mpi.denoise(noisy * unit + offset, **QUICK) - offset) / unit
        assert error(result, FACE[:48, :48, 1]) == pytest.approx(plain, rel=0.1)


def test_hot_pixels_are_counted_and_do_no_harm(command):
    clean = 300 + FACE[..., 1]
    noisy = np.rint(clean + np.random.default_rng(0).normal(0, 20, clean.shape)).astype(np.uint16)
    usual = error(mca_mpi.denoise(noisy, **QUICK), clean)
    noisy[5, 5], noisy[50, 70], noisy[80, 20] = 65535, 65535, 0
    tifffile.imwrite("a.tif", noisy)
    assert "3 hot or dead pixels" in command("denoise a.tif --iterations 4")
    assert error(tifffile.imread("a-denoised.tif"), clean) < 1.1 * usual
    assert mca_mpi.denoise(noisy, keep_hot_pixels=True, **QUICK)[5, 5] == 65535


def test_scores_and_the_peak(command, monkeypatch):
    told = []
    fake = SimpleNamespace(bm3d=lambda plane, sigma: told.append(plane.std() / sigma) or plane)
    monkeypatch.setitem(sys.modules, "bm3d", fake)
    Image.fromarray(stripes()).save("a.png")
    text = command("denoise a.png --add-noise 20 --compare --patch-size 6 --units 64")
    scores = {
        name.strip(): float(it) for name, it in re.findall(r"[:,] ([\w -]+) ([\d.]+) dB", text)
    }
    assert scores["after"] > scores["Gaussian blur"] + 4 > scores["before"] + 4
    assert (
        scores["bm3d"] == pytest.approx(scores["before"], abs=0.1) and "non-local means" in scores
    )
    assert told == [pytest.approx(np.hypot(60, 20) / 20, rel=0.05)] and "peak 255" in text
    written = error(read_channels("a-denoised.png")[..., 0], stripes())
    assert scores["after"] == pytest.approx(10 * np.log10(255**2 / written), abs=0.01)
    assert float(re.search(r"noise level ([\d.]+), constant", text)[1]) == pytest.approx(
        20, rel=0.2
    )
    assert "--overwrite" in command("denoise a.png", code=2)
    done = workflows.denoise_file("a.png", add_noise=20, peak=25.5, overwrite=True, **QUICK)
    assert done.psnr["before"] == pytest.approx(scores["before"] - 20, abs=0.01)


def test_the_released_flags_still_choose_the_published_method(command):
    Image.fromarray(stripes(40)).save("a.png")
    flags = "--patch-size 6 --candidates 5 --max-active 3 --iterations 8 --save-model m.h5"
    text = command(f"denoise a.png --add-noise 20 {flags}")
    before, after = map(float, re.findall(r"([\d.]+) dB", text))
    model = mca_mpi.MCA.load("m.h5")
    assert after > before + 6 and (model.method, model.signed) == ("published", True)


def test_inpainting_in_colour_at_16_bits(command):
    clean = stripes()[..., None] * np.array([250, 200, 100], np.uint16)
    missing = np.random.default_rng(0).random((64, 64)) < 0.4
    missing[20:29, 20:29] = True
    tifffile.imwrite("a.tif", np.where(missing[..., None], 65535, clean).astype(np.uint16))
    tifffile.imwrite("clean.tif", clean)
    Image.fromarray(missing).save("mask.png")
    flags = "--keep-observed --patch-size 6 --units 64 --out b.png --reference clean.tif"
    text = command(f"denoise a.tif --mask mask.png {flags}")
    assert f"{missing.sum():,} pixels of 4,096" in text and "inf" not in text
    result = read_channels("b.png")
    assert result.dtype == np.uint16 and np.array_equal(result[~missing], clean[~missing])
    assert np.abs(result.astype(int) - clean)[missing].mean() < 0.15 * clean[..., 1].std()


def test_a_hyperstack_has_a_noise_for_each_channel_and_a_model_to_use_again(command):
    rng = np.random.default_rng(0)
    clean = np.array([[np.roll(FACE[:48, :48, 1], t, 1) / 60, FACE[48:, 48:, 0]] for t in range(5)])
    clean[:, 1] += 200
    noisy = np.stack([rng.poisson(clean[:, 0]), rng.normal(clean[:, 1], 15)], 1).astype(np.uint16)
    tifffile.imwrite("a.tif", noisy, imagej=True, metadata={"axes": "TCYX"})
    text = command("denoise a.tif --save-model m.h5 --iterations 4")
    assert re.search(r"channel 1: .*shot noise with gain (1|0\.9).*\nchannel 2: .*constant", text)
    assert "add --float" in text and text.count("iteration 1/") == 1
    text = command("denoise a.tif --model m.h5 --float --out b.tif")
    assert "iteration" not in text and "--float" not in text
    result = tifffile.imread("b.tif")
    assert np.abs(result - tifffile.imread("a-denoised.tif")).max() < 0.51
    assert np.array_equal(result, mca_mpi.denoise(noisy, axes="TCYX", iterations=4))
    for c in (0, 1):
        assert error(result[:, c], clean[:, c]).mean() < error(noisy[:, c], clean[:, c]).mean() / 2
    text = command("denoise a.tif --model m.h5 --out c.npy --gain 2,0 --noise-level 0,7")
    assert "gain 2" in text and "noise level 7, constant" in text


def test_a_folder_keeps_its_names_and_shares_a_model(command):
    Path("in/deep").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for name, size, sigma in (("a.png", 40, 5), ("deep/b.tif", 48, 20)):
        Image.fromarray(rng.normal(stripes(size), sigma).clip(0).astype(np.uint8)).save(
            f"in/{name}"
        )
    Path("in/model-of-yesterday.h5").symlink_to(FIXTURES / "model-format-1.h5")
    for flags in ("", "--out in/out", "--out in/out --overwrite"):
        text = command(f"denoise in --iterations 2 {flags}")
        assert text.count("iteration 1/") == 1 and text.count("wrote") == 2
    assert error(np.array(Image.open("in-denoised/deep/b.tif")), stripes(48)) < 200
    assert "also an input" in command("denoise in --out in --overwrite", code=2)
    assert "lacks" in command("denoise in --reference in/deep --out c", code=2)
    Image.open("in/a.png").save("in/a.jpg")
    assert "rename one" in command("denoise in/a.* --out c", code=2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("a.npy --patch-size 30", "smaller than --patch-size"),
        ("a.npy --out b.jpg", ".png, .tif or .npy"),
        ("a.npy --out b.png", "cannot hold"),
        ("a.npy --mask a.npy", "every pixel"),
        ("a.npy --mask small.npy", "is 3 × 2 pixels"),
        ("a.npy --axes TYX", "shape (20, 20)"),
        ("a.npy --gain 1,2", "has 1 channel"),
        ("a.npy --noise-level 0", "above 0"),
        ("a.npy --noise shot --gain 2", "leave it out"),
        ("a.npy --model m.h5 --units 9", "leave out --units"),
        ("a.npy --model fixture.h5", "not written by --save-model"),
        ("a.npy --save-model m.h5", "flat"),
        ("a.npy --method search --selection l1", "published method"),
        ("small.npy", "NaN"),
        ("absent.npy", "absent.npy"),
    ],
)
def test_refusals(command, flags, words):
    np.save("a.npy", np.ones((20, 20)))
    np.save("small.npy", np.full((2, 3), np.nan))
    Path("fixture.h5").symlink_to(FIXTURES / "model-format-1.h5")
    assert words in command(f"denoise {flags}", code=2)
    assert not list(Path().glob("*denoised*"))


def test_a_flat_image_stays_flat_and_python_has_its_own_words():
    flat = np.full((20, 20), 3.0)
    flat[4, 4] = np.nan
    assert mca_mpi.denoise(np.ma.masked_invalid(flat)) == pytest.approx(np.full((20, 20), 3.0))
    with pytest.raises(InputError, match="mark them with mask"):
        mca_mpi.denoise(flat)
    with pytest.raises(InputError, match="not that of an image"):
        mca_mpi.denoise(np.ones(5))


def test_house(test_data, tmp_path):
    done = workflows.denoise_file(test_data / "house.png", add_noise=25, out=tmp_path / "a.png")
    assert done.psnr["after"] > 32.42


def test_a_confocal_image_gains_no_spots(test_data):
    noisy, clean = (
        tifffile.imread(test_data / "confocal" / kind / "fish.tif")[150:310, 150:310].astype(float)
        for kind in ("noisy", "clean")
    )
    result = mca_mpi.denoise(noisy, **QUICK)
    assert error(result, clean) < best_blur(noisy, clean)
    dark = gaussian_filter(clean, 3) < 7
    assert dark.sum() > 1000 and result[dark].max() < 20 < 60 < noisy[dark].max()
