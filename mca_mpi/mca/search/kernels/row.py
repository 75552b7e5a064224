"""A model as arrays, and the row that a thread works on.

Zeros may be *pooled*: under the sum, and a noise that allows it, all of a row's zeros count as one
value, whose weight is the sum of theirs. The row is then as long as its non-zeros, plus one.
"""

from typing import NamedTuple, Protocol

import numpy as np

from mca_mpi.compiled.jit import inlined, unwrapped, viewing
from mca_mpi.compiled.portable import STRIDE, total
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.kernels.found import CANDIDATE, N_STATES
from mca_mpi.mca.settings import MAX_CAUSES
from mca_mpi.parts.loops import NoiseLoops, RuleLoops, call_join, call_noise


class Now(Protocol):
    """A NumPy record, since a kernel cannot change a tuple's numbers."""

    count: int
    """Of the active units."""
    loss: float
    """Of their mean."""


class Model(NamedTuple):
    """Rows of D values are padded to a width. Unit H is the mean of no cause."""

    weights: np.ndarray
    """(H + 1, width), with each unit's total in column D."""
    by_column: np.ndarray
    """For the screen: float32 (D + 1, about H), times the amplitudes."""
    log_odds: np.ndarray
    amplitudes: np.ndarray
    columns: np.ndarray
    """The noise's."""
    n_features: int
    cap: int
    is_positive: bool
    """Of the noise."""
    pools_zeros: bool
    rule: RuleLoops
    noise: NoiseLoops


class Chunk(NamedTuple):
    """Some rows. Row n holds `values[starts[n]:starts[n + 1]]`."""

    values: np.ndarray
    columns: np.ndarray
    """Of each value; empty for dense rows."""
    starts: np.ndarray
    sizes: np.ndarray


class State(NamedTuple):
    units: np.ndarray
    """The first `now.count` are active, in ascending order."""
    amplitudes: np.ndarray
    mean: np.ndarray
    now: Now


class Room(NamedTuple):
    """One thread's arrays."""

    y: np.ndarray
    """NaN where a value is missing, and in the padding."""
    places: np.ndarray
    """The column of each value."""
    gathered: np.ndarray
    is_gathered: np.ndarray
    """With pooled zeros: the fields at these places, and which have been looked up yet."""
    scratch: np.ndarray
    """(4, width). No function leaves anything here for another."""
    without: np.ndarray
    """The mean without each active unit in turn."""
    candidates: np.ndarray
    scores: np.ndarray
    drafts: np.ndarray
    """The units and amplitudes of two states that are being compared."""
    by_state: np.ndarray
    """(3, N_STATES), for a posterior."""


class Row(NamedTuple):
    model: Model
    room: Room
    state: State
    length: int
    width: int
    """The length, padded."""
    size: float
    key: int
    """Of the perturbations of this visit; 0 for none."""


def _padded(length: int, step: int = STRIDE) -> int:
    return -(-length // step) * step


def pack(params: Params, cap: int, pools_zeros: bool) -> Model:
    (n_units, n_features), amplitudes = (
        params.weights.shape,
        params.prior.amplitudes(params.n_units),
    )
    weights = np.zeros((n_units + 1, _padded(n_features + 1)))
    weights[:n_units, :n_features], weights[n_units, :n_features] = params.weights, params.resting
    if params.is_non_negative:
        np.maximum(weights, 0, out=weights)
    weights[:, n_features] = weights.sum(axis=1)
    by_column = np.zeros((n_features + 1, _padded(n_units, 8)), np.float32)
    by_column[:, :n_units] = weights[:n_units, : len(by_column)].T * amplitudes
    own = params.noise.columns(n_features)
    columns = np.ones((len(own), weights.shape[1]))
    columns[:, :n_features] = own
    arrays = weights, by_column, params.log_prior.odds, np.array(amplitudes, float), columns
    loops = params.rule.loops, params.noise.loops
    return Model(*arrays, n_features, cap, params.noise.is_positive(), pools_zeros, *loops)


def make_room(model: Model) -> tuple[Room, State]:
    (n_fields, width), most = model.weights.shape, model.cap + 1
    room = Room(
        y=np.empty(width),
        places=np.arange(width),
        gathered=np.zeros((n_fields * model.pools_zeros, width)),
        is_gathered=np.zeros(n_fields, bool),
        scratch=np.zeros((4, width)),
        without=np.zeros((most, width)),
        candidates=np.zeros(2 * MAX_CAUSES, CANDIDATE),
        scores=np.zeros((2, model.by_column.shape[1]), np.float32),
        drafts=np.zeros((2, 2, most)),
        by_state=np.zeros((3, N_STATES)),
    )
    now = np.zeros(1, [("count", int), ("loss", float)])[0]
    return room, State(np.zeros(most, int), np.zeros(most), np.zeros(width), now)


@unwrapped
def _read(model: Model, room: Room, chunk: Chunk, n: int) -> int:
    start, length = chunk.starts[n], model.n_features
    values, y, places = chunk.values[start : chunk.starts[n + 1]], room.y, room.places
    if model.pools_zeros:
        length = 0
        for j in range(len(values)):
            y[length] = values[j]
            places[length] = chunk.columns[start + j] if len(chunk.columns) else j
            length += values[j] != 0
        y[length], places[length], length = 0, model.n_features, length + 1
        room.is_gathered[:] = False
    else:
        for d in range(length):
            y[d] = values[d]
    return length


@viewing
def load(model: Model, room: Room, state: State, chunk: Chunk, n: int, key: int) -> Row:
    """Row n of the chunk, with no active unit. The mean is not yet set."""
    length = _read(model, room, chunk, n)
    width = (length + STRIDE - 1) // STRIDE * STRIDE
    room.y[length:width] = np.nan
    state.now.count = 0
    return Row(model, room, state, length, width, chunk.sizes[n], key)


@unwrapped
def _gather(weights: np.ndarray, places: np.ndarray, width: int, out: np.ndarray) -> None:
    last = len(places) - 1
    for j in range(last):
        out[j] = weights[np.uint64(places[j])]
    out[last:width] = 0
    out[last] = max(weights[places[last]] - total(out, width), 0.0)


@viewing
def field(row: Row, unit: int) -> np.ndarray:
    """The unit's weights at the row's values."""
    weights, room = row.model.weights[unit], row.room
    if not row.model.pools_zeros:
        return weights
    if not room.is_gathered[unit]:
        _gather(weights, room.places[: row.length], row.width, room.gathered[unit])
        room.is_gathered[unit] = True
    return room.gathered[unit]


@inlined
def join(row: Row, mean: np.ndarray, unit: int, amplitude: float, out: np.ndarray) -> None:
    """`out` = the mean with this unit too. It may be the same array."""
    weights, in_place = field(row, unit), out.ctypes.data == mean.ctypes.data
    call_join(row.model.rule.join, mean, weights, amplitude * row.size, out, in_place, row.width)


@inlined
def rest(row: Row, out: np.ndarray) -> None:
    """`out` = the mean of no cause."""
    resting = field(row, len(row.model.log_odds))
    for d in range(row.width):
        out[d] = resting[d] * row.size


@inlined
def apply(row: Row, loop: int, mean: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """One of the noise's loops, over the row's values and this mean."""
    columns = row.model.columns
    call_noise(loop, row.room.y, mean, columns, columns.shape[1], first, second, row.width)


@inlined
def loss(row: Row, mean: np.ndarray) -> float:
    """−log p(y | mean), less the constants. It uses the first row of the scratch."""
    terms = row.room.scratch[0]
    apply(row, row.model.noise.losses, mean, terms, terms)
    return total(terms, row.width)
