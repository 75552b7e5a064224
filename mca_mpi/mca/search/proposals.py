"""Where a further unit would do most good: as half of another, or on what nothing explains."""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.matrices import leading_directions, products
from mca_mpi.data.draws import uniforms
from mca_mpi.mca.params import VACANT, Params
from mca_mpi.mca.search.engine import Engine
from mca_mpi.mca.search.schedule import most_moves, stride_for
from mca_mpi.parallel import Comm

_STEPS = 4
_POINTS_A_UNIT = 100
_HIDDEN, _ROWS_FOR_HIDDEN = 2, 256
LEAST_SUPPORT = 5
"""Points of the sample. A unit made of fewer would only remember them."""
_FEW = 20_000
"""Beyond so many points, a step sees only a sixteenth of the data. But the last, which judges
the proposals, sees all that it wants."""


class Proposals(NamedTuple):
    gains: np.ndarray
    """(H + R,): over all rows, of splitting each unit, and then of each birth."""
    halves: np.ndarray
    """(H, 2, 2, D): the sums of each half, on the rank that looks after the unit."""
    births: np.ndarray
    """(R, D), like `counts`: the points behind each weight."""
    counts: np.ndarray
    states: np.ndarray
    """Of a sample of the points."""
    stride: int
    """The points that each of the sample stands for."""


def _listed(rows: range) -> np.ndarray:
    return np.arange(rows.start, rows.stop, rows.step)


def _gathered(engine: Engine, array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Collective. What the array has for the rows at these ascending global indices."""
    local = indices - engine.shard.start
    mine = array[local[(local >= 0) & (local < len(array))]]
    return engine.comm.concatenated(mine.ravel()).reshape(len(indices), *array.shape[1:])


def causes_of(engine: Engine, indices: np.ndarray, n_units: int) -> np.ndarray:
    """Collective. The amplitudes (n, H) of those rows."""
    states, causes = (
        _gathered(engine, engine.states, indices),
        np.zeros((len(indices), n_units + 1)),
    )
    amplitudes = 1 if engine.amplitudes is None else _gathered(engine, engine.amplitudes, indices)
    np.put_along_axis(causes, np.where(states == VACANT, n_units, states), amplitudes, axis=1)
    return causes[:, :-1]


def _worst_fitted(
    unexplained: np.ndarray, indices: np.ndarray, count: int, rng: np.random.Generator, comm: Comm
) -> np.ndarray:
    """Collective. Global indices, drawn in proportion to the square of what is unexplained."""
    priority = unexplained.astype(float) ** 2 / uniforms(rng, indices)
    best = np.argsort(-priority, kind="stable")[:count]
    priority, indices = comm.concatenated(priority[best]), comm.concatenated(indices[best])
    return np.sort(indices[np.lexsort((indices, -priority))[:count]])


def _hidden(engine: Engine, params: Params, rng: np.random.Generator) -> np.ndarray:
    """Collective. Fields along which the residuals vary most.

    A cause that no unit has can hide in the baseline and the noise of its columns. No value then
    stands out, but they still rise together.
    """
    shard, levels = engine.shard, params.noise.levels(params.n_features)
    indices = np.sort(rng.choice(shard.n_total, min(_ROWS_FOR_HIDDEN, shard.n_total), False))
    means = params.mean(causes_of(engine, indices, params.n_units))
    residuals = np.nan_to_num(shard.pick(indices, engine.comm) - means) / levels
    directions = leading_directions(residuals, _HIDDEN, rng)
    if params.is_non_negative:
        directions *= np.where(directions.sum(axis=1, keepdims=True) < 0, -1, 1)
    scores = np.sort(products(directions, residuals), axis=1)
    low, high = scores[:, len(indices) // 16], scores[:, -1 - len(indices) // 16]
    fields = directions * np.where((high > -low) | params.is_non_negative, high, low)[:, None]
    return np.maximum(fields, 0 if params.is_non_negative else -np.inf) * levels


def propose(engine: Engine, params: Params, rng: np.random.Generator) -> Proposals:
    """Collective. A few steps of 2-means on each unit's rows, and of EM on the births."""
    shard, comm, (n_units, n_features) = engine.shard, engine.comm, params.weights.shape
    wanted = _POINTS_A_UNIT * n_units / max(params.causes_a_row, 1)
    rough = stride_for(shard.n_total, min(wanted, max(shard.n_total / 16, _FEW)))
    directions = engine.first_directions(params, rng)
    births = np.zeros((most_moves(n_units, engine.is_growing), n_features), np.float32)
    of_splits, shares, own = np.zeros((n_units, 2)), engine.shares, engine.shares.mine
    """Each one's gain, and the points of the lesser half."""
    for step, first in enumerate(rng.integers(rough, size=_STEPS).tolist()):
        stride = rough if step + 1 < _STEPS else stride_for(shard.n_total, wanted)
        batch = range(first % stride, shard.n_total, stride)
        if step:
            shares.join(directions)
        probed = engine.probe(params, batch, directions, births)
        halves = probed.fields[: 2 * n_units].reshape(n_units, 2, 2, n_features)
        of_splits[own, 0] = engine.compare(params, halves[own], directions[own])
        born = probed.fields[2 * n_units :]
        if step:
            births[:] = engine.estimate(params, born, births, 1 / 4, born=True)
        else:
            mine = shard.start + _listed(engine.mine(batch))
            chosen = _worst_fitted(probed.unexplained, mine, len(births), rng, comm)
            rows, causes = shard.pick(chosen, comm), causes_of(engine, chosen, n_units)
            births[: len(chosen)] = engine.seeds(params, rows, causes)
            if engine.settings.column_noise:
                births[-_HIDDEN:] = _hidden(engine, params, rng)
    of_births, counts = probed.gains, born[:, 1]
    if stride < 3:  # they were scored on the rows that they were fitted to
        of_births = of_births - engine.gain_by_chance(params, births, counts)
    of_splits[own, 1] = halves[own, :, 1].max(axis=2).min(axis=1)
    shares.join(of_splits)
    support = np.append(of_splits[:, 1], counts.max(axis=1))
    gains = np.append(of_splits[:, 0], of_births) * stride * (support >= LEAST_SUPPORT)
    states = _gathered(engine, engine.states, _listed(batch))
    return Proposals(gains, halves, births, counts, states, stride)
