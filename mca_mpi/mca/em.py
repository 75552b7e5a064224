"""The EM loop, for any model and any method."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mca_mpi.compiled.target import platform_record
from mca_mpi.data.rows import agreeing
from mca_mpi.errors import InputError
from mca_mpi.mca.engines import device_name, open_e_step, open_learner
from mca_mpi.mca.inference import warm_up
from mca_mpi.mca.method import EStep, Learner
from mca_mpi.mca.params import FitState, Params, Step
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard, largest_magnitude
from mca_mpi.mca.suitability import data_warnings
from mca_mpi.parallel import Comm, on_root, together
from mca_mpi.parallel.sums import exact_sum

Callback = Callable[[FitState], object]


def platform(settings: Settings, hardware: Hardware) -> dict[str, str]:
    """What the bits of a result depend on. InputError if the device cannot be used."""
    return platform_record() | {"device": device_name(settings, hardware)}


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
    warn: Callable[[str], object] | None = None,
) -> FitState:
    """Collective. Run EM until `until` iterations are done, by default the whole schedule.

    `start` is parameters from which to begin the schedule, or the state of an earlier fit to go on
    from. `callback` is called on every rank after each iteration; a true result on any rank stops
    them all. `warn` hears, on every rank, of any warning about a fit that reaches its end.
    """
    hardware = hardware or Hardware()
    if hardware.device == "cpu":
        how = shard.n_features, shard.missing, validation is not None
        on_root(comm, lambda: compile_kernels(settings, *how))
    learner = open_learner(shard, settings, hardware, comm)
    held_out = open_e_step(validation, settings, hardware, comm) if validation else None
    state = start if isinstance(start, FitState) else first_state(learner, start)
    learner.resume(state)
    until = until or settings.n_iterations
    while len(state.history) < until:
        state = advance(state, learner, held_out)
        if _stop_wanted(callback, state, comm):
            break
    if warn and len(state.history) >= until:
        for text in (*data_warnings(shard, settings, comm), *learner.warnings(state)):
            warn(text)
    return state


def advance(state: FitState, learner: Learner, held_out: EStep | None = None) -> FitState:
    """Collective. The next iteration of the schedule, with its refinement."""
    begun, iteration = time.perf_counter(), len(state.history)
    update = learner.refined(learner.scheduled(state.params, iteration), iteration)
    params = update.params
    score = free_energy(held_out, params, learner.comm) if held_out else np.nan
    levels = params.noise.level, params.causes_a_row / params.n_units
    step = Step(
        update.free_energy,
        *levels,
        update.n_used,
        time.perf_counter() - begun,
        score,
        update.n_moves,
    )
    return FitState(params, (*state.history, step), update.usage, update.memory)


def free_energy(e_step: EStep, params: Params, comm: Comm) -> float:
    """Collective. The mean evidence of the E-step's data."""
    with agreeing(e_step.shard.rows, comm):
        evidence = e_step.evaluate(params).evidence
    return exact_sum(evidence, comm) / e_step.shard.n_total


def first_state(learner: Learner, given: Params | None = None) -> FitState:
    """Collective. The start of a schedule: the `given` parameters, or the method's own."""
    shard = learner.e_step.shard
    if shard.largest < 1e-30:
        raise InputError("the data is zero everywhere (or below 1e-30): there is nothing to learn")
    if given and max(largest_magnitude(given.weights), given.noise.level) > 1e9 * shard.largest:
        raise InputError("the initial W or noise is over 1e9 times the data's largest magnitude")
    params = learner.start(given)
    return FitState(params, (), np.zeros(params.n_units))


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


def compile_kernels(
    settings: Settings, n_features: int, missing: bool = False, validates: bool = False
) -> None:
    """Compile, or load from the cache, all that a fit with these settings will call."""
    n_units = max(settings.n_candidates, settings.max_active)
    small = replace(settings, n_units=n_units, freeze=())
    shard = Shard.of(np.ones((1, n_features), np.float32), Comm(), missing)
    learner = open_learner(shard, small, Hardware(), Comm())
    learner.warm_up(params := learner.start(None))
    if validates:
        warm_up(params, small, missing)
