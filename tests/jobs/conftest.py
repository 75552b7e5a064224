"""A real one-node SLURM, on the loopback of a network namespace of its own."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.runs import wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=64 RealMemory=80000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "unshare", "nsenter", "ip")
# Name lookup ignores an interface whose only address is 127.0.0.1.
NAMESPACE = (
    "hostname localhost && ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo && cat"
)


class Slurm:
    def __init__(self, holder, home):
        self.enter = ["nsenter", "--target", str(holder.pid), "--net", "--uts"]
        self.env = os.environ | {"SLURM_CONF": str(home / "slurm.conf"), "PYTHON": sys.executable}
        self.env["PATH"] += ":/usr/sbin"

    def __call__(self, *command, cwd=None):
        return subprocess.run(
            [*self.enter, *map(str, command)],
            **{"env": self.env, "cwd": cwd, "capture_output": True, "text": True},
            **{"input": "", "timeout": 100},
        )

    def submit(self, *arguments, cwd):
        done = self("sbatch", "--parsable", *arguments, cwd=cwd)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def states(self, job):
        return set(self("squeue", "-h", "-t", "all", "-j", job, "-o", "%T").stdout.split())

    def final_states(self, job, seconds=240):
        def ended():
            states = self.states(job)
            return not states & {"PENDING", "RUNNING", "COMPLETING"} and states

        return wait_until(ended, seconds, pause=0.3)


@pytest.fixture(scope="session")
def slurm():
    path = os.environ["PATH"] + ":/usr/sbin"
    if absent := [name for name in PROGRAMS if not shutil.which(name, path=path)]:
        pytest.skip(f"needs Debian's slurm-wlm, munge and iproute2: {absent[0]} is not installed")
    if os.geteuid() != 0:
        pytest.skip("only root can start SLURM's daemons")
    with ExitStack() as stack:

        def start(command, **options):
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.terminate)
            return process

        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for the sockets
        home.chmod(0o755)
        (home / "slurm.conf").write_text(CONFIG.format(home=home))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"PATH": path}}
        holder = start(["unshare", "--net", "--uts", "sh", "-c", NAMESPACE], **pipes)
        assert holder.stdout.readline(), "cannot make a network namespace"
        cluster = Slurm(holder, home)
        quiet = {"env": cluster.env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        cluster("mungekey", f"--keyfile={home}/munge.key")
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        munged = ["munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files]
        start([*cluster.enter, *munged], **quiet)
        wait_until((home / "munge.socket").exists, 30)
        for daemon in ("slurmctld", "slurmd"):
            start([*cluster.enter, daemon, "-D"], **quiet)
        wait_until(lambda: "idle" in cluster("sinfo", "-h", "-o", "%T").stdout, 60, pause=0.3)
        yield cluster
        cluster("scancel", "--user=root", "--full", "--signal=KILL")
        cluster("scancel", "--user=root")
        wait_until(lambda: not cluster("squeue", "-h").stdout, 60, pause=0.3)
