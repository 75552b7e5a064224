"""Hot and dead pixels: single values, or pairs, that no optics and no noise could have made."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from mca_mpi.parallel import spans

_SIGMAS = 8
_SPREADS = 5
_CONTRAST = 1 / 8
"""Of the plane's range. Where there is hardly any noise, a faint speck is likelier to be real."""
_FEWEST_NEIGHBOURS = 20
_NEAREST = [7, 11, 13, 17]  # of a 5 × 5 window
_EXCESS = 0.75
"""Noise alone puts the mean of the lowest three of four pixels above this once in fifty."""
_LEAST_SPILL = 0.01
"""Of a point's height, on the pixels beside it. Less would need a focus of a third of a pixel."""


class _Surroundings(NamedTuple):
    """Of some pixels, each with its 24 neighbours."""

    median: np.ndarray
    spread: np.ndarray
    is_alone: np.ndarray
    """Whether the nearest pixels show no excess. A point of light, however small, raises them."""


def _surroundings(plane: np.ndarray, places: np.ndarray) -> _Surroundings:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(plane, 2, "reflect"), (5, 5))
    found = _Surroundings._make(np.empty(len(places), kind) for kind in (float, float, bool))
    for part in spans(len(places), 25):
        values = windows[np.divmod(places[part], plane.shape[1])].reshape(-1, 25)
        others = np.sort(np.delete(values, 12, axis=1), axis=1)  # NaN comes last
        counts, rows = np.isfinite(others).sum(axis=1), np.arange(len(others))
        median = np.where(counts >= _FEWEST_NEIGHBOURS, others[rows, counts // 2], np.nan)
        steps = np.nan_to_num(values - median[:, None])
        height = steps[:, 12]
        # The highest of the four may be the other half of a pair.
        excess = np.sort(np.sign(height)[:, None] * steps[:, _NEAREST], axis=1)[:, :3].mean(axis=1)
        found.median[part] = median
        found.spread[part] = np.sort(np.abs(np.delete(steps, 12, axis=1)), axis=1)[:, -2]
        found.is_alone[part] = excess < np.maximum(_EXCESS, _LEAST_SPILL * np.abs(height))
    return found


def without_spikes(plane: np.ndarray) -> np.ndarray:
    """With no lone pixel far above its neighbours, unless by more than a detector's burst could be.

    A photomultiplier gives such bursts more often than counting does, and they would stay as spots.
    """
    ring = np.arange(9).reshape(3, 3) != 4
    ceiling = maximum_filter(np.nan_to_num(plane, nan=np.inf), footprint=ring, mode="mirror") + 0.5
    is_spike = (plane > ceiling) & (plane < ceiling + _SIGMAS)
    is_high = is_spike & (plane > ceiling + _SIGMAS / 2)  # a lower one may as well be a burst
    is_spike[is_high] = _surroundings(plane, np.flatnonzero(is_high)).is_alone
    return np.where(is_spike, ceiling, plane)


def find_defects(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their flat indices and neighbours' medians, in a plane with noise 1. NaN is missing."""
    least = max(_SIGMAS, _CONTRAST * np.ptp(np.nanpercentile(plane, (1, 99))))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(plane, 1, "reflect"), (3, 3))
    # A defect is far from at least three of its four nearest pixels.
    near = sum(np.abs(windows[..., i, j] - plane) < 4 for i, j in ((0, 1), (2, 1), (1, 0), (1, 2)))
    suspects = np.flatnonzero((near < 2) & np.isfinite(plane))
    median, spread, is_alone = _surroundings(plane, suspects)
    is_far = np.abs(plane.flat[suspects] - median) > np.maximum(least, _SPREADS * spread)
    return suspects[is_far & is_alone], median[is_far & is_alone]
