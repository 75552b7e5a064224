"""A model as arrays, and the row that a thread works on.

Zeros may be *pooled*: under the sum, and a noise that allows it, all of a row's zeros count as one
value, whose weight is the sum of theirs. The row is then as long as its non-zeros, plus one.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from mca_mpi.compiled.columns import ACROSS, SQUARE, look_up
from mca_mpi.compiled.jit import inlined, unwrapped, viewing
from mca_mpi.compiled.portable import STRIDE, dot, exp, log, total
from mca_mpi.compiled.vector import aligned_zeros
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
    counts: float
    """The sum of the row's values, if it has a size."""
    holds_size: bool
    """Whether a `loss` is at the row's present size, not at the best one."""
    is_singular: bool
    """Whether graded amplitudes are so large and alike that their covariance is mere rounding."""
    is_projected: bool
    """Whether `graded.projected` stands in for the row's values."""


class Model(NamedTuple):
    """Rows of D values are padded to a width. Unit H is the mean of no cause."""

    weights: np.ndarray
    """(H + 1, width). No rows if zeros are pooled."""
    by_column: np.ndarray
    """The same as float32 (width, about H), with the `totals` in the place of column D."""
    totals: np.ndarray
    screened: np.ndarray
    """float32: each unit's amplitude in the screen; 0 if it is unused."""
    log_odds: np.ndarray
    amplitudes: np.ndarray
    columns: np.ndarray
    """The noise's."""
    offsets: np.ndarray
    """Taken off each row as it is read."""
    size_variance: float
    """Of the log of a row's size, if each `loss` is to be at the best size; else 0."""
    usual_total: float
    """About that of a row of size 1."""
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
    seen: np.ndarray
    """If the row has a size: 0 at those, and else 1."""
    places: np.ndarray
    """The column of each value."""
    gathered: np.ndarray
    is_gathered: np.ndarray
    """With pooled zeros: the fields at these places, and which squares of them are looked up."""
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
    (n_units, n_features), offsets = params.weights.shape, np.array(params.offsets, float)
    width, amplitudes = _padded(n_features + 1), params.prior.amplitudes(n_units)
    fields = np.vstack([params.weights, params.resting - params.offsets], dtype=np.float32)
    if params.is_non_negative:
        np.maximum(fields, 0, out=fields)
    totals = fields.sum(axis=1, dtype=float)
    weights = aligned_zeros((0 if pools_zeros else n_units + 1, width), float)
    weights[:, :n_features] = fields[: len(weights)]
    by_column = aligned_zeros((width, _padded(n_units + 1, ACROSS)))
    by_column[:n_features, : n_units + 1], by_column[n_features, : n_units + 1] = fields.T, totals
    screened = np.zeros(by_column.shape[1], np.float32)
    screened[:n_units] = amplitudes * ~params.is_unused
    own = params.noise.columns(n_features)
    columns = np.ones((len(own), width))
    columns[:, :n_features] = own
    of_units = totals, screened, params.log_prior.odds, np.array(amplitudes, float)
    arrays, loops = (
        (weights, by_column, *of_units, columns),
        (params.rule.loops, params.noise.loops),
    )
    beyond = totals[:-1] * amplitudes
    if params.sizes.variance and not (params.rule.additive or params.prior.is_graded):
        beyond = np.maximum(fields[:-1] * amplitudes[:, None] - fields[-1], 0).sum(axis=1)
    usual_total = math.fsum(beyond * params.probabilities) + totals[-1]
    size_variance = 0.0 if params.prior.is_graded else params.sizes.variance
    of_rows = offsets, size_variance, float(usual_total), n_features
    return Model(*arrays, *of_rows, cap, params.noise.is_positive(), pools_zeros, *loops)


def make_room(model: Model) -> tuple[Room, State]:
    (width, n_fields), most = model.by_column.shape, model.cap + 1
    room = Room(
        y=aligned_zeros(width, float),
        seen=np.zeros(width),
        places=np.arange(width),
        gathered=aligned_zeros((n_fields * model.pools_zeros, width), float),
        is_gathered=np.zeros(n_fields // SQUARE, bool),
        scratch=aligned_zeros((4, width), float),
        without=aligned_zeros((most, width), float),
        candidates=np.zeros(2 * MAX_CAUSES, CANDIDATE),
        scores=np.zeros((2, n_fields), np.float32),
        drafts=np.zeros((2, 2, most)),
        by_state=np.zeros((3, N_STATES)),
    )
    now = np.zeros(1, np.dtype(list(Now.__annotations__.items()), align=True))[0]
    return room, State(np.zeros(most, int), np.zeros(most), aligned_zeros(width, float), now)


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
            y[d] = values[d] - model.offsets[d]
    return length


@unwrapped
def _count(room: Room, state: State, width: int) -> None:
    y, seen, known = room.y, room.seen, room.scratch[0]
    for d in range(width):
        seen[d], known[d] = (1.0, y[d]) if y[d] == y[d] else (0.0, 0.0)
    state.now.counts = total(known, width)


@viewing
def load(model: Model, room: Room, state: State, chunk: Chunk, n: int, key: int) -> Row:
    """Row n of the chunk, with no active unit. The mean is not yet set.

    The values of one that `is_projected` are not read.
    """
    length = model.n_features if state.now.is_projected else _read(model, room, chunk, n)
    width = (length + STRIDE - 1) // STRIDE * STRIDE
    room.y[length:width] = np.nan
    state.now.count = 0
    if model.size_variance:
        _count(room, state, width)
    return Row(model, room, state, length, width, 1.0, key)


@unwrapped
def _gather(row: Row, square: int) -> None:
    model, room, last = row.model, row.room, row.length - 1
    look_up(model.by_column, square * SQUARE, room.places, last, room.gathered)
    for unit in range(square * SQUARE, min((square + 1) * SQUARE, len(model.totals))):
        weights = room.gathered[unit]
        for j in range(last, row.width):
            weights[j] = 0
        weights[last] = max(model.totals[unit] - total(weights, row.width), 0.0)
    room.is_gathered[square] = True


@viewing
def field(row: Row, unit: int) -> np.ndarray:
    """The unit's weights at the row's values."""
    if not row.model.pools_zeros:
        return row.model.weights[unit]
    if not row.room.is_gathered[unit // SQUARE]:
        _gather(row, unit // SQUARE)
    return row.room.gathered[unit]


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


@unwrapped
def best_log_size(row: Row, mean: np.ndarray) -> float:
    """The log of the size at which this mean's total best matches the row's, given the prior."""
    counts, precision = row.state.now.counts, 1 / row.model.size_variance
    expected = dot(mean, row.room.seen, row.width) / row.size + 1e-30
    found = log((counts + 0.5) / expected) * (counts + 0.5) / (counts + 0.5 + precision)
    for _ in range(20):
        now = expected * exp(found)
        step = (counts - now - found * precision) / (now + precision)
        found += min(step, 2.0)
        if step * step * (now + precision) < 1e-4:
            break
    return found


@viewing
def at_usual_size(row: Row) -> Row:
    """The size at which the row would have the usual number of causes. The mean is not yet set."""
    model, seen = row.model, total(row.room.seen, row.width) / row.length
    size = (row.state.now.counts + 0.5) / (model.usual_total * seen + 0.5)
    return Row(model, row.room, row.state, row.length, row.width, size, row.key)


@viewing
def resized(row: Row) -> Row:
    """The row at the best size for its mean, which must then be set again."""
    size = exp(best_log_size(row, row.state.mean)) if row.model.size_variance else 1.0
    return Row(row.model, row.room, row.state, row.length, row.width, size, row.key)


@unwrapped
def loss(row: Row, mean: np.ndarray) -> float:
    """−log p(y | mean), less the `constant`. It uses the first row of the scratch.

    A row that has a size takes the best one for this mean, and pays for it.
    """
    terms, of_size = row.room.scratch[0], 0.0
    if row.model.size_variance and not row.state.now.holds_size:
        found, scaled = best_log_size(row, mean), row.room.scratch[3]
        factor, of_size = exp(found) / row.size, found * found / (2 * row.model.size_variance)
        for d in range(row.width):
            scaled[d] = mean[d] * factor
        mean = scaled
    apply(row, row.model.noise.losses, mean, terms, terms)
    return total(terms, row.width) + of_size


@unwrapped
def size_posterior(row: Row) -> tuple[float, float]:
    """The mean and the precision of the log size, for a row that has been `resized`."""
    slopes, curvatures, mean = row.room.scratch[0], row.room.scratch[1], row.state.mean
    apply(row, row.model.noise.derivatives, mean, slopes, curvatures)
    for d in range(row.width):
        curvatures[d] *= mean[d]
    found, prior = log(row.size), 1 / row.model.size_variance
    precision = dot(curvatures, mean, row.width) + prior
    return found + (dot(slopes, mean, row.width) - found * prior) / precision, precision


@unwrapped
def constant(row: Row) -> float:
    """The rest of −log p(y | state): the noise's terms, and Laplace's for the size."""
    terms = row.room.scratch[0]
    apply(row, row.model.noise.constants, row.state.mean, terms, terms)
    found = total(terms, row.width)
    if row.model.size_variance:
        size, precision = size_posterior(row)
        step = size - log(row.size)
        found += (log(precision * row.model.size_variance) - precision * step * step) / 2
    return found
