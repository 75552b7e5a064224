"""The search method, as `mca.method.Method` describes one."""

from typing import Any

from mca_mpi.errors import InputError
from mca_mpi.mca.search.engine import Engine
from mca_mpi.mca.search.learner import Learner
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm


def e_step(shard: Shard, settings: Settings, hardware: Hardware, slot: int = 0) -> Engine:
    device_name(settings, hardware)
    return Engine(shard, settings, hardware.threads)


def learner(e_step: Any, comm: Comm) -> Learner:
    return Learner(e_step, comm)


def device_name(settings: Settings, hardware: Hardware) -> str:
    if hardware.device != "cpu":
        raise InputError("--method search runs on the CPU alone: leave out --device cuda")
    return "cpu"
