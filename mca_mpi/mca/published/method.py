"""The published method, as `mca.method.Method` describes one."""

from mca_mpi.mca.method import EStep
from mca_mpi.mca.params import Step
from mca_mpi.mca.published.cpu.engine import CpuEngine
from mca_mpi.mca.published.cuda import engine as cuda
from mca_mpi.mca.published.learner import Learner
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm


def e_step(shard: Shard, settings: Settings, hardware: Hardware, slot: int = 0) -> EStep:
    if hardware.device == "cpu":
        return CpuEngine(shard, settings, hardware.threads)
    return cuda.CudaEngine(shard, settings, slot)


def learner(e_step: EStep, comm: Comm) -> Learner:
    return Learner(e_step, comm)


def device_name(settings: Settings, hardware: Hardware) -> str:
    return "cpu" if hardware.device == "cpu" else cuda.device_name(settings)


def warning(last: Step, n_points: int) -> str | None:
    """Where most points want more than γ causes, π and the cut drive each other up."""
    if 3 * last.n_used >= n_points:
        return None
    return (
        f"the cut kept only {last.n_used:,} of {n_points:,} points, so σ and π describe few of "
        "them: raise --max-active, or set --cut to none"
    )
