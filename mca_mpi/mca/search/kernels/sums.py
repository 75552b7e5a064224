"""What a visit adds up. Every term is rounded to a grid on which float64 adds exactly.

A weight moves by the mean of its residuals: one step of Fisher's scoring, which for a maximum is
Eq. 9 under any noise. Under a positive noise the rows are weighted by their amplitude, as counts
are by their exposure; under others by its square.
"""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, unwrapped
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.search.kernels.row import Row, apply, field
from mca_mpi.parts.loops import call_credit

SMALL, LARGE = 2.0**10, 2.0**24
"""The largest terms of a field's sums, and of the others."""


class Scales(NamedTuple):
    """What brings the terms to the size of their grids. Each array has a row's width."""

    of_weights: np.ndarray
    """Makes a typical value count for one row."""
    of_residuals: np.ndarray
    at_rest: np.ndarray
    """Up to this, a mean may be that of no cause, by chance."""
    most_weight: float
    """At a limit of the means the curvature has no bound, and would hold a weight there."""
    small_offset: float
    large_offset: float


class Work(NamedTuple):
    """For each value of the row at hand."""

    residuals: np.ndarray
    weights: np.ndarray
    """With pooled zeros, all count alike: here stands the factor to each one's grid."""
    at_rest: np.ndarray
    own: np.ndarray
    """One unit's weighted residuals."""
    counts: np.ndarray
    """The rows that each of those counts for."""


class Sums(NamedTuple):
    """One thread's, as views of one message."""

    fields: np.ndarray
    """(fields, 2, width): residuals, and the rows behind them."""
    pairs: np.ndarray
    """Σ z·zᵀ, if the update needs it."""
    covariances: np.ndarray
    """Of the amplitudes of projected rows."""
    usage: np.ndarray
    worth: np.ndarray
    """An estimate of the nats that the rows would lose if the unit were gone."""
    columns: np.ndarray
    """(2, width): the noise's statistic, and its weight."""
    logs: np.ndarray
    """(fields, 3): of the amplitudes, the logs, their squares, and the number below 0.

    In the place of the mean of no cause stand the rows' sizes.
    """


def make_sums(
    n_fields: int, width: int, has_pairs: bool, projects: bool
) -> tuple[np.ndarray, Sums]:
    shapes = (
        (n_fields, 2, width),
        (n_fields * has_pairs,) * 2,
        (n_fields * projects,) * 2,
        (n_fields,),
        (n_fields,),
        (2, width),
        (n_fields, 3),
    )
    ends = np.cumsum(list(map(math.prod, shapes)))
    message = aligned_zeros(ends[-1], float)
    views = map(np.reshape, np.split(message, ends[:-1]), shapes)
    return message, Sums._make(views)


@inlined
def on_grid(term: float, bound: float, offset: float) -> float:
    return (min(max(term, -bound), bound) + offset) - offset


@inlined
def add_log(sums: Sums, place: int, mean: float, variance: float, scales: Scales) -> None:
    sums.logs[place, 0] += on_grid(mean, SMALL, scales.small_offset)
    sums.logs[place, 1] += on_grid(mean * mean + variance, SMALL, scales.small_offset)


@unwrapped
def add_statistics(row: Row, mean: np.ndarray, scales: Scales, sums: Sums) -> None:
    values, weights = row.room.scratch[0], row.room.scratch[1]
    apply(row, row.model.noise.statistics, mean, values, weights)
    of_values, of_weights = sums.columns[0], sums.columns[1]
    for d in range(row.width):
        of_values[d] += on_grid(values[d], LARGE, scales.large_offset)
        of_weights[d] += on_grid(weights[d], LARGE, scales.large_offset)


@unwrapped
def prepare(row: Row, mean: np.ndarray, scales: Scales, work: Work) -> None:
    """Find each value's residual about this mean, and its weight."""
    residuals, weights, at_rest, _, _ = work
    apply(row, row.model.noise.derivatives, mean, residuals, weights)
    for d in range(row.width):
        residuals[d] = residuals[d] / weights[d] if weights[d] > 0 else 0.0
        weight = weights[d] * scales.of_weights[d] * (mean[d] if row.model.is_positive else 1.0)
        weights[d] = min(weight, scales.most_weight)
        at_rest[d] = scales.at_rest[d] * row.size
    for j in range(row.length if row.model.pools_zeros else 0):
        weights[j] = scales.of_residuals[np.uint64(row.room.places[j])]


@unwrapped
def credit(
    row: Row, mean: np.ndarray, unit: int, amplitude: float, scales: Scales, work: Work
) -> None:
    """After `prepare`: find the unit's own residuals, and their counts."""
    (residuals, weights, at_rest, own, counts), factor = work, amplitude * row.size
    terms, positive = field(row, unit), row.model.is_positive
    about = mean, residuals, at_rest
    call_credit(row.model.rule.credit, terms, factor, *about, counts, own, positive, row.width)
    if row.model.pools_zeros:
        # A zero's residual is minus its term. That is taken off all columns later, at once.
        for j in range(row.length - 1):
            own[j] += factor * terms[j]
        own[row.length - 1] = -factor
        return
    exposure, most = 1.0 if positive else factor, SMALL / abs(factor)
    for d in range(row.width):
        weight = min(max(counts[d] * weights[d] * exposure, -most), most)
        own[d], counts[d] = weight * own[d], weight * factor
    counts[row.length] = 0  # the place of a count for all columns


@unwrapped
def add(row: Row, scales: Scales, work: Work, out: np.ndarray) -> None:
    """Add a unit's `credit` to a field's sums (2, width)."""
    residuals, behind, offset = out[0], out[1], scales.small_offset
    own, counts = work.own, work.counts
    if row.model.pools_zeros:
        for j in range(row.length):
            counts[j] = on_grid(own[j] * work.weights[j], SMALL, offset)
        for j in range(row.length):
            residuals[np.uint64(row.room.places[j])] += counts[j]
    else:
        for d in range(row.width):
            residuals[d] += on_grid(own[d] * scales.of_residuals[d], SMALL, offset)
            behind[d] += on_grid(counts[d], SMALL, offset)
