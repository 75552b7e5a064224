"""The one place that chooses an engine: a fast path if one supports the model, else the general."""

from mca_mpi.errors import InputError
from mca_mpi.mca.method import EStep, Learner
from mca_mpi.mca.params import FitState
from mca_mpi.mca.published import engine as published
from mca_mpi.mca.published import learner as published_learner
from mca_mpi.mca.published.cpu.engine import CpuEngine
from mca_mpi.mca.published.cuda import engine as cuda
from mca_mpi.mca.search import engine as general
from mca_mpi.mca.search import learner as search_learner
from mca_mpi.mca.search.graded.engine import GradedEngine
from mca_mpi.mca.search.graded.learner import GradedLearner
from mca_mpi.mca.search.integer.engine import MaximumEngine
from mca_mpi.mca.search.integer.poisson import PoissonEngine
from mca_mpi.mca.search.integer.summed import SumEngine
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm, together

_FAST_PATHS = MaximumEngine, SumEngine, PoissonEngine


def device_name(settings: Settings, hardware: Hardware) -> str:
    """InputError if the device is not there, or does not support these settings."""
    if hardware.device == "cpu":
        return "cpu"
    if settings.method == "search":
        raise InputError("--method search runs on the CPU alone: leave out --device cuda")
    return cuda.device_name(settings)


def local_e_step(
    shard: Shard, settings: Settings, hardware: Hardware, slot: int = 0
) -> published.Engine | general.Engine:
    """`slot` is this rank's number on its host, by which the ranks take its GPUs in turn."""
    if hardware.device != "cpu" and settings.method == "published":
        return cuda.CudaEngine(shard, settings, slot)
    if settings.method == "published":
        return CpuEngine(shard, settings, hardware.threads)
    fast = (path for path in _FAST_PATHS if settings.fast_paths and path.supports(settings))
    plain = GradedEngine if settings.prior.is_graded else general.Engine
    return next(fast, plain)(shard, settings, hardware.threads)


def open_e_step(shard: Shard, settings: Settings, hardware: Hardware, comm: Comm) -> EStep:
    """Collective."""
    slot = 0 if hardware.device == "cpu" else comm.host_ranks().index(comm.rank)
    with together(comm):
        e_step = local_e_step(shard, settings, hardware, slot)
    return e_step


def is_held(learner: Learner, state: FitState) -> bool:
    """Whether its engine can go on from here. A fit that has left a fast path does not return."""
    if not isinstance(learner, search_learner.Learner):
        return True
    was_general = state.memory is not None and state.memory.amplitudes is not None
    has_left = was_general and isinstance(learner.e_step, _FAST_PATHS)
    return not has_left and learner.e_step.holds(state.params, learner.survey)


def open_learner(shard: Shard, settings: Settings, hardware: Hardware, comm: Comm) -> Learner:
    """Collective."""
    e_step = open_e_step(shard, settings, hardware, comm)
    if isinstance(e_step, GradedEngine):
        return GradedLearner(e_step, comm)
    if isinstance(e_step, general.Engine):
        return search_learner.Learner(e_step, comm)
    assert isinstance(e_step, published.Engine)
    return published_learner.Learner(e_step, comm)
