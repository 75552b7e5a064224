"""The EM loop that the command line and the estimator share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mca_mpi.compiled.target import platform_record
from mca_mpi.errors import InputError
from mca_mpi.mca import schedule
from mca_mpi.mca.engine import Engine, make_engine
from mca_mpi.mca.learner import Learner, free_energy
from mca_mpi.mca.m_step import bounded, initial_params, with_noise
from mca_mpi.mca.params import FitState, Params, Step
from mca_mpi.mca.refine import is_due, refine
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard, largest_magnitude
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together

Callback = Callable[[FitState], object]


@dataclass(frozen=True)
class Hardware:
    """What a rank computes on."""

    threads: int = 1
    device: str = "cpu"

    def record(self) -> dict[str, str]:
        """What the bits of a result depend on. InputError if the device cannot be used."""
        if self.device == "cpu":
            return platform_record() | {"device": "cpu"}
        from mca_mpi.mca.cuda import device_name

        return platform_record() | {"device": device_name()}

    def engine(self, shard: Shard, settings: Settings, comm: Comm) -> Engine:
        """Collective. With GPUs, the ranks of a host take them in turn."""
        device = (
            f"cuda:{comm.host_ranks().index(comm.rank)}" if self.device == "cuda" else self.device
        )
        with together(comm):
            engine = make_engine(shard, settings, self.threads, device)
        return engine


def fit(
    shard: Shard,
    settings: Settings,
    comm: Comm,
    *,
    start: Params | FitState | None = None,
    until: int | None = None,
    hardware: Hardware | None = None,
    validation: Shard | None = None,
    callback: Callback | None = None,
) -> FitState:
    """Collective. Run EM until `until` iterations are done, by default the whole schedule.

    `start` is parameters from which to begin the schedule, or the state of an earlier fit to go on
    from. `callback` is called on every rank after each iteration; a true result on any rank stops
    them all.
    """
    hardware = hardware or Hardware()
    if hardware.device == "cpu":
        on_root(comm, lambda: compile_kernels(settings, shard.rows.shape[1], shard.missing))
    learner = Learner(hardware.engine(shard, settings, comm), comm)
    held_out = hardware.engine(validation, settings, comm) if validation else None
    if not isinstance(start, FitState):
        start = first_state(learner, start)
    state = start
    while len(state.history) < (until or settings.n_iterations):
        state = advance(state, learner, held_out)
        if _stop_wanted(callback, state, comm):
            break
    return state


def advance(state: FitState, learner: Learner, held_out: Engine | None = None) -> FitState:
    """Collective. The next iteration of the schedule, with its noise and refinement."""
    begun, iteration, settings = time.perf_counter(), len(state.history), learner.settings
    update = learner.iterate(state.params, schedule.cut_share(iteration, settings))
    level = schedule.noise_level(iteration, settings)
    params = learner.agreed(with_noise(update.params, level, iteration, settings, learner.shard))
    learner.engine.clock.lap("m-step")
    usage, n_moves = update.usage, 0
    if is_due(iteration, settings, usage):
        params, usage, n_moves = refine(learner, params, iteration)
    step = Step(update.free_energy, params.sigma, float(params.pi.mean()), update.n_used, 0.0)
    if held_out:
        step = replace(step, validation_free_energy=free_energy(held_out, params, learner.comm))
    step = replace(step, seconds=time.perf_counter() - begun, n_moves=n_moves)
    return FitState(params, (*state.history, step), usage)


def first_state(learner: Learner, given: Params | None = None) -> FitState:
    """Collective. The start of a schedule: the `given` parameters, or ones near the data's mean."""
    shard, settings = learner.shard, learner.settings
    if shard.largest < 1e-30:
        raise InputError("the data is zero everywhere (or below 1e-30): there is nothing to learn")
    if given is None:
        given = initial_params(*shard.moments(learner.comm), settings, shard)
    elif max(largest_magnitude(given.weights), given.sigma) > 1e9 * shard.largest:
        raise InputError("the initial W or sigma is over 1e9 times the data's largest magnitude")
    return FitState(learner.agreed(bounded(given, settings, shard)), (), np.zeros(settings.n_units))


def _stop_wanted(callback: Callback | None, state: FitState, comm: Comm) -> bool:
    """Run the callback, and agree on its outcome in one small collective."""
    stop, failure = False, None
    try:
        stop = bool(callback and callback(state))
    except Exception as error:
        failure = error
    any_stop, any_failure = comm.allreduce(np.array([stop, failure is not None], np.int64))
    if any_failure:
        with together(comm, Exception):
            if failure is not None:
                raise failure
    return bool(any_stop)


def compile_kernels(settings: Settings, n_features: int, missing: bool = False) -> None:
    """Compile, or load from the cache, all that a fit with these settings will call."""
    from mca_mpi.mca.inference import warm_up

    small = replace(settings, n_units=settings.n_candidates, freeze=(), refine=False)
    shard = Shard(np.ones((1, n_features), np.float32), 0, 1, 1.0, missing)
    params = initial_params(np.ones(n_features), 1.0, small, shard)
    Learner(make_engine(shard, small), Comm()).iterate(with_noise(params, 0.1, 0, small, shard))
    if settings.refine:
        warm_up(settings, n_features, missing)
