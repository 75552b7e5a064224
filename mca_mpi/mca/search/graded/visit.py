"""The kernel that learns with graded causes."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import long_kernel, unwrapped
from mca_mpi.compiled.references import shared
from mca_mpi.mca.params import VACANT
from mca_mpi.mca.search.graded import projected, projected_sums
from mca_mpi.mca.search.graded.moments import mean_over_mode, spread
from mca_mpi.mca.search.graded.moves import Effort, improve
from mca_mpi.mca.search.graded.settle import Fit, Slabs, log_size
from mca_mpi.mca.search.kernels.draws import mixed
from mca_mpi.mca.search.kernels.moves import refresh
from mca_mpi.mca.search.kernels.row import Chunk, Model, Row, constant, load
from mca_mpi.mca.search.kernels.sums import (
    LARGE,
    SMALL,
    Scales,
    Sums,
    Work,
    add,
    add_log,
    add_statistics,
    credit,
    on_grid,
    prepare,
)
from mca_mpi.mca.search.kernels.visit import Stored, Worker, opened, recall

NEVER = -1e30  # log odds


class GradedVisit(NamedTuple):
    slabs: Slabs
    fit: Fit
    effort: Effort
    key: int
    """Of the perturbations; 0 for none."""
    groups: np.ndarray
    """The batch of each of all ranks' rows, or none."""
    background_odds: np.ndarray
    """The part of the slabs' log odds that is the batches'. Each row may have only its own."""
    columns: projected_sums.Columns


@long_kernel
def visit_rows(
    model: Model, scales: Scales, worker: Worker, chunk: Chunk, stored: Stored, visit: GradedVisit
) -> None:
    """Improve each row's state, and add it to the sums. Its result is that state's evidence."""
    room, state, work, sums = opened(worker)
    _, _, effort, key, groups, background_odds, _ = visit
    model, scales, slabs, fit = shared(model), shared(scales), shared(visit[0]), shared(visit[1])
    columns = shared(visit.columns)
    it, remembered = slabs.projection, (stored.units, stored.amplitudes)
    for n in range(len(stored.units)):
        state.now.is_projected = projected.project(it, chunk, n, *remembered, state.units)
        row = load(model, room, state, chunk, n, mixed(key, stored.indices[n]) if key else 0)
        recall(state, stored, n)
        projected_sums.expect(row, sums)
        for group in range(len(background_odds)):
            background_odds[group, 0] = 0.0 if group == groups[stored.indices[n]] else NEVER
        evidence, n_moves = improve(row, slabs, fit, effort)
        stored.units[n] = VACANT
        for i in range(state.now.count):
            unit, place, worth = state.units[i], 0, LARGE
            for j in range(state.now.count):
                place += state.units[j] < unit
            stored.units[n, place], stored.amplitudes[n, place] = unit, state.amplitudes[i]
            for move in fit.moves[:n_moves]:
                worth = min(worth, max(-move.gain, 0.0)) if move.leaves == i else worth
            sums.worth[unit] += on_grid(worth, LARGE, scales.large_offset)
        if not state.now.is_projected:
            spread(row, slabs, fit)
        mean_over_mode(row, slabs, fit)
        for i in range(state.now.count):
            fit.logs[i] += fit.vectors[3, i]
        _add_amplitudes(row, slabs, fit, scales, sums)
        _move_to_mean(row, fit)
        weight = _add_pairs(row, fit, scales, sums) if len(sums.pairs) else 1.0
        if state.now.is_projected:
            evidence += projected.set_residuals(row, it) - columns.constant
            projected_sums.add_row(row, it, fit.covariance, weight, columns, sums)
        else:
            refresh(row)
            evidence -= constant(row)
            _add_fields(row, slabs, fit, weight, scales, work, sums, stored.indices[n])
        stored.results[n] = evidence


@unwrapped
def _move_to_mean(row: Row, fit: Fit) -> None:
    """Covariances stay relative to the amplitudes. The mean must then be set again."""
    ratios = fit.vectors[1]
    for i in range(row.state.now.count):
        row.state.amplitudes[i] *= ratios[i]
        together, factor = row.room.without[i], 1 / ratios[i]
        for d in range(0 if row.state.now.is_projected else row.width):
            together[d] *= factor
        for j in range(row.state.now.count):
            fit.covariance[i, j] /= ratios[i] * ratios[j]


@unwrapped
def _add_amplitudes(row: Row, slabs: Slabs, fit: Fit, scales: Scales, sums: Sums) -> None:
    """The moments of each log amplitude beyond the log size, and of that."""
    (units, amplitudes, _, now), with_size = row.state, fit.vectors[0]
    size, of_size = log_size(row, slabs, fit)
    size_variance = 1 / of_size
    for i in range(now.count):
        with_size[i] = 0
        for j in range(now.count):
            with_size[i] += fit.covariance[i, j] * slabs.precisions[units[j]] / of_size
        size_variance += with_size[i] * slabs.precisions[units[i]] / of_size
    add_log(sums, len(slabs.precisions), size, size_variance, scales)
    for i in range(now.count):
        variance = fit.covariance[i, i] - 2 * with_size[i] + size_variance
        add_log(sums, units[i], fit.logs[i] - size, variance, scales)
        sums.logs[units[i], 2] += amplitudes[i] < 0
        sums.usage[units[i]] += 1


@unwrapped
def _add_fields(
    row: Row,
    slabs: Slabs,
    fit: Fit,
    weight: float,
    scales: Scales,
    work: Work,
    sums: Sums,
    index: int,
) -> None:
    """The sums for the fields and the noise, with the amplitudes' uncertainty.

    Without it the noise would seem too small, and the fields would drift apart.
    """
    (units, amplitudes, mean, now), width, y = row.state, row.width, row.room.y
    is_positive, n_units = row.model.is_positive, len(slabs.precisions)
    variances, plain, shifted = fit.values[0], fit.values[1], fit.values[2]
    if not row.model.pools_zeros:  # The noise sees each mean a standard error off, to either side.
        for d in range(width):
            error = math.sqrt(max(variances[d], 0.0))
            shifted[d] = mean[d] + (2 * ((index + d) & 1) - 1) * (
                min(error, mean[d] / 2) if is_positive else error
            )
        add_statistics(row, shifted, scales, sums)
    prepare(row, mean, scales, work)
    residuals = work.residuals
    for d in range(width if weight < 1 else 0):
        work.weights[d] *= weight
    if not is_positive:
        credit(row, mean, n_units, 1.0, scales, work)
        add(row, scales, work, sums.fields[n_units])
    for d in range(width):
        plain[d] = residuals[d]
    for i in range(now.count):
        together = row.room.without[i]
        if slabs.additive and is_positive:  # a unit's expected share of the counts
            for d in range(width):
                inverse = 1 / mean[d]
                change = max((variances[d] * inverse - together[d]) * inverse, -0.5)
                residuals[d] = plain[d] + y[d] * min(change, 0.5) if y[d] > 0 else plain[d]
        elif slabs.additive:
            for d in range(width):
                residuals[d] = plain[d] - together[d]
        credit(row, mean, units[i], amplitudes[i], scales, work)
        add(row, scales, work, sums.fields[units[i]])


@unwrapped
def _add_pairs(row: Row, fit: Fit, scales: Scales, sums: Sums) -> float:
    """Returns the row's weight in the least squares.

    It keeps every term within its grid: were only some clipped, the fields could diverge. So
    could they by a covariance that rounding has spoilt.
    """
    (units, amplitudes, _, now), n_units, weight = row.state, len(row.model.log_odds), 1.0
    for i in range(now.count):
        square = amplitudes[i] * amplitudes[i] * (1 + fit.covariance[i, i])
        weight = min(weight, SMALL / square)
    weight *= not now.is_singular
    sums.pairs[n_units, n_units] += on_grid(weight, SMALL, scales.small_offset)
    for i in range(now.count):
        own = weight * amplitudes[i]
        sums.pairs[n_units, units[i]] += on_grid(own, SMALL, scales.small_offset)
        for j in range(i + 1):
            product = own * amplitudes[j] * (1 + fit.covariance[i, j])
            places = max(units[i], units[j]), min(units[i], units[j])
            sums.pairs[places] += on_grid(product, SMALL, scales.small_offset)
    return weight
