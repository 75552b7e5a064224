"""How much of the noise that was measured may be fine texture.

Noise has the same power in every direction of a block, and in busy blocks as in flat ones. Texture
does not. So where the power still falls toward the quietest directions of the flattest blocks,
what is left there is not all noise. Grain that is white and even cannot be told from it.
"""

import math
from collections.abc import Sequence

import numpy as np

from mca_mpi.denoising.measure import FINE, SIDE, cosines
from mca_mpi.denoising.noise import Noise

_MOST_BLOCKS = 16_000
_FEWEST_FLAT = 30
"""Blocks that do not overlap."""
_MARGIN = 3
"""Texture may hold so many times the power that it is estimated to."""
_SLIGHT = 1000
"""A picture's variance over its noise's, 30 dB. Beside stronger noise, grain counts for little."""


def _blocks(planes: np.ndarray, step: int) -> np.ndarray:
    """(n, channels, pixels), but for those with a gap, padding or clipped values."""
    low, high = (extreme(planes, (0, 1, 2))[:, None] for extreme in (np.nanmin, np.nanmax))
    blocks = np.lib.stride_tricks.sliding_window_view(planes, (SIDE, SIDE), (1, 2))
    blocks = blocks[:, ::step, ::step].reshape(-1, planes.shape[3], SIDE**2)
    is_clipped = (((blocks == low) | (blocks == high)) & (low < high)).sum(axis=2).max(axis=1) > 2
    return blocks[(np.ptp(blocks, axis=2).max(axis=1) > 0) & ~is_clipped]


def _held_out_powers(rows: np.ndarray) -> np.ndarray:
    """Each row's power along the principal axes of the rows' other half, the quietest first."""
    halves = np.array_split(rows, 2)
    axes = [np.linalg.eigh(half.T @ half)[1] for half in halves]
    return np.vstack([halves[0] @ axes[1], halves[1] @ axes[0]]) ** 2


def _share_beside_grain(planes: np.ndarray, frames: np.ndarray, noises: Sequence[Noise]) -> float:
    """Grain grows with the light as shot noise does, so of slight noise only the constant is sure.

    A third is kept in any case, so that true shot noise is still reduced.
    """
    if np.nanvar(planes, axis=(0, 1, 2)).mean() < _SLIGHT:
        return 1.0
    levels = zip(noises, np.nanmean(frames, axis=(0, 1, 2)), strict=True)
    shares = [it.base / it.variance(level) if it.kind == "both" else 1 for it, level in levels]
    return max(float(np.mean(shares)), 1 / 3)


def least_noise(frames: np.ndarray, noises: Sequence[Noise], mixing: np.ndarray) -> float:
    """A lower bound on the variance of the stabilised noise, which was measured to be 1.

    `frames` are (n, height, width, channels). The rows of `mixing` are their principal colours.
    """
    # Below a photon a pixel, the stabilised noise is not even. Nor is it then slight.
    if min(frames.shape[1:3]) < SIDE or any(2 * it.least < it.gain**2 for it in noises):
        return math.inf
    planes = np.stack([noise.stabilised(frames[..., c]) for c, noise in enumerate(noises)], -1)
    step = max(2, math.ceil(math.sqrt(planes[..., 0].size / _MOST_BLOCKS)))
    terms, overlap = _blocks(planes, step) @ cosines(SIDE, SIDE)[:, 1:], max(1, SIDE**2 // step**2)
    count = max(len(terms) // 20, _FEWEST_FLAT * overlap)
    if len(terms) < 2 * count:
        return math.inf
    n_fine = round(FINE * SIDE**2)
    order = np.argsort((terms[..., :-n_fine] ** 2).mean(axis=(1, 2)), kind="stable")
    flat, busier = order[:count], order[count : 4 * count]
    # A grey or tinted picture has nothing in its other colours, not even noise.
    colours = mixing / np.linalg.norm(mixing, axis=1, keepdims=True)
    contrast = np.nanvar(planes.reshape(-1, len(noises)) @ colours.T, axis=0)
    colours = colours[contrast >= min(1, contrast.max())]
    powers = _held_out_powers((colours @ terms).reshape(len(terms), -1))
    bands = np.split(powers, [n_fine // 3, n_fine], axis=1)
    (quietest, quiet, loud), (busier_quietest, _, busier_loud) = (
        [band[group].mean() for band in bands] for group in (flat, busier)
    )
    rises = np.array([quiet, busier_quietest]) - quietest
    error = quietest * math.sqrt(2 * overlap / bands[0][flat].size)
    with_direction, with_contrast = rises * (rises > 2 * error)
    slope = min(with_contrast / max(busier_loud - loud, 1), 0.5)
    texture = with_direction + slope / (1 - slope) * max(loud - quietest, 0)
    least = max(float(quietest - _MARGIN * texture), 0.0)
    return round(least * _share_beside_grain(planes, frames, noises), 4)  # hides how BLAS summed
