"""The EM loop, for any model and any method."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mca_mpi.compiled.target import platform_record
from mca_mpi.data.rows import agreeing
from mca_mpi.errors import InputError
from mca_mpi.mca.engines import device_name, is_held, open_e_step, open_learner
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import EStep, Learner
from mca_mpi.mca.outliers.marks import without
from mca_mpi.mca.outliers.suspects import first_marks
from mca_mpi.mca.params import FitState, Params, Step, no_marks
from mca_mpi.mca.path import coarser_models
from mca_mpi.mca.review import reviewed
from mca_mpi.mca.search.learner import Learner as SearchLearner
from mca_mpi.mca.search.schedule import review
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard, largest_magnitude
from mca_mpi.mca.suitability import data_warnings
from mca_mpi.parallel import Comm, on_root, together
from mca_mpi.parallel.sums import exact_sum

Callback = Callable[[FitState], object]
Scorer = Callable[[Params], float]
"""Collective. The mean evidence of some held-out rows."""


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
    with_path: bool = True,
) -> FitState:
    """Collective. Run EM until `until` iterations are done, by default the whole schedule.

    `start` is parameters from which to begin the schedule, or the state of an earlier fit to go on
    from. `callback` is called on every rank after each iteration; a true result on any rank stops
    them all. `warn` hears, on every rank, of any warning about a fit that reaches its end.
    Under `--units auto` the fit may end sooner, and then has its coarser models if `with_path`.
    """
    hardware = hardware or Hardware()

    def opened(settings: Settings, marks: np.ndarray) -> Learner:
        if hardware.device == "cpu":
            how = shard.n_features, shard.missing, validation is not None
            on_root(comm, lambda: compile_kernels(settings, *how))
        return open_learner(without(shard, marks, comm), settings, hardware, comm)

    def resumed(learner: Learner, state: FitState) -> Learner:
        if not is_held(learner, state):
            learner = opened(replace(settings, fast_paths=False), state.outliers)
        learner.resume(state)
        return learner

    if isinstance(start, FitState):
        learner, state = opened(settings, start.outliers), start
    else:
        marks = first_marks(shard, comm) if settings.outliers else no_marks()
        learner = opened(settings, marks)
        state = replace(first_state(learner, start), outliers=marks)
    learner, until = resumed(learner, state), until or settings.n_iterations
    held_out = _scorer(validation, settings, hardware, comm) if validation else None
    state = replace(state, has_converged=False)
    while len(state.history) < until and not state.has_converged:
        before, state = state, advance(state, learner, held_out, shard)
        if not (np.array_equal(state.outliers, before.outliers) and is_held(learner, state)):
            learner = resumed(opened(settings, state.outliers), state)
        if state.has_converged and with_path:
            rows = without(shard, state.outliers, comm)
            state = replace(
                state, path=coarser_models(rows, state.params, settings, hardware, comm)
            )
        if _stop_wanted(callback, state, comm):
            break
    if warn and (len(state.history) >= until or state.has_converged):
        for text in (*data_warnings(shard, settings), *learner.warnings(state)):
            warn(text)
    return state


def advance(
    state: FitState, learner: Learner, held_out: Scorer | None = None, raw: Shard | None = None
) -> FitState:
    """Collective. The next iteration of the schedule, with its refinement.

    `raw` has the learner's rows with their outliers, which are then reviewed when that is due.
    """
    begun, iteration, noise = time.perf_counter(), len(state.history), state.params.noise
    if isinstance(learner, SearchLearner):
        update = learner.scheduled(learner.softened(state.params, iteration), iteration)
        if raw and (how := review(iteration, learner.settings)):
            rows = learner.rows_of(iteration, state.params)
            now = replace(state, params=update.params)
            state = reviewed(now, learner.e_step, raw, rows, how == "lenient", learner.comm)
            update = replace(update, params=state.params)
    else:
        update = learner.scheduled(state.params, iteration)
    params = (update := learner.refined(update, iteration)).params
    if not isinstance(params.noise, type(noise)):
        params = replace(params, noise=noise.with_resting(params.resting))
    levels = params.noise.level, params.causes_a_row / params.n_units
    score = held_out(params) if held_out else np.nan
    seconds = time.perf_counter() - begun
    step = Step(update.free_energy, *levels, update.n_used, seconds, score, update.n_moves)
    history = *state.history, step
    state = replace(state, usage=update.usage, memory=update.memory, has_converged=update.is_last)
    return replace(state, params=params, history=history)


def _scorer(shard: Shard, settings: Settings, hardware: Hardware, comm: Comm) -> Scorer:
    """Collective."""
    if settings.method == "published":  # its rows stay on the device
        return partial(free_energy, open_e_step(shard, settings, hardware, comm), comm=comm)

    def with_outliers(params: Params) -> float:
        with agreeing(shard.rows, comm):
            found = infer(shard.rows, params, settings, threads=hardware.threads)
        return exact_sum(found.evidence, comm) / shard.n_total

    return with_outliers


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
    small = replace(settings, n_units=n_units, freeze=(), is_auto=False)
    n_features = n_features if settings.method == "published" else min(n_features, 32)
    shard = Shard.of(np.ones((1, n_features), np.float32), Comm(), missing)
    learner = open_learner(shard, small, Hardware(), Comm())
    learner.warm_up(params := learner.start(None))
    if validates or settings.outliers:
        warm_up(params, small, missing)
