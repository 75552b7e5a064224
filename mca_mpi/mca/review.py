"""During a fit: which values are outliers under the model as it now is."""

from dataclasses import replace

import numpy as np

from mca_mpi.data.rows import BLOCK_VALUES, agreeing
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import EVIDENCE
from mca_mpi.mca.outliers import suspects
from mca_mpi.mca.outliers.deviances import deviances
from mca_mpi.mca.outliers.marks import own_marks
from mca_mpi.mca.params import LEAST_LIMIT, FitState, Params
from mca_mpi.mca.search.engine import Engine
from mca_mpi.mca.search.schedule import stride_for
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm, on_root, spans
from mca_mpi.parallel.threads import share_out

_SAMPLE_VALUES, _FEWEST_ROWS = 1 << 16, 512
_PRIOR_VALUES = 8
"""So many values with the usual deviance are added to each column's."""
_STEP = 1 / 64  # nats. Multiples of it add exactly.


def _limits(engine: Engine, params: Params, visited: range, comm: Comm) -> np.ndarray:
    """Where a column's values lose more than the noise says, its limit is that much higher."""
    shard, width = engine.shard, params.n_features
    stride = stride_for(len(visited), max(_SAMPLE_VALUES // width, _FEWEST_ROWS))
    mine, sums = engine.mine(visited[::stride]), np.zeros((2, width))
    every = np.full(width, -np.inf)
    with agreeing(shard.rows, comm):
        for it in deviances(shard.rows, mine, *engine.remembered(params, mine), params, every):
            steps = np.rint(np.minimum(np.abs(it.nats), 1e9) / _STEP)
            sums += np.bincount(it.columns, steps, width), np.bincount(it.columns, None, width)
    steps, counts = comm.allreduce(sums)
    usual = np.median(steps[counts > 0] / counts[counts > 0]) if counts.any() else 0
    means = _STEP * (steps + _PRIOR_VALUES * usual) / (counts + _PRIOR_VALUES)
    if engine.settings.column_noise:  # In a column of zeros, a usual non-zero is no outlier.
        spreads = engine.survey.deviations * engine.survey.is_mostly_constant / 2
        means = np.maximum(means, np.square(spreads / params.noise.levels(width)) / 2)
    return LEAST_LIMIT * np.maximum(2 * means, 1)


def reviewed(
    state: FitState, engine: Engine, raw: Shard, visited: range, is_lenient: bool, comm: Comm
) -> FitState:
    """Collective. With new limits and marks. The engine has the `raw` rows less the old marks.

    New outliers are looked for in the rows that were `visited`, since only those have states.
    A lenient review spares the values that recur together, whose cause may yet be learnt.
    """
    params, rows, settings = state.params, engine.shard.rows, engine.settings
    if "outlier_limits" not in settings.freeze:
        params = replace(params, outlier_limits=_limits(engine, params, visited, comm))
    limits, every = params.outlier_limits, engine.mine(visited)
    assert limits is not None
    doubtful, found = [own_marks(raw, state.outliers)[:, 0]], [np.zeros((0, 2), int)]

    def scan(_: int, part: slice) -> None:
        some = every[part]
        for it in deviances(rows, some, *engine.remembered(params, some), params, limits):
            doubtful.append(some[it.part].start + some.step * it.rows[it.nats > 0])

    with agreeing(rows, comm):
        share_out(engine.threads, len(every), 1 + len(every) // len(engine.threads), scan)
    index = np.unique(np.concatenate(doubtful))
    if comm.size > 1 and comm.any(len(index) > 0):
        on_root(comm, lambda: warm_up(params, settings))
    with agreeing(rows, comm):
        for part in spans(len(index), params.n_features, BLOCK_VALUES):
            some = raw.rows.block(index[part])
            marks = infer(some, params, settings, EVIDENCE, len(engine.threads)).outliers
            found.append(np.column_stack([index[part][marks[:, 0]], marks[:, 1]]))
    finish = suspects.unrepeated if is_lenient else suspects.gathered
    at, columns = np.vstack(found).T
    return replace(state, params=params, outliers=finish(raw, at, columns, comm))
