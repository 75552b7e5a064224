"""Hot and dead pixels: single values, or pairs, that no optics and no noise could have made."""

import numpy as np
from scipy.ndimage import maximum_filter

from mca_mpi.parallel import spans

_SIGMAS = 8
_SPREADS = 5
"""A point of light, however small, also raises its neighbours, by more than a fifth."""
_CONTRAST = 1 / 8
"""Of the plane's range. Where there is hardly any noise, a faint speck is likelier to be real."""
_FEWEST_NEIGHBOURS = 20


def without_spikes(plane: np.ndarray) -> np.ndarray:
    """With no pixel far above all its neighbours, unless by more than a detector's burst could be.

    A photomultiplier gives such bursts more often than counting does, and they would stay as spots.
    """
    ring = np.arange(9).reshape(3, 3) != 4
    ceiling = maximum_filter(np.nan_to_num(plane, nan=np.inf), footprint=ring, mode="mirror") + 0.5
    return np.where(plane < ceiling + _SIGMAS, np.minimum(plane, ceiling), plane)


def find_defects(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their flat indices and neighbours' medians, in a plane with noise 1. NaN is missing."""
    padded = np.pad(plane, 2, "reflect")
    least = max(_SIGMAS, _CONTRAST * np.ptp(np.nanpercentile(plane, (1, 99))))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5))
    # A defect is far from at least three of its four nearest pixels.
    near = sum(np.abs(windows[..., i, j] - plane) < 4 for i, j in ((1, 2), (3, 2), (2, 1), (2, 3)))
    suspects = np.flatnonzero((near < 2) & np.isfinite(plane))
    medians = np.full(len(suspects), np.nan)
    for part in spans(len(suspects), 25):
        values = windows[np.divmod(suspects[part], plane.shape[1])].reshape(-1, 25)
        others = np.sort(np.delete(values, 12, axis=1), axis=1)  # NaN comes last
        counts, rows = np.isfinite(others).sum(axis=1), np.arange(len(others))
        median = others[rows, counts // 2]
        spread = np.sort(np.nan_to_num(np.abs(others - median[:, None])), axis=1)[:, -2]
        beyond = np.abs(values[:, 12] - median) > np.maximum(least, _SPREADS * spread)
        medians[part] = np.where(beyond & (counts >= _FEWEST_NEIGHBOURS), median, np.nan)
    found = np.isfinite(medians)
    return suspects[found], medians[found]
