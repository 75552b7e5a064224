"""The projection beside real runs on two test hosts, whose links are slowed by `tc`.

python -m tests.jobs.throttled IMAGES PATCHES MBIT,...      # as root, on two idle cores
"""

import json
import pickle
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
from mca_mpi.parallel.comm import Transfer
from mca_mpi.workflows.call import Call
from tests.jobs.hosts import Hosts

LATENCY = 30e-6
PAYLOAD = 1448 / 1514
"""Of an Ethernet frame, which is what `tc` counts."""


class Blocking(Comm):
    """No message travels during a visit."""

    def start_exchange(self, array, sizes):
        return Transfer(super().start_exchange(array, sizes).result())


def workload(images, patches, comm):
    options = {"preset": "fast", "patches": int(patches), "iterations": 12, "comm": comm}
    work = study._workload(Call(study.STUDY, options, [images]))
    return work, work.shard(comm)


def cases(work, trained):
    """The published method starts from a model that search has learnt."""
    for method, start in (("search", None), ("published", trained)):
        yield method, replace(work, settings=work.settings_for(method)), start


def on_the_hosts(images, patches, _, model):
    comm, found = launch.world(), {}
    trained = pickle.loads(Path(model).read_bytes())
    given, shard = workload(images, patches, comm)
    for method, work, start in cases(given, trained):
        ways = {method: comm} | ({"blocking": Blocking(comm)} if method == "search" else {})
        runs = [partial(projection.steps, work, shard, it, start) for it in ways.values()]
        for name, run in zip(ways, projection.in_turns(runs, 1), strict=True):
            found[name] = sum(it.on_rows for it in run), sum(it.other for it in run)
    if comm.is_root:
        print(json.dumps(found))


def compare(images, patches, rates):
    given, shard = workload(images, patches, Comm())
    trained = given.train(shard, Comm()).params
    played = {
        method: projection.in_turns([projection.played(work, shard, start, Cast(1, 2))], 1)[0]
        for method, work, start in cases(given, trained)
    }
    with ExitStack() as stack:
        hosts = Hosts(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        (model := hosts.home / "model").write_bytes(pickle.dumps(trained))
        for rate in map(float, rates.split(",")):
            limit = f"tc qdisc replace dev eth0 root tbf rate {rate}mbit burst 32kb latency 1s"
            for name in "ab":
                subprocess.run([*hosts.enter(name), *limit.split()], check=True, timeout=30)
            command = [*hosts.mpirun("ab", Path.cwd()), "-m", __spec__.name, *sys.argv[1:], model]
            real = json.loads(subprocess.check_output(command, timeout=1800))
            network = projection.Network(LATENCY, rate * 1e6 / 8 * PAYLOAD, ranks_a_node=1)
            for method, one in played.items():
                sending = sum(network.seconds(step.messages, 2) for step in one)
                ours = sum(it.on_rows for it in one), sum(it.other for it in one) + sending
                (rows, rest), error = real[method], sum(ours) / sum(real[method]) - 1
                print(
                    f"{method} at {rate:g} Mbit/s, seconds on rows + the rest: "
                    f"projected {ours[0]:.2f} + {ours[1]:.2f}, real {rows:.2f} + {rest:.2f}; "
                    f"error {error:+.1%}, of the rest alone {ours[1] / rest - 1:+.1%}",
                    flush=True,
                )
            sent = [it for step in played["search"] for it in step.messages]
            bare = [it._replace(cover=0) for it in sent]
            rows, rest = (a - b for a, b in zip(real["blocking"], real["search"], strict=True))
            saved = network.seconds(bare, 2) - network.seconds(sent, 2)
            print(f"the overlap saves: projected {saved:.2f}, real {rows:.2f} + {rest:.2f}")


if __name__ == "__main__":
    (compare if len(sys.argv) == 4 else on_the_hosts)(*sys.argv[1:])
