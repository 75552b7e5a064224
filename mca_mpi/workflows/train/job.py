"""A whole run: check, load, fit or resume, and store."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.analysis.comparison.recovery import describe_recovery
from mca_mpi.compiled.jit import announcing
from mca_mpi.data.annotations.labels import read_labels
from mca_mpi.data.annotations.references import read_references
from mca_mpi.data.dataset import Dataset, Demand
from mca_mpi.errors import InputError
from mca_mpi.mca import em, replicates
from mca_mpi.mca.choice import choose
from mca_mpi.mca.outliers.marks import counted, without
from mca_mpi.mca.params import DEAD_USAGE, FitState, Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.suitability import data_faults, fit_faults
from mca_mpi.parallel import on_root, together
from mca_mpi.parallel.signals import StopRequest
from mca_mpi.store.initial import matched_by_name, parts_in, read_params
from mca_mpi.store.model import Model
from mca_mpi.workflows import resources
from mca_mpi.workflows.call import Call, Names
from mca_mpi.workflows.options import TRAIN
from mca_mpi.workflows.output import refusal
from mca_mpi.workflows.train.config import Undecided, differences, parts_of, resolve
from mca_mpi.workflows.train.data import load_dataset, new_model, split_validation
from mca_mpi.workflows.train.folder import RunFolder
from mca_mpi.workflows.train.pinned import pin
from mca_mpi.workflows.train.progress import clock_text, figures, progress


class Run(NamedTuple):
    path: Path
    """Of model.h5."""
    finished: bool
    """If not, it was stopped with a checkpoint, and the same call resumes it."""


class Prepared(NamedTuple):
    model: Model
    """The one to be, whose state is still empty."""
    shard: Shard
    held_out: Shard | None
    data: Dataset | None = None
    """All rows with their names, for the folder's tables."""


class Task(NamedTuple):
    config: dict[str, Any]
    start: Params | None
    prepare: Callable[[], Prepared]
    """Collective."""
    undecided: Undecided | None = None


def train_model(inputs: Names = (), *, stop: StopRequest | None = None, **options: Any) -> Run:
    """Learn an MCA model, or resume one: `mca-mpi run`.

    Parameters
    ----------
    inputs : path or list of paths
        Images, folders, or one matrix. With none, the preset's own data.
    stop : StopRequest, optional
        For a program that catches signals, as the command does.
    **options
        The command's flags, `comm` and `listener`.

    Returns
    -------
    Run
        The `path` of `model.h5`, and whether the run is `finished`.
    """
    call = Call(TRAIN, options, inputs)
    stop = stop or StopRequest(call["max_time"])
    folder = RunFolder(call)

    def task_of(stored: Mapping[str, Any]) -> Task:
        def read() -> Params:
            before = {name: it for name, it in stored.items() if name != "column_noise"}
            parts = parts_of({**parts_in(call["init"]), **before, **call.given})
            return read_params(call["init"], parts, call.warn)

        return loading_task(call, on_root(call.comm, read) if call["init"] else None, stored)

    model = learn(call, task_of, folder, stop)
    return Run(folder.checkpoints.latest, model.finished)


def loading_task(
    call: Call, start: Params | None, stored: Mapping[str, Any], arrays: Sequence[np.ndarray] = ()
) -> Task:
    """To learn from the call's inputs, or else from images in memory, or the preset's data."""
    config, undecided = resolve(call, start, stored)
    if arrays:
        del config["inputs"]  # an empty list would stand for the demo photographs

    def prepare() -> Prepared:
        call.warn(resources.oversubscription(call.hardware.threads, call.comm))
        return _prepare(call, config, start, arrays, undecided.names if undecided else ())

    return Task(config, start, prepare, undecided)


def learn(
    call: Call,
    task_of: Callable[[Mapping[str, Any]], Task],
    folder: RunFolder | None,
    stop: StopRequest,
    observe: Callable[[Model], object] = lambda model: None,
) -> Model:
    """Collective. Fit, or resume what the folder holds, until the end or a stop.

    `task_of` gets the config of the run that is resumed, which is empty for a new one.
    `observe` gets the model after each iteration, on every rank, and a true result stops the fit.
    """
    comm, hardware, out = call.comm, call.hardware, Path(call["out"])
    with folder or nullcontext(), announcing(call.say):
        stored = folder.load() if folder and not call["overwrite"] else None
        config = (task := task_of(stored.config if stored else {})).config
        with together(comm):
            platform = em.platform(Settings.from_options(config), hardware)
        planned = _planned_iterations(stored, config, call["extend"] or 0, out)
        _refuse_another_run(stored, config, out)
        model, shard, held_out, data = task.prepare()
        model = replace(model, planned_iterations=planned, platform=platform)
        _refuse_another_run(stored, model.config, out, model.fingerprint)
        if folder and stored and len(stored.state.history) >= planned:
            on_root(comm, lambda: folder.draw(stored))
            folder.tabulate(stored, data)
            call.warn(*fit_faults(stored.state, Settings.from_options(stored.config), shard))
            call.say(str(stored.settings))
            call.say(f"{out} already holds this run, finished: {figures(stored.state)}")
            return stored
        if model.settings.replicates:
            replicates.check_enough_rows(shard.n_total)
        if folder:
            call.log_to(folder.log, anew=call["overwrite"])
        if stored and "choice" in stored.config:
            model = replace(model, config=model.config | {"choice": stored.config["choice"]})
        elif not stored and task.undecided and task.undecided.names:
            model = _with_parts_chosen(model, task.undecided, shard, call)
        start, names = stored.state if stored else task.start, model.description.feature_names
        if isinstance(start, Params) and call["init"]:
            start = on_root(comm, partial(matched_by_name, start, call["init"], names))
        _introduce(call, model, stored)

        def model_at(state: FitState, to_store: bool) -> Model:
            memory = state.memory.gathered(comm) if to_store and state.memory else None
            length = len(state.history) if state.has_converged else planned
            return replace(model, state=replace(state, memory=memory), planned_iterations=length)

        def after_iteration(state: FitState) -> bool:
            # The collectives come first, since what follows may fail on rank 0 alone.
            is_due = bool(folder and folder.save_is_due)
            is_due = comm.broadcast(is_due) if folder and state.memory else is_due
            now = model_at(state, is_due)
            call.step(progress(state, planned))
            # A finished model is written below, with all that belongs to it.
            if comm.is_root and folder and is_due and not now.finished:
                folder.save(now)
            if observe(now):
                stop.reason = stop.reason or "the callback"
            return stop.is_due(state.history[-1].seconds)

        warnings: list[str] = []
        state = em.fit(
            *(shard, Settings.from_options(model.config), comm),
            start=start,
            until=planned,
            hardware=hardware,
            validation=held_out,
            callback=after_iteration,
            warn=warnings.append,
        )
        result = model_at(state, bool(folder))
        if result.finished and (count := result.settings.replicates):
            call.say(f"making {count + count % 2} refits to halves of the rows")
            how = result.settings, state.params, count, comm, hardware
            stability = replicates.stability(without(shard, state.outliers, comm), *how)
            result = replace(result, stability=stability)
        if folder:
            on_root(comm, lambda: folder.save(result))
        call.warn(*warnings)
        if result.finished:
            call.warn(*fit_faults(state, Settings.from_options(model.config), shard))
            on_root(comm, lambda: _conclude(result, folder, call))
            if folder:
                folder.tabulate(result, data)
        elif folder:
            reason = next(filter(None, comm.allgather(stop.reason)))
            when = f"after iteration {len(state.history)} of {planned}"
            call.say(f"stopped by {reason} {when}, with a checkpoint: the same command resumes")
        return result


def _with_parts_chosen(model: Model, undecided: Undecided, shard: Shard, call: Call) -> Model:
    """Collective."""
    settings, reason = choose(
        shard, undecided.names, undecided.settings_for, call.hardware, call.comm
    )
    if not reason:
        return model
    call.say(reason)
    others = {key: it for key, it in model.config.items() if key not in settings.all_options()}
    return replace(model, config=others | settings.to_options() | {"choice": reason})


def _planned_iterations(stored: Model | None, config: dict[str, Any], more: int, out: Path) -> int:
    if stored is None:
        if more:
            raise InputError(f"--extend needs a run in {out} to add to, and no --overwrite")
        return config["iterations"]
    # An extension that was interrupted is resumed by the same command, not extended again.
    under_way = not stored.finished and stored.planned_iterations != stored.settings.n_iterations
    return stored.planned_iterations + (0 if under_way else more)


def _refuse_another_run(
    stored: Model | None, config: dict[str, Any], out: Path, data: str | None = None
) -> None:
    if stored is None:
        return
    found = differences(stored.config, config)
    if data and stored.config.get("pinned_digest") != config.get("pinned_digest"):
        found.append("its --known or its --groups differ")
    if data not in (None, stored.fingerprint):
        source = ", ".join(stored.config.get("inputs", [])[:3]) or "no input file"
        found.append(f"its data differs ({stored.n_points:,} points, from {source})")
    if found:
        raise refusal(out, f"another run ({'; '.join(found)})")


def _prepare(
    call: Call,
    config: dict[str, Any],
    start: Params | None,
    arrays: Sequence[np.ndarray],
    unset: Sequence[str],
) -> Prepared:
    """Load the data, and describe the model that will be learnt from it.

    The data has yet to choose the `unset` parts.
    """
    settings, comm, threads = Settings.from_options(config), call.comm, call.hardware.threads

    def reserve(demand: Demand) -> bool:
        n_rows, n_features = len(comm.share(demand.n_total)), demand.n_features
        if start is not None and start.n_features != n_features:
            raise InputError(
                f"--init {config['init']} has {start.n_features} values a unit, "
                f"but the data has {n_features}"
            )
        others = resources.fit_bytes(n_rows, n_features, settings, threads, demand.n_stored)
        return resources.has_room(demand, others, comm, call["max_memory"])

    if start is not None and start.is_non_negative and start.weights.min() < 0:
        call.warn(
            "the negative weights of --init are raised to 0; --signed or --combine sum keeps them"
        )
    how = {"threads": threads, "compact": True, "strided": settings.method == "search"}
    may_pool = settings.noise.poolable or "noise_model" in unset
    may_pool &= (settings.rule.additive or "combine" in unset) and not settings.missing
    how |= {"outliers": settings.outliers, "by_values": may_pool and settings.method == "search"}
    dataset = load_dataset(config, call.inputs, comm, reserve=reserve, arrays=arrays, **how)
    call.say(dataset.summary)
    call.warn(*dataset.warnings)
    whole = Shard.of(dataset.rows, comm, settings.missing, dataset.facts)
    if not config["generated"]:
        call.warn(*data_faults(dataset, whole, settings, comm))
    shard, held_out, kept = split_validation(dataset, whole, config, call)
    known, labels, about = None, None, dataset.description
    if source := config.get("known"):
        how_many = about.feature_names, shard.n_features
        known = on_root(comm, partial(read_references, source, *how_many, "--known"))
    if source := config.get("groups"):
        names = [name for part in comm.gather(dataset.row_names or ()) for name in part]
        of_rows = dataset.n_total, names, call.inputs[0], "--groups"
        labels = on_root(comm, partial(read_labels, source, *of_rows))[dataset.start :]
        labels = labels[: dataset.rows.shape[0]][kept]
    shard, of_pins = pin(shard, known, labels, settings, comm)
    model = new_model(config | of_pins, shard, held_out, about, whole.facts.fingerprint, comm)
    return Prepared(replace(model, truth=dataset.truth), shard, held_out, dataset)


def _introduce(call: Call, model: Model, stored: Model | None) -> None:
    settings, comm, hardware = model.settings, call.comm, call.hardware
    where = "a GPU each" if hardware.device == "cuda" else f"{hardware.threads} thread(s)"
    call.say(f"{settings}, on {comm.size} rank(s) with {where}")
    others = {"the ranks differ": comm.allgather(model.platform)}
    if stored:
        call.say(f"resuming after iteration {len(stored.state.history)}")
        others["the checkpoint was made on another platform"] = [stored.platform]
    for problem, records in others.items() if settings.method == "published" else ():
        if changes := max(resources.platform_changes(old, model.platform) for old in records):
            call.warn(f"{problem} ({changes}): the result is valid, but its last bits may differ")


def _conclude(model: Model, folder: RunFolder | None, call: Call) -> None:
    history = model.state.history
    spent = clock_text(sum(step.seconds for step in history))
    call.say(f"finished {len(history)} iterations in {spent}: {figures(model.state)}")
    if model.settings.thin:
        n_used, n_units = int((model.state.usage >= DEAD_USAGE).sum()), model.params.n_units
        call.say(
            f"found {n_used} cause(s)"
            + f", and left {n_units - n_used} unit(s) unused" * (n_used < n_units)
        )
    if model.settings.outliers:
        n_values, n_rows = counted(model.state.outliers)
        call.say(f"left out {n_values:,} outlying value(s) and {n_rows:,} outlying row(s)")
    if model.stability is not None:
        call.say(f"stability from {model.stability.min():.2f} to {model.stability.max():.2f}")
    if model.truth is not None:
        call.say(describe_recovery(model))
    if folder:
        call.say(f"wrote {folder.checkpoints.latest} and {folder.picture}")
