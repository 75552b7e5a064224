"""A cost model for rank counts that are not at hand. Its results are projections."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mca_mpi.bench.mca.workload import Row, Timer, Workload
from mca_mpi.errors import InputError
from mca_mpi.mca.published.schedule import with_noise
from mca_mpi.mca.settings import METHODS
from mca_mpi.parallel import Comm

_RANKS = (1, 2, 64, 1024)
_ON_EVERY_RANK = ("packing", "m-step")


class Message(NamedTuple):
    size: int
    near: int = 2
    """How often these bytes go round the ranks of a node."""
    far: int = 2
    """How often they go round the nodes."""


@dataclass(frozen=True)
class Network:
    """Assumed, not measured."""

    latency: float = 5e-6
    bytes_a_second: float = 12.5e9
    ranks_a_node: int = 64
    local_bytes_a_second: float = 2e9
    """Between the ranks of a node, each, while all of them copy."""

    def seconds(self, messages: list[Message], ranks: int) -> float:
        """An Allreduce is a reduce-scatter and an allgather, within nodes and between them."""
        local = min(ranks, self.ranks_a_node)
        nodes = math.ceil(ranks / local)

        def half(size: int, count: int, speed: float) -> float:
            return self.latency * math.log2(count) + size * (1 - 1 / count) / speed

        return sum(
            near * half(size, local, self.local_bytes_a_second)
            + far * half(size, nodes, self.bytes_a_second)
            for size, near, far in messages
        )


class _Recorder(Comm):
    """One process that notes each collective that it is asked for."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[Message] = []

    def allreduce(self, array: np.ndarray, op: str = "sum") -> np.ndarray:
        self.messages.append(Message(array.nbytes))
        return array

    def reduce_scatter(self, array: np.ndarray, sizes: list[int]) -> np.ndarray:
        self.messages.append(Message(array.nbytes, near=1))
        return array

    def allgather_array(self, array: np.ndarray, sizes: list[int]) -> None:
        self.messages.append(Message(array.nbytes, near=1, far=0))

    def sum_before(self, count: int) -> int:
        self.messages.append(Message(8))
        return 0


def _project(work: Workload, n_points: int, network: Network) -> tuple[Row, list[Row]]:
    recorder, method = _Recorder(), {"method": work.settings.method}
    shard = work.shard(recorder)
    learner = work.learner(shard, recorder)
    params = learner.start(work.trained or work.train(shard, recorder).params)
    timer = Timer(learner, params).repeat(work.repeats - 1)
    recorder.messages.clear()
    timer.tick()
    messages = [*recorder.messages, Message(16)]  # and the agreement on whether to stop
    stages = timer.stages()
    repeated, update = sum(stages[it] for it in _ON_EVERY_RANK), stages.get("shared m-step", 0.0)
    a_point = (sum(stages.values()) - repeated - update) / shard.n_total
    if work.settings.method == "search":
        n_points = shard.n_total  # the number of its batches depends on N
    else:
        with_noise(params, 0, work.settings, shard)  # loads its kernel
        begun = time.perf_counter()
        with_noise(params, 0, work.settings, shard)
        repeated += time.perf_counter() - begun
    most_sharing = network.ranks_a_node if any(it.near == 1 for it in messages) else 1
    table: list[Row] = []
    for ranks in _RANKS:
        parts = {"points, ms": 1e3 * a_point * math.ceil(n_points / ranks)}
        parts |= {"update of W, ms": 1e3 * update / min(ranks, most_sharing)}
        parts |= {"on every rank, ms": 1e3 * repeated}
        parts |= {"messages, ms": 1e3 * network.seconds(messages, ranks)}
        total = sum(parts.values())
        gain = 1e3 * (a_point * n_points + update + repeated) / total
        result = {"iteration, ms": total, "projected speed-up": gain}
        table.append({**method, "N": n_points, "ranks": ranks, **parts, **result})
    size = sum(message.size for message in messages) / 1e6
    return {**method, "collectives an iteration": len(messages), "MB in all": size}, table


def projection(work: Workload, n_points: int, network: Network) -> dict[str, list[Row]]:
    """Project an iteration on `n_points` from one core's times and the real message sizes.

    The workload's own method comes first, and then the other, if it can learn this model.
    """
    works = [work]
    for method in {*METHODS} - {work.settings.method} if work.device == "cpu" else ():
        with suppress(InputError):
            works.append(replace(work, settings=work.settings_for(method)))
    messages, tables = zip(*(_project(it, n_points, network) for it in works), strict=True)
    return {"messages": list(messages), "projection": [row for rows in tables for row in rows]}
