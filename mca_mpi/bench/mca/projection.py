"""A cost model for rank counts that are not at hand. Its results are projections."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from mca_mpi.bench.mca.workload import Row, Timer, Workload
from mca_mpi.mca.published.schedule import with_noise
from mca_mpi.parallel import Comm

_RANKS = (1, 2, 64, 1024)
_ON_EVERY_RANK = ("packing", "m-step")


@dataclass(frozen=True)
class Network:
    """Assumed, not measured."""

    latency: float = 5e-6
    bytes_a_second: float = 12.5e9
    ranks_a_node: int = 64
    local_bytes_a_second: float = 2e9
    """Between the ranks of a node, each, while all of them copy."""

    def seconds(self, messages: list[int], ranks: int) -> float:
        """Allreduces as reduce-scatter and allgather, first within nodes and then between them."""
        local = min(ranks, self.ranks_a_node)
        nodes = math.ceil(ranks / local)
        a_byte = (1 - 1 / local) / self.local_bytes_a_second + (1 - 1 / nodes) / self.bytes_a_second
        return sum(2 * (self.latency * math.log2(ranks) + size * a_byte) for size in messages)


class _Recorder(Comm):
    """One process that notes the size of each collective that it is asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[int] = []

    def allreduce(self, array: np.ndarray, op: Any = "sum") -> np.ndarray:
        self.messages.append(array.nbytes)
        return array

    def sum_before(self, count: int) -> int:
        self.messages.append(8)
        return 0


def projection(work: Workload, n_points: int, network: Network) -> dict[str, list[Row]]:
    """Project an iteration on `n_points` from one core's times and the real message sizes."""
    recorder = _Recorder()
    shard = work.shard(recorder)
    params = work.trained or work.train(shard, recorder).params
    timer = Timer(work.learner(shard, recorder), params).repeat(work.repeats - 1)
    recorder.messages.clear()
    timer.tick()
    messages = [*recorder.messages, 16]  # and the agreement on whether to stop
    stages = timer.stages()
    repeated = sum(stages[stage] for stage in _ON_EVERY_RANK)
    a_point = (sum(stages.values()) - repeated) / shard.n_total
    if work.settings.method == "published":
        begun = time.perf_counter()
        with_noise(params, 0, work.settings, shard)
        repeated += time.perf_counter() - begun
    table: list[Row] = []
    for ranks in _RANKS:
        parts = {"points, ms": 1e3 * a_point * math.ceil(n_points / ranks)}
        parts |= {"on every rank, ms": 1e3 * repeated}
        parts |= {"messages, ms": 1e3 * network.seconds(messages, ranks)}
        total = sum(parts.values())
        gain = 1e3 * (a_point * n_points + repeated) / total
        table.append({"ranks": ranks, **parts, "iteration, ms": total, "projected speed-up": gain})
    sizes = {"collectives an iteration": len(messages), "MB in all": sum(messages) / 1e6}
    return {"messages": [sizes], "projection": table}
