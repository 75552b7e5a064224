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
    """Score after `first` seconds, whenever the time has grown by half, and at the end."""
    table: list[Row] = []
    spent, due, begun = 0.0, first, time.perf_counter()
    for seen, model in steps:
        spent += time.perf_counter() - begun
        row = {"points seen": seen, "seconds": spent}
        if spent >= limit:
            break
        if spent >= due:
            table, due = [*table, row | score(model)], 1.5 * spent
        begun = time.perf_counter()
    return [*(other for other in table if other["points seen"] < seen), row | score(model)]


def _sooner(runs: dict[str, list[Row]], peer: str) -> Row:
    """None where search never gets there."""
    best = max(runs[peer], key=lambda row: row["R²"])
    found = {"peer": peer, "its best R²": best["R²"], "its seconds": best["seconds"]}
    for column, label in (("R²", "times sooner"), ("R² by pursuit", "with its coder")):
        ours = next(
            (row["seconds"] for row in runs["search"] if (row[column] or -math.inf) >= best["R²"]),
            None,
        )
        found[label] = ours and best["seconds"] / ours
    return found


def race(work: Workload, comm: Comm) -> dict[str, list[Row]]:
    """On one core. Every MCA model is scored by search, under one cap.

    A peer has as long as our slowest method, or ten seconds. A linear code has no evidence, so R²
    stands beside it: by orthogonal matching pursuit, with as many atoms as search has causes.
    """
    if work.settings.missing or work.settings.noise_model != "gaussian":
        raise InputError("--suite race is built for Gaussian noise, without --missing")
    is_original = not work.settings.prior.is_graded and work.settings.combine == "max"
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

    def by_pursuit(atoms: np.ndarray, causes: float, offsets: np.ndarray | float = 0) -> float:
        count = min(max(1, round(causes)), shard.n_features)
        return fit(peers.linear_means(atoms, fresh - offsets, count) + offsets)

    def as_mca(params: Params) -> Row:
        found = infer(fresh, params, judge, Wanted(marginals=True, means=True))
        causes = float(found.marginals.sum(dtype=float) / len(fresh))
        linear = (
            by_pursuit(params.weights, causes, params.offsets) if params.rule.additive else None
        )
        scores = {"evidence": float(found.evidence.mean()), "R²": fit(found.means)}
        return scores | {"R² by pursuit": linear, "causes": causes}

    def as_linear(atoms: np.ndarray) -> Row:
        found = by_pursuit(atoms, causes := runs["search"][-1]["causes"])
        return {
            "evidence": None,
            "R²": found,
            "R² by pursuit": found,
            "causes": float(max(1, round(causes))),
        }

    runs, absent, sooner = dict[str, list[Row]](), list[Row](), list[Row]()
    others: list[tuple[str, Callable, Callable]] = [
        ("MiniBatchDictionaryLearning", peers.dictionary_learning, as_linear)
    ]
    others += [("SPAMS", peers.spams, as_linear)] + [("evo", peers.evo, as_mca)] * is_original
    with threadpool_limits(1):
        for method in METHODS if is_original else ["search"]:
            em.compile_kernels(settings := work.settings_for(method), shard.n_features)
            runs[method] = _timed(_ours(shard, settings), as_mca, 0, math.inf)
        limit = max(_LEAST_SECONDS, *(run[-1]["seconds"] for run in runs.values()))
        for name, runner, score in others:
            try:
                steps = runner(rows, judge)
            except (ImportError, AttributeError, RuntimeError) as error:
                absent.append({"peer": name, "why": str(error)})
            else:
                with threadpool_limits(1):  # it may have brought a library of its own
                    runs[name] = _timed(steps, score, runs["search"][0]["seconds"] / 2, limit)
                sooner.append(_sooner(runs, name))
    table = [
        {"learner": name, **row, "products": row["seconds"] / product}
        for name, run in runs.items()
        for row in run
    ]
    return {"race": table, "sooner": sooner} | ({"absent": absent} if absent else {})
