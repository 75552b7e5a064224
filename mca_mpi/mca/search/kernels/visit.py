"""The kernels that learn: a visit to some rows, and a probe for further units."""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, long_kernel, unwrapped, viewing
from mca_mpi.compiled.portable import total
from mca_mpi.compiled.references import shared
from mca_mpi.mca.params import VACANT
from mca_mpi.mca.search.kernels import moves
from mca_mpi.mca.search.kernels.draws import NONE, Visit, mixed, place_to_remove
from mca_mpi.mca.search.kernels.found import enlist
from mca_mpi.mca.search.kernels.row import (
    Chunk,
    Model,
    Room,
    Row,
    State,
    apply,
    constant,
    join,
    load,
    size_posterior,
)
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

SHORTLIST = 8
BIRTHS_TRIED = 3
_NOTABLE = 2.0  # nats of one value


class Stored(NamedTuple):
    """What the rows of a chunk remember, and a number that a kernel finds for each."""

    units: np.ndarray
    amplitudes: np.ndarray
    indices: np.ndarray
    """Global."""
    results: np.ndarray


class Worker(NamedTuple):
    room: Room
    state: State
    work: Work
    sums: Sums


@viewing
def opened(worker: Worker) -> tuple[Room, State, Work, Sums]:
    return shared(worker.room), worker.state, worker.work, shared(worker.sums)


@inlined
def recall(state: State, stored: Stored, n: int) -> None:
    for i, unit in enumerate(stored.units[n]):
        if unit != VACANT:
            state.units[i], state.amplitudes[i] = unit, stored.amplitudes[n, i]
            state.now.count = i + 1


@long_kernel
def visit_rows(
    model: Model, scales: Scales, worker: Worker, chunk: Chunk, stored: Stored, visit: Visit
) -> None:
    """Improve each row's state, and add it to the sums. Its result is the log joint probability,
    but for that of no cause."""
    room, state, work, sums = opened(worker)
    model, scales, twins = shared(model), shared(scales), visit.twins
    for n in range(len(stored.units)):
        row = load(model, room, state, chunk, n, mixed(visit.key, stored.indices[n]))
        recall(state, stored, n)
        moves.weigh_against_none(row, SHORTLIST)
        before = state.now.count
        removed = moves.remove(row, place_to_remove(state.units, before, row.key, twins))
        for _ in range(visit.rounds):
            row = moves.at_best_size(row)
            count = enlist(room.candidates, 0, moves.active(row), removed)
            count = moves.screen(row, 0, count, SHORTLIST)
            if removed != NONE:
                count = enlist(room.candidates, count, moves.active(row), twins[removed])
                for unit in moves.active(row):
                    count = enlist(room.candidates, count, moves.active(row), twins[unit])
            worth = moves.grow(row, count, removed)
            if removed != NONE:  # it had one chance in so many to be the one
                sums.worth[removed] += on_grid((before + 1) * worth, LARGE, scales.large_offset)
            moves.prune(row)
            removed = NONE
        stored.units[n] = VACANT
        for i in range(state.now.count):
            stored.units[n, i], stored.amplitudes[n, i] = state.units[i], state.amplitudes[i]
        stored.results[n] = _add_row(moves.at_best_size(row), scales, work, sums)


@unwrapped
def _add_row(row: Row, scales: Scales, work: Work, sums: Sums) -> float:
    model, (units, amplitudes, mean, now) = row.model, row.state
    joint = -now.loss - constant(row)
    if model.size_variance:
        size, precision = size_posterior(row)
        add_log(sums, len(model.log_odds), size, 1 / precision, scales)
    if not model.pools_zeros:
        add_statistics(row, mean, scales, sums)
    prepare(row, mean, scales, work)
    units[now.count], amplitudes[now.count] = len(model.log_odds), 1.0  # the mean of no cause
    for i in range(now.count + 1):
        joint += model.log_odds[units[i]] if i < now.count else 0.0
        sums.usage[units[i]] += 1
        credit(row, mean, units[i], amplitudes[i], scales, work)
        add(row, scales, work, sums.fields[units[i]])
        for j in range(i + 1 if len(sums.pairs) else 0):
            product = amplitudes[i] * amplitudes[j] * row.size * row.size
            sums.pairs[units[i], units[j]] += on_grid(product, SMALL, scales.small_offset)
    return joint


class Probe(NamedTuple):
    """The model has H units, and after them R that might be born."""

    directions: np.ndarray
    """(H, width): across each unit's divide."""
    rises_only: bool
    """Whether a further cause can only raise the mean."""


@long_kernel
def probe_rows(
    model: Model, scales: Scales, worker: Worker, chunk: Chunk, stored: Stored, probe: Probe
) -> None:
    """Add each row to field 2h or 2h + 1 of each of its units h, by its side, and to field 2H + r
    of each birth r that it would take. Its result is how much of it nothing explains."""
    room, state, work, sums = opened(worker)
    model, scales, n_units = shared(model), shared(scales), len(probe.directions)
    for n in range(len(stored.units)):
        row = load(model, room, state, chunk, n, 0)
        recall(state, stored, n)
        moves.refresh(row)
        row = moves.at_best_size(row)
        prepare(row, state.mean, scales, work)
        for i, unit in enumerate(moves.active(row)):
            credit(row, state.mean, unit, state.amplitudes[i], scales, work)
            along = 0.0
            for j in range(row.length):
                along += work.own[j] * probe.directions[unit, room.places[j]]
            add(row, scales, work, sums.fields[2 * unit + (along > 0)])
        has_room = state.now.count < model.cap
        stored.results[n] = _unexplained(row, probe.rises_only) if has_room else 0.0
        for i in range(moves.screen(row, n_units, 0, BIRTHS_TRIED) if stored.results[n] else 0):
            unit, mean = room.candidates[i].unit, room.scratch[2]
            gain = moves.gain(row, unit)
            if gain > 0:
                sums.worth[n_units + unit] += on_grid(gain, LARGE, scales.large_offset)
                join(row, state.mean, unit, model.amplitudes[unit], mean)
                prepare(row, mean, scales, work)
                credit(row, mean, unit, model.amplitudes[unit], scales, work)
                add(row, scales, work, sums.fields[n_units + unit])


@unwrapped
def _unexplained(row: Row, rises_only: bool) -> float:
    """The nats that the values lose beside a perfect fit, where that is more than noise would."""
    losses, least, y, mean = row.room.scratch[0], row.room.scratch[1], row.room.y, row.state.mean
    apply(row, row.model.noise.losses, mean, losses, losses)
    apply(row, row.model.noise.losses, y, least, least)
    for d in range(row.width):
        counts = y[d] > mean[d] or not rises_only
        losses[d] = max(losses[d] - least[d] - _NOTABLE, 0.0) if counts else 0.0
    return total(losses, row.width)
