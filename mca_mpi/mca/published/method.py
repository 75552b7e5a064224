"""The published method, as `mca.method.Method` describes one."""

from mca_mpi.mca.published.cpu.engine import CpuEngine
from mca_mpi.mca.published.cuda import engine as cuda
from mca_mpi.mca.published.engine import Engine
from mca_mpi.mca.published.learner import Learner
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm


def e_step(shard: Shard, settings: Settings, hardware: Hardware, slot: int = 0) -> Engine:
    if hardware.device == "cpu":
        return CpuEngine(shard, settings, hardware.threads)
    return cuda.CudaEngine(shard, settings, slot)


def learner(e_step: Engine, comm: Comm) -> Learner:
    return Learner(e_step, comm)


def device_name(settings: Settings, hardware: Hardware) -> str:
    return "cpu" if hardware.device == "cpu" else cuda.device_name(settings)
