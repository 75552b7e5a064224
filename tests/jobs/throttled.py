"""The projection beside real runs on two test hosts, whose links are slowed by `tc`.

python -m tests.jobs.throttled IMAGES PATCHES MBIT,...      # as root, on two idle cores
"""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from mca_mpi.bench.mca import projection, study
from mca_mpi.bench.mca.played import Cast
from mca_mpi.parallel import Comm, launch
from mca_mpi.workflows.call import Call
from tests.jobs.hosts import Hosts

LATENCY = 30e-6
PAYLOAD = 1448 / 1514
"""Of an Ethernet frame, which is what `tc` counts."""


def cases(images, patches, comm):
    """The published method starts from a model that search has learnt."""
    options = {"preset": "fast", "patches": int(patches), "iterations": 12}
    work = study._workload(Call(study.STUDY, options | {"comm": comm}, [images]))
    shard = work.shard(comm)
    trained = work.train(shard, comm).params
    for method, start in (("search", None), ("published", trained)):
        yield method, replace(work, settings=work.settings_for(method)), shard, start


def on_the_hosts(images, patches):
    comm, found = launch.world(), {}
    for method, work, shard, start in cases(images, patches, comm):
        (run,) = projection.in_turns([partial(projection.steps, work, shard, comm, start)], 1)
        found[method] = sum(step.on_rows + step.other for step in run)
    if comm.is_root:
        print(json.dumps(found))


def compare(images, patches, rates):
    played = {
        method: projection.in_turns([projection.played(work, shard, start, Cast(1, 2))], 3)[0]
        for method, work, shard, start in cases(images, patches, Comm())
    }
    with ExitStack() as stack:
        hosts = Hosts(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        for rate in map(float, rates.split(",")):
            limit = f"tc qdisc replace dev eth0 root tbf rate {rate}mbit burst 32kb latency 1s"
            for name in "ab":
                subprocess.run([*hosts.enter(name), *limit.split()], check=True, timeout=30)
            command = [*hosts.mpirun("ab", Path.cwd()), "-m", __spec__.name, images, patches]
            real = json.loads(subprocess.check_output(command, timeout=1800))
            network = projection.Network(LATENCY, rate * 1e6 / 8 * PAYLOAD, ranks_a_node=1)
            for method, one in played.items():
                sending = sum(network.seconds(step.messages, 2) for step in one)
                total = sum(step.on_rows + step.other for step in one) + sending
                print(
                    f"{method} at {rate:g} Mbit/s: projected {total:.2f} s ({sending:.2f} s of "
                    f"messages), real {real[method]:.2f} s, error {total / real[method] - 1:+.1%}",
                    flush=True,
                )


if __name__ == "__main__":
    (compare if len(sys.argv) > 3 else on_the_hosts)(*sys.argv[1:])
