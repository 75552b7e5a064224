"""The fit of held-out rows against the time spent learning, for both methods and for peers."""

import math
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mca_mpi.bench.mca import peers
from mca_mpi.bench.mca.workload import Row, Workload, product_seconds
from mca_mpi.data.rows import dense
from mca_mpi.errors import InputError
from mca_mpi.mca import em
from mca_mpi.mca.engines import open_learner
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.integer.engine import MaximumEngine
from mca_mpi.mca.settings import METHODS, Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm

_MOST_HELD_OUT = 2000
_LEAST_SECONDS = 10


def _ours(shard: Shard, settings: Settings) -> Iterator[tuple[int, Params]]:
    learner = open_learner(shard, settings, Hardware(), Comm())
    state = em.first_state(learner)
    for done in range(1, settings.n_iterations + 1):
        state = em.advance(state, learner)
        yield done * shard.n_total, state.params


def _timed(
    steps: Iterator[tuple[int, Any]], score: Callable[[Any], Row], first: float, limit: float
) -> list[Row]:
    """Score after `first` seconds, whenever the time has doubled, and at the end or the limit."""
    table: list[Row] = []
    spent, due, begun = 0.0, first, time.perf_counter()
    for seen, model in steps:
        spent += time.perf_counter() - begun
        row = {"points seen": seen, "seconds": spent}
        if spent >= limit:
            break
        if spent >= due:
            table, due = [*table, row | score(model)], 2 * spent
        begun = time.perf_counter()
    return [*(other for other in table if other["points seen"] < seen), row | score(model)]


def race(work: Workload, comm: Comm) -> dict[str, list[Row]]:
    """On one core. Every MCA model is scored by search, under one cap.

    A peer has as long as the slower method, or ten seconds. A linear code has no evidence, so R²
    stands beside it.
    """
    if work.settings.missing or not MaximumEngine.supports(work.settings):
        raise InputError(
            "--suite race is built for a maximum under Gaussian noise, without --missing"
        )
    rows = dense(work.read(work.n_points, work.patch_size, comm)[: work.n_points])
    if len(rows) < 20:
        raise InputError("--suite race needs at least 20 rows, to hold some out")
    held = np.arange(len(rows)) % max(10, -(-len(rows) // _MOST_HELD_OUT)) == 5
    fresh, rows = rows[held], rows[~held]
    shard, judge = Shard.of(rows, comm), work.settings_for("search")
    weights = np.ones((judge.n_units, shard.n_features), np.float32)
    product = median(product_seconds(shard, weights) for _ in range(work.repeats))
    variance = np.square(fresh - rows.mean(axis=0, dtype=float)).sum()

    def fit(means: np.ndarray) -> float:
        return float(1 - np.square(fresh - means, dtype=float).sum() / variance)

    def as_mca(params: Params) -> Row:
        found = infer(fresh, params, judge, Wanted(marginals=True, means=True))
        causes = float(found.marginals.sum(dtype=float) / len(fresh))
        return {"evidence": float(found.evidence.mean()), "R²": fit(found.means), "causes": causes}

    def as_linear(atoms: np.ndarray) -> Row:
        count = min(max(1, round(runs["search"][-1]["causes"])), shard.n_features)
        means = peers.linear_means(atoms, fresh, count)
        return {"evidence": None, "R²": fit(means), "causes": float(count)}

    runs, absent = {}, list[Row]()
    with threadpool_limits(1):
        for method in METHODS:
            em.compile_kernels(settings := work.settings_for(method), shard.n_features)
            runs[method] = _timed(_ours(shard, settings), as_mca, 0, math.inf)
        limit = max(_LEAST_SECONDS, *(run[-1]["seconds"] for run in runs.values()))
        span = runs["search"][0]["seconds"], limit
        linear = peers.dictionary_learning(rows, judge)
        runs["MiniBatchDictionaryLearning"] = _timed(linear, as_linear, *span)
        try:
            steps = peers.evo(rows, judge)
        except (ImportError, AttributeError, RuntimeError) as error:
            absent.append({"peer": "evo, branch bars_mca", "why": str(error)})
        else:
            runs["evo"] = _timed(steps, as_mca, *span)
    table = [
        {"learner": name, **row, "products": row["seconds"] / product}
        for name, run in runs.items()
        for row in run
    ]
    return {"race": table} | ({"absent": absent} if absent else {})
