"""Compiled least-squares fits of a Gabor or a difference of Gaussians to one field.

Both models are a weighted sum of two pictures that depend on six parameters:

    0, 1  centre: row and column
    2     angle of the first axis
    3, 4  log of the envelope's standard deviation along and across that axis
    5     Gabor: frequency. Difference of Gaussians: log of the surround's size over the centre's.

The two weights are solved exactly at every trial (variable projection, with Kaufman's Jacobian),
which keeps Levenberg-Marquardt quick where the weights diverge, as for a Gabor of low frequency.
That is why it is written here: from the same starts, SciPy's `least_squares` fits a Gabor of
26 × 26 pixels as well, but takes about 250 times as long, and a report may make 1,600 fits.
"""

import cmath
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from mca_mpi.compiled.jit import inlined, kernel

GABOR, DOG = 0, 1
_NEGLIGIBLE = 40.0  # squared distance, in standard deviations, beyond which an envelope is 0
_SURROUND_LIMITS = (math.log(1.1), math.log(10))
_SHORT_STEPS, _LONG_STEPS, _FINALISTS = 6, 100, 3


class Solution(NamedTuple):
    parameters: list[float]
    weights: tuple[float, float]
    r2: float


@inlined
def _gaussian(p: np.ndarray, widen: float, pair: np.ndarray, which: int) -> None:
    """Draw the envelope, with its squared distances times `widen`, as one picture of the pair.

    Along a row the exponent is quadratic, so each pixel follows from the last by two products.
    """
    _, height, width = pair.shape
    cos, sin = math.cos(p[2]), math.sin(p[2])
    per_along, per_across = widen * math.exp(-2 * p[3]), widen * math.exp(-2 * p[4])
    curvature = cos * cos * per_along + sin * sin * per_across
    shear, decay = cos * sin * (per_along - per_across) / curvature, math.exp(-curvature)
    for row in range(height):
        for column in range(width):
            pair[which, row, column] = 0.0
        y = row - p[0]
        crest, least = p[1] - shear * y, y * y * per_along * per_across / curvature
        if least < _NEGLIGIBLE:
            reach = math.sqrt((_NEGLIGIBLE - least) / curvature)
            first = max(0, math.ceil(crest - reach))
            x = first - crest
            value = math.exp(-0.5 * (least + curvature * x * x))
            ratio = math.exp(-curvature * (x + 0.5))
            for column in range(first, min(width, math.floor(crest + reach) + 1)):
                pair[which, row, column] = value
                value *= ratio
                ratio *= decay


@inlined
def _draw(model: int, p: np.ndarray, pair: np.ndarray) -> None:
    """Fill `pair` (2, height, width) with the model's two pictures."""
    _gaussian(p, 1.0, pair, 0)
    if model == DOG:
        _gaussian(p, math.exp(-2 * p[5]), pair, 1)
        return
    across, down = 2 * math.pi * p[5] * math.cos(p[2]), 2 * math.pi * p[5] * math.sin(p[2])
    corner = cmath.exp(-1j * (down * p[0] + across * p[1]))
    turn_across, turn_down = cmath.exp(1j * across), cmath.exp(1j * down)
    for row in range(pair.shape[1]):
        carrier = corner
        for column in range(pair.shape[2]):
            pair[1, row, column] = pair[0, row, column] * carrier.imag
            pair[0, row, column] *= carrier.real
            carrier *= turn_across
        corner *= turn_down


@kernel
def project(model: int, p: np.ndarray, field: np.ndarray, pair: np.ndarray) -> tuple:
    """Draw the pair. Return the energy that its best sum explains, and that sum's two weights."""
    _draw(model, p, pair)
    aa = ab = bb = af = bf = 0.0
    for row in range(field.shape[0]):
        for column in range(field.shape[1]):
            a, b, f = pair[0, row, column], pair[1, row, column], field[row, column]
            aa, ab, bb, af, bf = aa + a * a, ab + a * b, bb + b * b, af + a * f, bf + b * f
    ridge = 1e-10 * (aa + bb) + 1e-30  # the two pictures may coincide, or one may vanish
    aa, bb = aa + ridge, bb + ridge
    determinant = aa * bb - ab * ab
    first, second = (bb * af - ab * bf) / determinant, (aa * bf - ab * af) / determinant
    return first * af + second * bf, first, second


@kernel
def normal_equations(
    model: int, p: np.ndarray, field: np.ndarray, pair: np.ndarray, first: float, second: float
) -> np.ndarray:
    """(8, 9): JᵀJ beside Jᵀr, for the six parameters and then the two weights."""
    cos, sin = math.cos(p[2]), math.sin(p[2])
    per_along, per_across = math.exp(-2 * p[3]), math.exp(-2 * p[4])
    widen = math.exp(-2 * p[5])
    jacobian, used = np.empty((field.size, 9)), 0
    for row in range(field.shape[0]):
        for column in range(field.shape[1]):
            a, b = pair[0, row, column], pair[1, row, column]
            if a == 0 and b == 0:
                continue
            j, used = jacobian[used], used + 1
            x, y = column - p[1], row - p[0]
            u, v = x * cos + y * sin, y * cos - x * sin
            value = first * a + second * b
            # `slope` is -2 times the derivative by the squared distance; `ripple` the carrier's.
            if model == GABOR:
                quadrature = 2 * math.pi * (second * a - first * b)
                slope, ripple, j[5] = value, quadrature * p[5], quadrature * u
            else:
                slope, ripple = first * a + second * b * widen, 0.0
                j[5] = second * b * widen * (u * u * per_along + v * v * per_across)
            by_u, by_v = ripple - slope * u * per_along, -slope * v * per_across
            j[0], j[1] = -by_u * sin - by_v * cos, by_v * sin - by_u * cos
            j[2] = by_u * v - by_v * u
            j[3], j[4] = slope * u * u * per_along, slope * v * v * per_across
            j[6], j[7], j[8] = a, b, field[row, column] - value
    return np.dot(jacobian[:used].T, jacobian[:used])[:8]


@inlined
def _step(system: np.ndarray, damping: float, p: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The next trial. A parameter that presses against its bound is held there."""
    a = system.copy()
    floor = 1e-30
    for i in range(6):
        floor += 1e-9 * a[i, i]
    for i in range(6):
        a[i, i] += damping * (a[i, i] + floor)
        if (p[i] <= bounds[0, i] and a[i, 8] < 0) or (p[i] >= bounds[1, i] and a[i, 8] > 0):
            a[i, i] = 1e100
    ridge = 1e-10 * (a[6, 6] + a[7, 7]) + 1e-30
    a[6, 6] += ridge
    a[7, 7] += ridge
    for i in range(8):  # positive definite, so Gauss-Jordan needs no pivoting
        for other in range(8):
            factor = a[other, i] / a[i, i] if other != i else 0.0
            for k in range(i, 9):
                a[other, k] -= factor * a[i, k]
    trial = np.empty(6)
    for i in range(6):
        trial[i] = min(max(p[i] + a[i, 8] / a[i, i], bounds[0, i]), bounds[1, i])
    return trial


@inlined
def _descend(model: int, p: np.ndarray, field: np.ndarray, bounds: np.ndarray, steps: int) -> float:
    """Improve `p` in place. Return the energy explained."""
    pair = np.empty((2, field.shape[0], field.shape[1]))
    explained, first, second = project(model, p, field, pair)
    damping = 0.01
    for _ in range(steps):
        system = normal_equations(model, p, field, pair, first, second)
        while True:
            trial = _step(system, damping, p, bounds)
            reached, first, second = project(model, trial, field, pair)
            if reached > explained:
                break
            damping *= 6
            if damping > 1e4:
                return explained
        gain, explained = reached - explained, reached
        for i in range(6):
            p[i] = trial[i]
        damping = max(damping / 5, 1e-9)
        if gain < 1e-6 * (1 - explained) + 1e-13:
            break
    return explained


@kernel
def _best_start(model: int, field: np.ndarray, starts: np.ndarray, bounds: np.ndarray) -> int:
    """Take a few steps from every start and finish the best few. Return the winner's row."""
    scores = np.empty(len(starts))
    for start in range(len(starts)):
        scores[start] = _descend(model, starts[start], field, bounds, _SHORT_STEPS)
    winner, most = 0, -1.0
    for _ in range(min(_FINALISTS, len(starts))):
        start = int(scores.argmax())
        scores[start] = -1.0
        explained = _descend(model, starts[start], field, bounds, _LONG_STEPS)
        if explained > most:
            winner, most = start, explained
    return winner


def _as_field(field: npt.ArrayLike) -> np.ndarray:
    """A user's field as finite float64, or an error that says what is wrong with it."""
    if np.iscomplexobj(field):
        raise ValueError("a field must be real, not complex")
    values = np.array(field, np.float64, order="C")
    if values.ndim != 2 or min(values.shape) < 3:
        raise ValueError(f"a field must be a 2-D array of at least 3 × 3, not {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("a field must be finite, but this one holds NaN or infinity")
    return values


def fit(
    model: int, given: npt.ArrayLike, starts_of: Callable[[np.ndarray], np.ndarray]
) -> Solution | None:
    """The best fit from the field's starts (n, 6). A constant field has none.

    The centre stays within two pixels of the field, and the envelope between 0.3 pixels and the
    field's size: beyond those the data says nothing.
    """
    field = _as_field(given)
    if field.min() == field.max():
        return None
    height, width = field.shape
    narrow, wide = math.log(0.3), math.log(max(height, width))
    low, high = (0.25 / max(height, width), 0.5) if model == GABOR else _SURROUND_LIMITS
    lower = [-2, -2, -np.inf, narrow, narrow, low]
    upper = [height + 1, width + 1, np.inf, wide, wide, high]
    bounds = np.array([lower, upper])
    peak = np.abs(field).max()
    norm = math.sqrt(np.square(field / peak).sum())
    unit = field / peak / norm
    starts = np.ascontiguousarray(np.clip(starts_of(field), lower, upper))
    best = starts[_best_start(model, unit, starts, bounds)]
    pair = np.empty((2, height, width))
    _, first, second = project(model, best, unit, pair)
    residual = unit - first * pair[0] - second * pair[1]
    r2 = 1 - np.square(residual).sum() / max(np.square(unit - unit.mean()).sum(), 1e-300)
    weights = float(first * norm * peak), float(second * norm * peak)
    return Solution(best.tolist(), weights, float(r2))
