"""Where a further unit would do most good: as half of another, or on what nothing explains."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import kernel
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.data.draws import uniforms
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.engine import Engine
from mca_mpi.mca.search.kernels import grid
from mca_mpi.mca.search.kernels.probe import Probe
from mca_mpi.mca.search.kernels.visit import VACANT
from mca_mpi.mca.search.schedule import most_moves, stride_for
from mca_mpi.parallel import Comm

_STEPS = 4
_POINTS_A_UNIT = 100
_LEAST_SUPPORT = 5
"""Points of the sample. A unit made of fewer would only remember them."""
_FEW = 20_000
"""Beyond so many points, a step sees only a sixteenth of the data. But the last, which judges
the proposals, sees all that it wants."""


class Proposals(NamedTuple):
    gains: np.ndarray
    """(H + R,): the squared error, over all points, that splitting each unit would save, and then
    taking on each recruit."""
    halves: np.ndarray
    """(H, 2, 2, D): the sums and the counts of each half."""
    recruits: np.ndarray
    """(R, D), like `counts`: the points behind each weight."""
    counts: np.ndarray
    states: np.ndarray
    """Of a sample of the points."""
    stride: int
    """The points that each of the sample stands for."""


@kernel
def _compare(totals: np.ndarray, nat: float, directions: np.ndarray, gains: np.ndarray) -> None:
    """How each unit's halves differ, and the error that this explains beyond chance."""
    n_features = totals.shape[2]
    apart, terms = np.empty(n_features, np.float32), np.empty(n_features, np.float32)
    noise, zero, one = np.float32(nat / 2), np.float32(0), np.float32(1)
    sizes = apart.view(np.int32)
    for h in range(len(gains)):
        low, high = totals[2 * h], totals[2 * h + 1]
        for d in range(n_features):
            few, many = np.float32(low[1, d]), np.float32(high[1, d])
            gap = np.float32(high[0, d]) / max(many, one) - np.float32(low[0, d]) / max(few, one)
            apart[d] = gap * (few * many / max(few + many, one))
            terms[d] = apart[d] * gap - noise if few * many > 0 else zero
        gain, largest, most = np.int64(0), np.int32(0), np.int32(0)
        for d in range(n_features):  # as integers, which add in any order
            gain += np.int64(terms[d])
            largest = max(largest, np.int32(sizes[d] & 0x7FFFFFFF))
            most = max(most, np.int32(low[1, d] + high[1, d]))
        factor = np.float32(1023 / (np.int32(largest).view(np.float32) + 1))
        for d in range(n_features):
            directions[h, d] = np.int16(apart[d] * factor)
        gains[h] = gain - most * nat * math.log(2)  # which half it is must be told, too


def _states_at(engine: Engine, indices: np.ndarray, comm: Comm) -> np.ndarray:
    """Collective. Of the points at these ascending global indices."""
    local = indices - engine.shard.start
    mine = local[(local >= 0) & (local < engine.shard.n_rows)]
    return np.concatenate(comm.allgather(engine.states[mine]))


def _seeds(engine: Engine, params: Params, indices: np.ndarray, comm: Comm) -> np.ndarray:
    """Collective. What these points have beyond their means and the noise."""
    rows = engine.shard.pick(indices, comm)
    seeds = np.zeros_like(rows)
    for seed, row, state in zip(seeds, rows, _states_at(engine, indices, comm), strict=True):
        mean = np.abs(params.weights[state[state != VACANT]]).max(axis=0, initial=0)
        np.copyto(seed, row, where=np.abs(row) > mean + 1.5 * params.sigma)
    return seeds


def _neediest(
    lacks: np.ndarray, indices: np.ndarray, count: int, rng: np.random.Generator, comm: Comm
) -> np.ndarray:
    """Collective. Global indices, drawn in proportion to the square of what their points lack."""
    priority = lacks.astype(float) ** 2 / uniforms(rng, indices)
    best = np.argsort(-priority, kind="stable")[:count]
    priority, indices = map(
        np.concatenate, zip(*comm.allgather((priority[best], indices[best])), strict=True)
    )
    return np.sort(indices[np.lexsort((indices, -priority))[:count]])


def propose(
    engine: Engine, params: Params, units: grid.Units, rng: np.random.Generator, comm: Comm
) -> Proposals:
    """Collective. A few steps of 2-means on each unit's points, and of EM on the recruits."""
    shard, (n_units, n_features) = engine.shard, params.weights.shape
    wanted = _POINTS_A_UNIT * n_units / max(math.fsum(params.unit_pi), 1)
    rough = stride_for(shard.n_total, min(wanted, max(shard.n_total / 16, _FEW)))
    directions, gains = aligned_zeros(units.weights.shape, np.int16), np.empty(n_units)
    directions[:] = rng.integers(-1023, 1024, engine.width)
    recruits = np.zeros((most_moves(engine.settings), n_features), np.float32)
    totals = np.empty((2 * n_units + len(recruits), 2, n_features), np.int32)
    summed, counts = totals[2 * n_units :].swapaxes(0, 1)
    ceiling = grid.LIMIT / float(units.scale)
    for step, first in enumerate(rng.integers(rough, size=_STEPS).tolist()):
        stride = rough if step + 1 < _STEPS else stride_for(shard.n_total, wanted)
        batch, totals[:] = range(first % stride, shard.n_total, stride), 0
        outsiders = replace(params, weights=recruits, pi=np.asarray(params.pi.mean()))
        probe = Probe(directions, grid.pack(outsiders, engine.family, ceiling))
        lacks, won = engine.probe(units, batch, probe, totals)
        _compare(comm.allreduce(totals), float(units.nat), directions, gains)
        if step:
            recruits[:] = (summed / float(units.scale) + recruits / 4) / (counts + 1 / 4)
        else:
            mine = shard.start + np.array(engine.mine(batch), int)
            seeds = _seeds(engine, params, _neediest(lacks, mine, len(recruits), rng, comm), comm)
            recruits[: len(seeds)] = np.clip(seeds, -ceiling, ceiling)
    won = comm.allreduce(won)
    if stride < 3:  # scored on the points that they were fitted to, each weight gains σ² by chance
        won -= np.count_nonzero(counts, axis=1) * (units.nat // 2)
    halves = totals[: 2 * n_units].reshape(n_units, 2, 2, n_features)
    support = np.append(halves[:, :, 1].max(axis=2).min(axis=1), counts.max(axis=1))
    gains = np.append(gains, won) * stride * (support >= _LEAST_SUPPORT)
    states = _states_at(engine, np.array(batch, int), comm)
    return Proposals(gains, halves, recruits, counts, states, stride)
