"""Measure a channel's noise from the image alone, apart from any model of it.

In a block's cosine transform, white noise gives all terms the same power, and independently. So
the coarse terms can choose the blocks with no structure, and the fine terms then give their noise.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from mca_mpi.denoising.noise import Noise
from mca_mpi.denoising.patches import lattice

SIDE = 8
_MOST_BLOCKS = 30_000
_MOST_INCOMPLETE = 4_000
FINE = 1 / 3  # of a block's terms
_LEVELS = 16
_FLAT = 1.5  # a flat block has at most so many times the noise's power in its coarse terms
_TEXTURE = 0.15
_CLEAR = 8.0  # the loss that one more parameter must take away
_SPOT = 12  # median deviations, which are 8 σ
_FLOOR = 1e-4  # of the range: the noise of an image that has none


class Blocks(NamedTuple):
    """An entry a block, or for all the blocks of a level."""

    level: np.ndarray
    coarse: np.ndarray
    fine: np.ndarray
    """The mean power of a term."""
    terms: np.ndarray
    """How many independent fine terms it brings: fewer where blocks overlap."""


class Fit(NamedTuple):
    """A line of variance against level."""

    loss: float
    gain: float
    base: float


@cache
def cosines(rows: int, columns: int) -> np.ndarray:
    """(pixels, terms), orthonormal, from coarse to fine."""
    from scipy.fft import dct

    order = np.argsort(np.add.outer(range(rows), range(columns)).ravel(), kind="stable")
    return np.kron(*(dct(np.eye(n), norm="ortho") for n in (rows, columns)))[:, order]


def _terms(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Where pixels are missing, the basis is made orthonormal on the rest, with fewer terms."""
    missing = np.isnan(values)
    terms, some = np.nan_to_num(values) @ basis, missing.any(axis=1)
    if some.any():
        order = np.argsort(missing[some], axis=1, kind="stable")
        bases = basis[order] * ~np.take_along_axis(missing[some], order, 1)[..., None]
        known = np.nan_to_num(np.take_along_axis(values[some], order, 1))
        terms[some] = (known[:, None] @ np.linalg.qr(bases)[0])[:, 0]
    return terms


def _hold_a_spot(values: np.ndarray) -> np.ndarray:
    """A sharp spot raises a block's level and all its terms, and so would pass for shot noise."""
    steps = np.abs(values - np.nanmedian(values, axis=1, keepdims=True))
    usual = np.nanmedian(steps, axis=1)
    found = (usual > 0) & (np.nanmax(steps, axis=1, initial=0) > _SPOT * usual)
    return found & (found.mean() < 1 / 2 if len(found) else False)


def _cut(plane: np.ndarray, shape: list[int], step: int) -> np.ndarray:
    """Blocks (n, pixels), but for padding and saturation, which have no noise."""
    corners = np.ix_(*(lattice(n, side, step) for n, side in zip(plane.shape, shape, strict=True)))
    values = np.lib.stride_tricks.sliding_window_view(plane, shape)[corners]
    values = values.reshape(-1, math.prod(shape)).astype(float)
    counts = np.isfinite(values).sum(axis=1)
    values = values[(counts > 3) & (counts >= np.median(counts))]
    values = values[np.nanmax(values, axis=1) > np.nanmin(values, axis=1)]
    values = values[~_hold_a_spot(values)]
    unsaturated = (values == np.nanmax(values, initial=-np.inf)).sum(axis=1) < 3
    return values[unsaturated] if unsaturated.sum() > len(values) / 4 else values


def _blocks(values: np.ndarray, shape: list[int], step: int) -> Blocks:
    level, counts = np.nanmean(values, axis=1), np.isfinite(values).sum(axis=1, keepdims=True)
    power = _terms(values - level[:, None], cosines(*shape)) ** 2
    place, first_fine = np.arange(values.shape[1]), np.floor((1 - FINE) * counts)
    coarse, fine = (place > 0) & (place < first_fine), (place >= first_fine) & (place < counts)
    low, high = (np.mean(power, axis=1, where=which) for which in (coarse, fine))
    return Blocks(level, low, high, fine.sum(axis=1) * min(1, 2 * step**2 / values.shape[1]))


def _flattest(blocks: Blocks) -> list[float]:
    """The `Blocks` entry for the flat ones among these, or at least the flattest few."""
    order = np.argsort(blocks.coarse, kind="stable")
    level, coarse, fine, terms = (values[order] for values in blocks)
    count = fewest = max(len(order) // 20, int(np.searchsorted(np.cumsum(terms), 60)) + 1)
    for _ in range(3):
        count = max(fewest, int(np.searchsorted(coarse, _FLAT * fine[:count].mean())))
    flat, rest = slice(count), slice(count, 4 * count)
    low, noise = coarse[flat].mean(), fine[flat].mean()
    if low > _FLAT * noise and count < len(order) and (rise := coarse[rest].mean() - low) > 0:
        # Texture everywhere. Its fine terms grow with its coarse ones, and the noise's do not.
        standard_error = noise * math.sqrt(2 / terms[flat].sum())
        slope = np.clip((fine[rest].mean() - noise - standard_error) / rise, 0, 0.5)
        noise = max(noise - slope / (1 - slope) * (low - noise), noise / 8)
    return [level[flat].mean(), low, noise, terms[flat].sum()]


def _by_level(blocks: Blocks) -> Blocks:
    """Brighter bins hold fewer blocks: a micrograph has most of its range in a few pixels."""
    order = np.argsort(blocks.level, kind="stable")
    count = int(np.clip(math.sqrt(blocks.terms.sum() / 60), 1, _LEVELS))
    edges = (1 - np.linspace(1, 0, count + 1)[1:-1] ** 1.6) * len(order)
    bins = (part for part in np.split(order, edges.astype(int)) if len(part))
    return Blocks(*np.array([_flattest(Blocks(*(it[part] for it in blocks))) for part in bins]).T)


def _fit(levels: Blocks, zeros: np.ndarray) -> Fit:
    """The best line that meets 0 at one of `zeros`; −∞ is constant."""
    fine = np.maximum(levels.fine, 1e-300)
    texture = np.log(np.maximum(levels.coarse / fine, 1))
    errors = np.sqrt(2 / levels.terms + 0.03**2 + (_TEXTURE * texture) ** 2)
    best = Fit(math.inf, 0.0, 0.0)
    for zero in zeros:
        logs = np.log(fine / (levels.level - zero if np.isfinite(zero) else 1))
        scales = np.linspace(logs.min(), logs.max(), 400)
        # Cauchy's loss: one level may be all texture, or clipped.
        losses = 4 * np.log1p(((logs - scales[:, None]) / errors / 2) ** 2).sum(axis=1)
        if losses.min() < best.loss:
            scale = math.exp(scales[losses.argmin()])
            gain, base = (scale, -scale * zero) if np.isfinite(zero) else (0.0, scale)
            best = Fit(losses.min(), gain, base)
    return best


def _choose_kind(levels: Blocks, kind: str, counts: bool) -> tuple[str, Fit]:
    darkest, span = levels.level.min(), np.ptp(levels.level) or 1.0
    zeros = darkest - span * np.geomspace(1e-4, 4, 120)
    fits = {"constant": _fit(levels, np.array([-np.inf])), "shot": _fit(levels, zeros[zeros >= 0])}
    plain = _fit(levels, np.zeros(int(darkest > 0)))
    fits["both"] = _fit(levels, zeros[zeros < 0]) if (zeros < 0).any() else plain
    costs = {name: fit.loss + _CLEAR * (name != "constant") for name, fit in fits.items()}
    # In an evenly lit image any line fits. Whole numbers whose variance is their mean are counts.
    cost = plain.loss + _CLEAR * (-1 if counts and abs(plain.gain - 1) < 0.2 else 0.5)
    if cost < costs["shot"]:
        fits["shot"], costs["shot"] = plain, cost
    if kind == "auto":
        kind = min(costs, key=costs.__getitem__)
    elif math.isinf(costs[kind]):  # values below 0 have an offset below 0
        return "both", fits["both"]
    return kind, fits[kind]


def _share_of_noise(values: np.ndarray, noise: Noise) -> float:
    """How much of that noise the blocks have room for.

    A sharp pattern with no flat place has fine terms of its own, but it spans few directions. The
    others hold noise alone, and their variances lie evenly about their mean.
    """
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < 16 * values.shape[1]:
        return 1.0
    level = values.mean(axis=1, keepdims=True)
    rows = (values - level) / np.sqrt(noise.variance(level))
    spectrum = np.linalg.eigvalsh(rows.T @ rows / len(rows))[1:]
    while len(spectrum) > 3 and spectrum.mean() > 1.02 * np.median(spectrum):
        spectrum = spectrum[:-1]
    return float(np.clip(spectrum.mean(), 0, 1))


def measure(planes: Sequence[np.ndarray], kind: str = "auto") -> Noise:
    """The noise that some planes of one size share. NaN is a missing pixel.

    Its figures are rounded, which hides how BLAS summed.
    """
    known = [plane[np.isfinite(plane)] for plane in planes]
    spreads = [np.ptp(np.percentile(it, (1, 99))) or np.ptp(it) for it in known if it.size]
    floor = (_FLOOR * (max(spreads, default=0) or 1)) ** 2
    size, shape = len(planes) * planes[0].size, [min(SIDE, side) for side in planes[0].shape]
    most = _MOST_INCOMPLETE if sum(it.size for it in known) < 0.99 * size else _MOST_BLOCKS
    step = math.ceil(math.sqrt(size / most))
    values = np.concatenate([_cut(plane, shape, step) for plane in planes])
    if not len(values):
        return Noise(0.0, floor, floor)
    levels = _by_level(_blocks(values, shape, step))
    kind, (_, gain, base) = _choose_kind(
        levels, kind, all((it == np.rint(it)).all() for it in known)
    )
    noise = Noise(gain, base, max((gain * levels.level.min() + base) / 2 if gain else base, floor))
    if np.median(levels.coarse - _FLAT * levels.fine) > 0:
        noise = noise.scaled(_share_of_noise(values, noise))
    figures = noise.gain, noise.base, max(noise.least, floor)
    gain, base, least = (float(f"{value:.9g}") for value in figures)
    return Noise(gain, base, least, kind)
