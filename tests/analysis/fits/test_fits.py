import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

from mca_mpi.analysis import fit_dog, fit_gabor
from mca_mpi.analysis.fits import leastsq
from mca_mpi.analysis.fits.shapes import fit_shape, orientation_statistics, shape_statistics
from tests.analysis.models import centre_surround


def reference_pair(model, p, shape):
    """The two pictures of a model, from their formulas."""
    y, x = np.mgrid[: shape[0], : shape[1]]
    u = (x - p[1]) * np.cos(p[2]) + (y - p[0]) * np.sin(p[2])
    v = -(x - p[1]) * np.sin(p[2]) + (y - p[0]) * np.cos(p[2])
    exponent = -(u**2) / (2 * np.exp(p[3]) ** 2) - v**2 / (2 * np.exp(p[4]) ** 2)
    if model == leastsq.DOG:
        return np.array([np.exp(exponent), np.exp(exponent / np.exp(p[5]) ** 2)])
    wave = 2 * np.pi * p[5] * u
    return np.exp(exponent) * np.array([np.cos(wave), np.sin(wave)])


def reference_field(model, p, shape):
    return np.tensordot(p[6:], reference_pair(model, p, shape), 1)


def wave(frequency, angle, nx, ny, phase=0.0, centre=(12.5, 12.5), shape=(26, 26)):
    widths = np.log([nx / frequency, ny / frequency])
    p = np.array([*centre, angle, *widths, frequency, np.cos(phase), -np.sin(phase)])
    return reference_field(leastsq.GABOR, p, shape)


@given(st.sampled_from([leastsq.GABOR, leastsq.DOG]), st.integers(0, 10_000))
def test_kernels_match_the_formulas(model, seed):
    rng, shape = np.random.default_rng(seed), (9, 13)
    p = rng.uniform([0, 0, -4, -0.5, -0.5, 0.1], [8, 12, 4, 2, 2, 0.45])
    field, pair = rng.standard_normal(shape), np.empty((2, *shape))
    explained, *weights = leastsq.project(model, p, field, pair)
    expected = reference_pair(model, p, shape)
    np.testing.assert_allclose(pair, expected, atol=1e-8)
    best = np.linalg.lstsq(expected.reshape(2, -1).T, field.ravel())[0]
    np.testing.assert_allclose(weights, best, rtol=1e-4, atol=1e-6)
    full = np.array([*p, *weights])
    residual = (field - reference_field(model, full, shape)).ravel()
    assert explained == pytest.approx((field**2).sum() - residual @ residual, rel=1e-5, abs=1e-8)
    steps = 1e-6 * np.eye(8)
    forward, back = ([reference_field(model, full + s, shape) for s in d] for d in (steps, -steps))
    jacobian = (np.array(forward) - back).reshape(8, -1) / 2e-6
    system = np.column_stack([jacobian @ jacobian.T, jacobian @ residual])
    found = leastsq.normal_equations(model, p, field, pair, *weights)
    np.testing.assert_allclose(found, system, atol=1e-5 * np.abs(system).max())


def test_noisy_gabors_come_back_within_five_percent():
    rng, close = np.random.default_rng(0), 0
    for _ in range(200):
        frequency, (nx, ny) = rng.uniform(0.08, 0.3), rng.uniform(0.3, 0.6, 2)
        angle, phase, centre = rng.uniform(0, np.pi), rng.uniform(0, 7), rng.uniform(0, 25, 2)
        clean = wave(frequency, angle, nx, ny, phase, centre)
        fit = fit_gabor(clean + 0.01 * rng.standard_normal(clean.shape))
        found, true = [fit.frequency, fit.sigma_x, fit.sigma_y], np.array([frequency**2, nx, ny])
        close += np.allclose(found, true / frequency, rtol=0.05, atol=0)
    assert close >= 190


@given(st.floats(0, 3.14), st.floats(-3, 3), st.sampled_from([1e-200, 1.0, 1e200]))
def test_every_parameter_is_recovered_at_any_scale(angle, phase, scale):
    field = wave(0.17, angle, 0.35, 0.6, phase, (8, 13), (18, 24))
    fit = fit_gabor(scale * field)
    found = (fit.frequency, fit.nx, fit.ny, fit.row, fit.column, fit.amplitude / scale, fit.r2)
    assert found == pytest.approx((0.17, 0.35, 0.6, 8, 13, 1, 1), rel=1e-3)
    assert 0 <= fit.angle < np.pi
    assert abs(np.sin(fit.angle - angle)) < 1e-3
    np.testing.assert_allclose(fit.picture(field.shape) / scale, field, atol=1e-3)


def test_the_angle_runs_from_the_column_axis_toward_the_row_axis():
    row, column = np.mgrid[-10:11, -10:11]
    field = np.exp(-(row**2 + column**2) / 30) * np.cos(0.8 * column + 0.4 * row)
    assert fit_gabor(field).angle == pytest.approx(np.arctan2(0.4, 0.8), abs=1e-4)


def test_scipy_cannot_improve_the_fit_of_an_imperfect_gabor():
    field = wave(0.12, 1, 0.3, 0.5) + 0.4 * wave(0.2, 2, 0.4, 0.4, centre=(10, 14))
    fit = fit_gabor(field)
    start = [fit.row, fit.column, fit.angle, np.log(fit.sigma_x), np.log(fit.sigma_y)]
    start += [fit.frequency, fit.amplitude * np.cos(fit.phase), -fit.amplitude * np.sin(fit.phase)]
    best = least_squares(lambda p: (reference_field(0, p, (26, 26)) - field).ravel(), start)
    assert fit.r2 == pytest.approx(1 - 2 * best.cost / (field.size * field.var()), abs=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_difference_of_gaussians_is_recovered(sign):
    fit = fit_dog(sign * centre_surround(26, (10, 15), 2.4, 1.6, 0.7, 2.5))
    found = (fit.major, fit.minor, fit.angle, fit.surround, fit.row, fit.column, fit.r2)
    assert found == pytest.approx((2.4, 1.6, 0.7, 2.5, 10, 15, 1), rel=1e-3)
    assert fit.eigenvalue_ratio == pytest.approx(2.25, rel=1e-3)
    amplitudes = (fit.centre_amplitude, fit.surround_amplitude)
    assert amplitudes == pytest.approx((sign, sign / 6.25), rel=1e-3)


@pytest.mark.parametrize(
    ("field", "kind"),
    [
        (centre_surround(26, (12, 12), 2, 2), "globular"),
        (centre_surround(26, (12, 12), 1.5 * 2.9**0.5, 1.5), "globular"),
        (centre_surround(26, (12, 12), 1.5 * 3.1**0.5, 1.5), "gabor"),
        (wave(0.12, 1, 0.3, 0.59), "gabor"),
        (wave(0.12, 1, 0.3, 0.61), "elongated"),
        (np.random.default_rng(0).standard_normal((26, 26)), "poor"),
        (np.zeros((26, 26)), "poor"),
        (np.ones((26, 26)), "poor"),
    ],
)
def test_kinds_follow_their_definitions(field, kind):
    assert fit_shape(field).kind == kind
    assert fit_shape(field, dead=True).kind == "dead"


@given(st.integers(3, 9), st.integers(3, 9), st.integers(0, 10_000))
def test_any_field_gets_a_finite_fit(height, width, seed):
    rng = np.random.default_rng(seed)
    field = rng.standard_normal((height, width)) * (rng.random((height, width)) < rng.random())
    field[0, 0] = 1
    for fit in (fit_gabor(field), fit_dog(field)):
        assert np.isfinite(list(vars(fit).values())).all()
        assert fit.r2 <= 1


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (np.ones(9), "2-D"),
        (np.ones((2, 9)), "3 × 3"),
        (np.full((4, 4), np.nan), "finite"),
        (np.ones((4, 4), complex), "real"),
    ],
)
def test_a_bad_field_is_refused(field, cause):
    for fit in (fit_gabor, fit_dog):
        with pytest.raises(ValueError, match=cause):
            fit(field)


def test_statistics_count_every_unit_and_take_frequencies_from_oriented_ones():
    shapes = [fit_shape(wave(frequency, 0, 0.4, 0.4)) for frequency in (0.1, 0.2, 0.3)]
    shapes += [fit_shape(centre_surround(26, (12, 12), 2, 2)), fit_shape(wave(0.4, 1, 1, 1), True)]
    found = shape_statistics(shapes)
    assert found["counts"] == {"globular": 1, "elongated": 0, "gabor": 3, "poor": 0, "dead": 1}
    assert found["shares"]["globular"] == 0.2
    expected = {"n": 3, "q1": 0.15, "median": 0.2, "q3": 0.25}
    assert found["frequency"] == pytest.approx(expected, rel=1e-3)


def test_evenness_of_orientations():
    even = orientation_statistics((np.arange(240) + 0.5) * np.pi / 240)
    assert (even["evenness"], even["cardinal_share"]) == pytest.approx((1, 0.5))
    across_the_seam = orientation_statistics([0.01, np.pi - 0.01])
    assert (across_the_seam["evenness"], across_the_seam["cardinal_share"]) == (0, 1)
