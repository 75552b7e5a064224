"""How many nats each value loses, about the mean of its row's state, beside a perfect fit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import long_kernel
from mca_mpi.data.rows import Rows
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.engine import CHUNK, read_chunk
from mca_mpi.mca.search.kernels import moves
from mca_mpi.mca.search.kernels.row import Chunk, Model, Room, State, apply, load, make_room, pack
from mca_mpi.mca.search.kernels.visit import Stored, recall
from mca_mpi.parallel import spans

_CLOSE = 0.2
"""A value that is off by less than this share of its signal is no outlier, whatever the noise."""


class Deviances(NamedTuple):
    """Of the values of some rows. Zeros that are pooled have none."""

    part: slice
    rows: np.ndarray
    """Within the part."""
    columns: np.ndarray
    nats: np.ndarray
    """Negative where the value is close to its mean."""


@long_kernel
def _scan(
    model: Model,
    room: Room,
    state: State,
    chunk: Chunk,
    stored: Stored,
    limits: np.ndarray,
    places: np.ndarray,
    nats: np.ndarray,
) -> int:
    count = 0
    for n in range(len(stored.units)):
        row = load(model, room, state, chunk, n, 0)
        recall(state, stored, n)
        moves.refresh(row)
        row = moves.at_best_size(row)
        losses, least, y, mean = room.scratch[0], room.scratch[1], room.y, state.mean
        apply(row, model.noise.losses, mean, losses, losses)
        apply(row, model.noise.losses, y, least, least)
        for j in range(row.length - model.pools_zeros):
            lost = losses[j] - least[j]
            if lost > limits[np.uint64(room.places[j])] and y[j] == y[j]:
                is_far = abs(y[j] - mean[j]) > _CLOSE * max(abs(y[j]), abs(mean[j]))
                places[0, count], places[1, count] = n, room.places[j]
                nats[count], count = lost if is_far else -lost, count + 1
    return count


def deviances(
    rows: Rows,
    among: range,
    units: np.ndarray,
    amplitudes: np.ndarray,
    params: Params,
    limits: np.ndarray,
) -> Iterator[Deviances]:
    """Those beyond their column's limit, for the rows `among`, which have these states."""
    pools_zeros = params.noise.poolable and params.rule.additive
    model, width = pack(params, max(units.shape[1], 1), pools_zeros), params.n_features
    room, buffer = make_room(model), np.empty((min(CHUNK, len(among)), width), np.float32)
    places, nats = np.empty((2, buffer.size), int), np.empty(buffer.size)
    for part in spans(len(among), 1, CHUNK):
        chunk = read_chunk(
            rows, slice(among[part].start, among[part].stop, among.step), buffer, pools_zeros
        )
        states = np.array(units[part], np.uint16), np.array(amplitudes[part], np.float32)
        stored = Stored(*states, np.zeros(0, int), np.zeros(0))
        count = _scan(model, *room, chunk, stored, np.array(limits, float), places, nats)
        at, columns = places[:, :count].copy()
        yield Deviances(part, at, columns, nats[:count].copy())
