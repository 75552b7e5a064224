"""Strong and weak scaling, over ranks and over the threads of one rank."""

from dataclasses import replace

import numpy as np

from mca_mpi.bench.mca.workload import Row, Timer, Workload
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from mca_mpi.parallel.launch import usable_cores


def _doublings(most: int) -> list[int]:
    return sorted({1 << power for power in range(most.bit_length())} | {most})


def scaling(work: Workload, comm: Comm) -> dict[str, list[Row]]:
    """Collective. Every set-up takes turns with the one-core case, so that drift cancels.

    Ranks also learn from their rows each alone, at the same time: what the cores themselves allow.
    """
    params = work.trained or work.train(work.shard(comm), comm).params
    cores = comm.broadcast(usable_cores())
    layouts = [("ranks", count, 1) for count in _doublings(comm.size)[1:]]
    layouts += [("threads", 1, count) for count in _doublings(cores)[1:]]
    alone = Timer(work.learner(work.shard(Comm()), Comm()), params) if comm.is_root else None
    table: list[Row] = []
    for kind, ranks, threads in layouts:
        for mode, factor in (("strong", 1), ("weak", ranks * threads)):
            sized = replace(work, n_points=work.n_points * factor)
            with comm.first(ranks) as part:
                if part is None:
                    continue
                shard = sized.shard(part)
                timer = Timer(sized.learner(shard, part, threads), params)
                apart = None
                if ranks > 1:
                    own = Shard.of(shard.rows, Comm(), shard.missing)
                    apart = Timer(sized.learner(own, Comm()), params)
                for _ in range(work.repeats):
                    if alone:
                        alone.tick()
                    timer.tick()
                    if apart:
                        apart.tick()
                slowest = apart and float(np.median(np.max(part.allgather(apart.seconds), axis=0)))
            if alone:
                one, fastest, alone.seconds = alone.typical, min(alone.seconds), []
                gain = factor * one / timer.typical
                row = {"scaling": mode, "over": kind, "cores": ranks * threads, "N": sized.n_points}
                row |= {"one core, s": one, "iteration, s": timer.typical, "speed-up": gain}
                row |= {"of the fastest repeats": factor * fastest / min(timer.seconds)}
                table.append(row | {"with no messages": slowest and factor * one / slowest})
    return {"scaling": table}
