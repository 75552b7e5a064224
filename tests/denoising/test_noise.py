"""The noise's law: measured, stabilised, and told from hot pixels and from detail."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage import data

from mca_mpi.denoising.channels import Channels
from mca_mpi.denoising.defects import find_defects
from mca_mpi.denoising.measure import measure
from mca_mpi.denoising.noise import Noise
from mca_mpi.denoising.scales import detail, fused, halved
from mca_mpi.denoising.texture import least_noise

PHOTO = data.camera()[60:380, 100:420].astype(float)


@pytest.mark.parametrize(
    ("kind", "gain", "level", "offset"),
    [
        ("constant", 0, 4, 0),
        ("constant", 0, 100, 1000),
        ("shot", 250, 0, 0),
        ("shot", 3, 0, 100),
        ("both", 4, 12, 0),
    ],
)
@pytest.mark.parametrize("unit", [1e-9, 1.0])
def test_the_law_is_found(kind, gain, level, offset, unit):
    rng = np.random.default_rng(1)
    image = offset + (gain * rng.poisson(PHOTO / gain) if gain else PHOTO)
    found = measure([unit * (image + rng.normal(0, level, PHOTO.shape))])
    assert found.kind == kind
    for light in (50, 200):
        expected = unit**2 * (gain * light + level**2)
        assert found.variance(unit * (offset + light)) == pytest.approx(expected, rel=0.2, abs=0)


@pytest.mark.parametrize("flaw", ["missing", "padding", "saturation", "hot"])
def test_what_is_not_noise_is_passed_over(flaw):
    rng = np.random.default_rng(2)
    image = PHOTO + rng.normal(0, 10, PHOTO.shape)
    if flaw == "missing":
        image[rng.random(image.shape) < 0.5] = np.nan
    elif flaw == "padding":
        image[:, :150] = 0
    elif flaw == "saturation":
        image = np.minimum(image, 205)
    else:
        image[::50, ::50] = 1e9
    found = measure([image])
    assert found.kind == "constant" and found.least**0.5 == pytest.approx(10, rel=0.08)


@pytest.mark.parametrize("level", [2, 20])
def test_a_sharp_pattern_is_not_noise(level):
    row, column = np.indices((64, 64))
    image = np.random.default_rng(0).normal(100 * ((row + column // 3) // 5 % 2), level)
    assert measure([image]).variance(50) ** 0.5 == pytest.approx(level, rel=0.1)


def test_a_kind_can_be_asked_for_and_even_light_is_told_by_its_counts():
    counts = np.random.default_rng(3).poisson(9, (80, 80)).astype(float)
    assert measure([counts]).gain == pytest.approx(1, rel=0.1)
    assert measure([counts], "constant").least == pytest.approx(9, rel=0.1)
    assert measure([counts * 2.5]).kind == "constant"
    assert measure([counts * 2.5], "shot").variance(22.5) == pytest.approx(56, rel=0.1)
    assert measure([counts - 20], "shot").variance(-11) == pytest.approx(9, rel=0.15)


@given(st.just(0.0) | st.floats(1e-3, 50), st.floats(0.1, 50), st.floats(-100, 100))
def test_stabilising_is_undone_and_evens_out_the_noise(gain, level, offset):
    noise, values = Noise.given(level, gain, offset), np.linspace(-500, 5000, 50)
    assert noise.restored(noise.stabilised(values)) == pytest.approx(values, abs=1e-3)
    if gain:
        rng = np.random.default_rng(0)
        for photons in (10, 1000):
            noisy = offset + gain * rng.poisson(photons, 4000) + rng.normal(0, level, 4000)
            assert noise.stabilised(noisy).std() == pytest.approx(1, abs=0.08)


def test_defects_are_found_but_no_point_of_light_or_line():
    plane = np.random.default_rng(4).normal(size=(60, 60))
    for y, x, width in ((10, 10, 0.6), (10, 30, 1.0), (10, 50, 0.4)):
        plane += 500 * gaussian_filter(np.pad([[1.0]], ((y, 59 - y), (x, 59 - x))), width)
    plane[20, 5:50] += 40
    bad = [0, 30 * 60 + 30, 40 * 60 + 10, 40 * 60 + 11, 50 * 60 + 59]
    plane.flat[bad] = 1e6, -30, 300, 400, 25
    places, medians = find_defects(plane)
    assert places.tolist() == bad and np.abs(medians).max() < 2


def floor_of(image):
    image = np.atleast_3d(image)
    channels = Channels.of([measure([it]) for it in image.transpose(2, 0, 1)], image[None])
    return replace(channels, least_noise=least_noise(image[None], channels.noises, channels.mixing))


def test_texture_is_doubted_as_noise_and_noise_is_not():
    rng = np.random.default_rng(7)
    for picture in (data.grass(), data.gravel(), data.hubble_deep_field()):
        picture = picture[:200, :200].astype(float)
        assert floor_of(rng.normal(picture, 1)).sure_shares.min() < 0.2
        assert not floor_of(rng.normal(picture, 25)).has_doubt
    noisy = rng.normal(PHOTO[:200, :200], 30)
    clipped, padded, tinted = noisy.clip(0, 255), np.pad(noisy, 30), noisy[..., None] * [1, 0.5, 0]
    photons = rng.poisson(PHOTO[:200, :200] / 3000).astype(float)
    for image in (clipped, padded, tinted, photons, noisy[:20, :20]):
        assert not floor_of(image).has_doubt


def test_detail_is_given_back_and_noise_is_not():
    rng = np.random.default_rng(5)
    noise, ones = rng.normal(size=(128, 128, 1)), np.ones((128, 128, 1))
    assert detail(noise, ones).std() < 0.15
    ripple = 4 * np.sin(np.arange(128) * 1.3)[:, None, None] * ones
    assert (detail(ripple + noise, ones) - ripple).std() < 1
    photons = (rng.random(noise.shape) < 0.01).astype(float)
    channels = Channels.of([Noise.given(0, 1, 0)], photons[None])
    assert channels.with_detail(0.01 * ones, photons).max() < 0.1


def test_a_coarse_image_brings_only_what_is_wide():
    fine = np.random.default_rng(6).normal(size=(33, 40, 2))
    assert halved(fine)[3, 4] == pytest.approx(fine[6:8, 8:10].mean(axis=(0, 1)))
    assert fused(fine, halved(fine) + 7, 3) == pytest.approx(fine + 7)


def test_only_slight_noise_that_grows_with_the_light_may_be_grain():
    rng, ramp = np.random.default_rng(8), np.tile(np.linspace(0, 250, 300), (200, 1))
    sigmas = np.sqrt(1 + ramp / 50)
    assert floor_of(rng.normal(ramp, sigmas)).has_doubt
    assert not floor_of(rng.normal(ramp, 10 * sigmas)).has_doubt
    assert not floor_of(rng.normal(ramp, 1)).has_doubt
