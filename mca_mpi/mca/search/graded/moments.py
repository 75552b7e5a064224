"""The mean and the covariance of settled amplitudes, to the order beyond their mode.

The difference from the mode is as small as the covariance, but learning needs both: where fields
are alike, either term alone would shear them without end.
"""

import numpy as np

from mca_mpi.compiled.jit import unwrapped
from mca_mpi.compiled.portable import dot
from mca_mpi.mca.search.graded.settle import Fit, Slabs, direction, log_size
from mca_mpi.mca.search.kernels.row import Row, apply

_NUDGE = 1e-3
_MOST_SHIFT = 0.5  # beyond this the expansion does not hold


@unwrapped
def spread(row: Row, slabs: Slabs, fit: Fit) -> None:
    """Each mean's variance into `values[0]`; into `without`, that shared with each log."""
    (_, amplitudes, _, now), width, variances = row.state, row.width, fit.values[0]
    variances[:width] = 0
    for i in range(now.count):
        together, own = row.room.without[i], direction(row, slabs, fit, i)
        together[:width] = 0
        for j in range(now.count):
            other, factor = direction(row, slabs, fit, j), fit.covariance[i, j] * amplitudes[j]
            for d in range(width if factor else 0):
                together[d] += factor * other[d]
        factor = amplitudes[i]
        for d in range(width):
            variances[d] += factor * own[d] * together[d]


@unwrapped
def _skews(row: Row, fit: Fit, out: np.ndarray) -> None:
    """Half the third derivative of each log likelihood, times the variance of its mean."""
    mean, variances, here, there = row.state.mean, fit.values[0], fit.values[2], fit.values[3]
    unused = row.room.scratch[0]
    for d in range(row.width):
        out[d] = mean[d] * (1 + _NUDGE)
    apply(row, row.model.noise.derivatives, mean, unused, here)
    apply(row, row.model.noise.derivatives, out, unused, there)
    for d in range(row.width):
        fall = (here[d] / there[d] - 1) / (_NUDGE * mean[d]) if there[d] * mean[d] > 0 else 0.0
        out[d] = fit.curvatures[d] * fall * variances[d]


@unwrapped
def mean_over_mode(row: Row, slabs: Slabs, fit: Fit) -> None:
    """That ratio of each amplitude into `vectors[1]`, and its log's difference into `vectors[3]`.

    A positive noise needs the `spread` first.
    """
    (units, amplitudes, _, now), covariance = row.state, fit.covariance
    pulls, ratios, skews = fit.vectors[2], fit.vectors[1], fit.values[1]
    of_size = log_size(row, slabs, fit)[1]
    if row.model.is_positive:
        _skews(row, fit, skews)
    for i in range(now.count):
        own, pulls[i] = slabs.precisions[units[i]], -1.0  # from the log's Jacobian
        for j in range(now.count):
            precision = own * ((i == j) - slabs.precisions[units[j]] / of_size)
            pulls[i] += precision * (covariance[j, j] / 2 + covariance[i, j])
        if row.model.is_positive:
            pulls[i] += amplitudes[i] * dot(skews, direction(row, slabs, fit, i), row.width)
    for i in range(now.count):
        shift = 0.0
        for j in range(now.count):
            shift += covariance[i, j] * pulls[j]
        ratios[i] = 1 + min(max(shift, -_MOST_SHIFT), _MOST_SHIFT)
        fit.vectors[3, i] = min(max(shift - covariance[i, i] / 2, -_MOST_SHIFT), _MOST_SHIFT)
