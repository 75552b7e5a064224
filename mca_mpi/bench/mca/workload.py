"""The problem that a benchmark works on, and the timing of its iterations."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from mca_mpi.data.rows import dense
from mca_mpi.mca import em
from mca_mpi.mca.engines import open_learner
from mca_mpi.mca.method import Learner
from mca_mpi.mca.params import FitState, Params
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm

Row = dict[str, Any]
_PRODUCT_ROWS = 4096


@dataclass(frozen=True)
class Workload:
    read: Callable[[int, int | str, Comm], Any]
    """Collective: (N, patch size, communicator) -> this rank's rows. A matrix has its own N."""
    n_points: int
    patch_size: int | str
    settings: Settings
    """Its schedule is that of the training before any timing."""
    settings_for: Callable[[str], Settings]
    """The same sizes and cap under either method, with all that it does by default."""
    repeats: int
    device: str = "cpu"
    trained: Params | None = None

    def shard(self, comm: Comm) -> Shard:
        rows, share = self.read(self.n_points, self.patch_size, comm), comm.share(self.n_points)
        if rows.shape[0] != len(share):
            rows = np.resize(dense(rows), (len(share), rows.shape[1]))  # repeats or drops some
        return Shard.of(rows, comm, self.settings.missing)

    def learner(self, shard: Shard, comm: Comm, threads: int = 1) -> Learner:
        timed = replace(self.settings, cut="full")
        return open_learner(shard, timed, Hardware(threads, self.device), comm)

    def train(self, shard: Shard, comm: Comm) -> FitState:
        return em.fit(shard, self.settings, comm, hardware=Hardware(1, self.device))


class Timer:
    """Times iterations from the schedule's end, where the cut is on, that follow one another."""

    def __init__(self, learner: Learner, params: Params) -> None:
        self.learner, self.params = learner, params
        self.seconds: list[float] = []
        self.tick()  # touches the memory, and finds the first cut
        self.seconds.clear()
        learner.e_step.clock.seconds.clear()

    def tick(self) -> None:
        learner = self.learner
        learner.comm.wait()
        learner.comm.any(False)  # a rank may sleep on for a moment after the others have arrived
        begun = time.perf_counter()
        self.params = learner.scheduled(self.params, learner.e_step.settings.n_iterations).params
        self.seconds.append(time.perf_counter() - begun)

    def repeat(self, count: int) -> Self:
        for _ in range(count):
            self.tick()
        return self

    @property
    def typical(self) -> float:
        return median(self.seconds)

    def stages(self) -> dict[str, float]:
        """The mean seconds an iteration in each stage."""
        spent = self.learner.e_step.clock.seconds
        stages = {stage: seconds / len(self.seconds) for stage, seconds in spent.items()}
        return stages | {"other": sum(self.seconds) / len(self.seconds) - sum(stages.values())}


def product_seconds(shard: Shard, weights: np.ndarray) -> float:
    """The yardstick: one single-thread float32 product (N, D)·(D, H), into a buffer in cache."""
    columns = np.ascontiguousarray(weights.T)
    size = min(shard.n_rows, _PRODUCT_ROWS)
    room, out = np.empty((size, shard.n_features), "f4"), np.ones((size, len(weights)), "f4")
    seconds = 0.0
    with threadpool_limits(1):
        for start in range(0, shard.n_rows, size):
            count = min(size, shard.n_rows - start)
            block = shard.rows.read(slice(start, start + count), room[:count])
            begun = time.perf_counter()  # making the rows dense is no part of it
            np.matmul(block, columns, out=out[:count])
            seconds += time.perf_counter() - begun
    return seconds
