"""A cost model for rank counts that are not at hand. Its results are projections.

A rank's work and the size of every message are measured, on played ranks. The network is assumed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from mca_mpi.bench.mca.played import Cast, Log, Message, Played
from mca_mpi.bench.mca.workload import Row, Workload
from mca_mpi.data.preprocess.signs import Split
from mca_mpi.data.rows import Compressed, RowSource
from mca_mpi.errors import InputError
from mca_mpi.mca.engines import open_learner
from mca_mpi.mca.params import FitState, Params
from mca_mpi.mca.search.learner import Learner as SearchLearner
from mca_mpi.mca.settings import METHODS, Hardware
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm

_CASES = (2, 1), (64, 1), (1024, 100)
"""Ranks, and how many times the workload's rows they have."""
_MOST_PLAYED = 64
_NOT_ON_ROWS = ("packing", "threshold", "allreduce", "shared m-step", "m-step", "recycling")


@dataclass(frozen=True)
class Network:
    """Assumed, not measured."""

    latency: float = 5e-6
    bytes_a_second: float = 12.5e9
    ranks_a_node: int = 64
    local_bytes_a_second: float = 2e9
    """Between the ranks of a node, each, while all of them copy."""

    def seconds(self, messages: list[Message], ranks: int) -> float:
        """Only the time between nodes can hide behind work. Within one, the core itself copies."""
        local = min(ranks, self.ranks_a_node)
        nodes = math.ceil(ranks / local)

        def half(size: int, count: int, speed: float) -> float:
            return self.latency * math.log2(count) + size * (1 - 1 / count) / speed if size else 0

        return sum(
            half(near, local, self.local_bytes_a_second)
            + max(half(far, nodes, self.bytes_a_second) - cover, 0)
            for near, far, cover in messages
        )


class Step(NamedTuple):
    """A rank's record of a pass, or of the moves of units that follow each."""

    on_rows: float
    other: float
    """Seconds. On real ranks, the `other` ones include the messages."""
    messages: list[Message]


Run = Callable[[], Iterator[Step]]


def steps(
    work: Workload, shard: Shard, comm: Comm, start: Params | None, growth: int = 1
) -> Iterator[Step]:
    """Collective. A whole run; or from `start`, two iterations that have both noise and a cut.

    A pass has as many batches as it would have with `growth` times the rows.
    """
    learner = open_learner(shard, work.settings, Hardware(1), comm)
    if isinstance(learner, SearchLearner):
        learner.rows_a_row = growth
    params, length = learner.start(start), work.settings.n_iterations
    learner.resume(FitState(params, (), np.zeros(params.n_units)))
    log, clock = comm.log if isinstance(comm, Played) else Log(), learner.e_step.clock

    def begin() -> float:
        log.messages, log.seconds = [], 0.0
        clock.seconds.clear()
        clock.restart()
        return perf_counter()

    def since(begun: float) -> Step:
        on_rows = sum(it for stage, it in clock.seconds.items() if stage not in _NOT_ON_ROWS)
        return Step(on_rows, perf_counter() - begun - log.seconds - on_rows, log.messages)

    for iteration in [length // 2] * 2 if start else range(length):
        begun, update = begin(), learner.scheduled(params, iteration)
        comm.any(False)  # whether to stop
        yield since(begun)
        begun, update = begin(), update if start else learner.refined(update, iteration)
        yield since(begun)
        if update.is_last:
            break
        params = update.params


def in_turns(runs: list[Run], repeats: int) -> list[list[Step]]:
    """The median steps of each. They take turns at every step, so that drift cancels."""
    timed = [list(zip(*(run() for run in runs), strict=False)) for _ in range(repeats)]
    medians = np.median([[[it[:2] for it in turn] for turn in repeat] for repeat in timed], axis=0)
    return [
        [Step(rows, other, it.messages) for (rows, other), it in zip(times, first, strict=True)]
        for times, first in zip(medians.swapaxes(0, 1), zip(*timed[0], strict=True), strict=True)
    ]


def _part(rows: RowSource, span: slice) -> RowSource:
    """In the same form, so that they cost as much to read."""
    if isinstance(rows, Split):
        return Split(rows.source[span])
    return rows.block(span) if isinstance(rows, Compressed) else rows[span]


def played(work: Workload, shard: Shard, start: Params | None, cast: Cast, growth: int = 1) -> Run:
    """That of one rank of the cast, each of which has its share of the shard."""

    def rank(comm: Comm) -> Iterator[Step]:
        share = comm.share(shard.n_total)
        own = Shard.of(_part(shard.rows, slice(share.start, share.stop)), comm, shard.missing)
        return steps(work, own, comm, start, growth)

    _, again = cast.play(lambda comm: list(rank(comm)))
    return lambda: rank(again())


def cast_for(ranks: int, growth: int, network: Network) -> Cast:
    """With as many rows each as the real ranks would have of `growth` times the data, if it can."""
    size, n_hosts = min(math.ceil(ranks / growth), _MOST_PLAYED), 1 + (ranks > network.ranks_a_node)
    return Cast(size // n_hosts, n_hosts)


def projected(alone: list[Step], one: list[Step], ranks: int, growth: int, network: Network) -> Row:
    """Steps that begin with a pass, on so many ranks and times the rows, from `one` played rank."""
    # Units are moved by a sample of the rows, which does not grow with them.
    rows, share = np.resize([growth, 1], len(alone)), cast_for(ranks, growth, network).size / ranks
    messages = [message for step in one for message in step.messages]
    parts = {
        "rows, ms": 1e3 * share * (rows @ [step.on_rows for step in one]),
        "other work, ms": 1e3 * sum(step.other for step in one),
        "messages, ms": 1e3 * network.seconds(messages, ranks),
    }
    before = 1e3 * (rows @ [step.on_rows for step in alone] + sum(step.other for step in alone))
    sent = {"messages": len(messages), "MB": sum(it.near for it in messages) / 1e6}
    gain = before / sum(parts.values())
    return {"one rank, ms": before, **parts, **sent, "projected speed-up": gain}


def _project(work: Workload, network: Network) -> list[Row]:
    shard, method = work.shard(Comm()), work.settings.method
    spans, start = {"last pass": slice(-2, -1), "whole run": slice(None)}, None
    if method == "published":  # whose iterations are all alike
        spans = {"iteration": slice(-2, -1)}
        start = work.trained or work.train(shard, Comm()).params
    run_alone = partial(steps, work, shard, Comm(), start)
    list(run_alone())  # so that the threads find the kernels loaded
    runs = [played(work, shard, start, cast_for(*it, network), it[1]) for it in _CASES]
    alone, *others = in_turns([run_alone, *runs], work.repeats)
    return [
        {"method": method, "of": name, "N": shard.n_total * growth, "ranks": ranks}
        | projected(alone[part], one[part], ranks, growth, network)
        for name, part in spans.items()
        for (ranks, growth), one in zip(_CASES, others, strict=True)
    ]


def projection(work: Workload, network: Network) -> dict[str, list[Row]]:
    """Of ranks on CPUs. The workload's own method comes first, then the other if it can."""
    table, own = [], work.settings.method
    for method in [own, *({*METHODS} - {own})]:
        try:
            settings = work.settings_for(method)
        except InputError:
            continue
        table += _project(replace(work, settings=settings), network)
    return {"projection": table}
