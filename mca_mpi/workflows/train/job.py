"""A whole run: check, load, fit or resume, and store."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mca_mpi.analysis.comparison.recovery import describe_recovery
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.preprocess.signs import signed_data_warning
from mca_mpi.errors import InputError
from mca_mpi.mca import em
from mca_mpi.mca.families.family import Family
from mca_mpi.mca.inference import method_of
from mca_mpi.mca.params import FitState, Params
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together
from mca_mpi.parallel.signals import StopRequest
from mca_mpi.store.initial import read_params
from mca_mpi.store.model import Model
from mca_mpi.workflows import resources
from mca_mpi.workflows.listener import Listener, Names, announce, begin, listed
from mca_mpi.workflows.options import TRAIN, Train
from mca_mpi.workflows.output import refusal
from mca_mpi.workflows.train.config import differences, resolve
from mca_mpi.workflows.train.data import load_dataset, split_validation, validation_fraction
from mca_mpi.workflows.train.folder import RunFolder
from mca_mpi.workflows.train.progress import Log, clock_text, figures, progress
from mca_mpi.workflows.train.record import new_model


class Run(NamedTuple):
    path: Path
    """Of model.h5."""
    finished: bool
    """If not, it was stopped with a checkpoint, and the same call resumes it."""


def train_model(
    inputs: Names = (),
    *,
    comm: Any = None,
    listener: Listener | None = None,
    stop: StopRequest | None = None,
    **options: Any,
) -> Run:
    """`mca-mpi run`. `stop` is for a program that catches signals, as the command does."""
    given, comm, listener = begin(TRAIN, options, comm, listener)
    job, hardware, log = Train.from_options(given), Hardware.chosen(given), Log(listener)
    stop, out, inputs = stop or StopRequest(job.max_time), Path(job.out), listed(inputs)
    start = on_root(comm, lambda: read_params(job.init or "")) if "init" in given else None
    validation_fraction(job.validation)
    config = resolve(inputs, given, start)
    with together(comm):
        platform = em.platform(Settings.from_options(config), hardware)
    with RunFolder(out, job.checkpoint_every, comm) as folder:
        stored = None if job.overwrite else folder.load(log)
        planned = _planned_iterations(stored, config, job.extend or 0, out)
        _refuse_another_run(stored, config, out)
        if crowded := resources.oversubscription(hardware.threads, comm):
            log.warn(crowded)
        model, shard, held_out = _prepare(config, inputs, start, hardware.threads, log, comm)
        model = replace(model, planned_iterations=planned, platform=platform)
        _refuse_another_run(stored, model.config, out, model.fingerprint)
        if stored and len(stored.state.history) >= planned:
            on_root(comm, lambda: folder.draw(stored))
            log.say(f"{out} already holds this run, finished: {figures(stored.state)}")
            return Run(folder.checkpoints.latest, True)

        if comm.is_root:
            log.write_to(folder.log, anew=job.overwrite)
        _introduce(model, stored, hardware, log, comm)

        def after_iteration(state: FitState) -> bool:
            if comm.is_root:
                log.step(progress(state, planned))
                if folder.save_is_due:
                    folder.save(replace(model, state=state))
            return stop.is_due(state.history[-1].seconds)

        state = em.fit(
            *(shard, model.settings, comm),
            start=stored.state if stored else start,
            until=planned,
            hardware=hardware,
            validation=held_out,
            callback=after_iteration,
        )
        result = replace(model, state=state)
        on_root(comm, lambda: folder.save(result))
        if result.finished:
            on_root(comm, lambda: _conclude(result, folder, log))
        else:
            reason = next(filter(None, comm.allgather(stop.reason)))
            when = f"after iteration {len(state.history)} of {planned}"
            log.say(f"stopped by {reason} {when}, with a checkpoint: the same command resumes")
        return Run(folder.checkpoints.latest, result.finished)


def _planned_iterations(stored: Model | None, config: dict[str, Any], more: int, out: Path) -> int:
    if stored is None:
        if more:
            raise InputError(f"--extend needs a run in {out} to add to, and no --overwrite")
        return config["iterations"]
    # An extension that was interrupted is resumed by the same command, not extended again.
    under_way = not stored.finished and stored.planned_iterations > stored.settings.n_iterations
    return stored.planned_iterations + (0 if under_way else more)


def _refuse_another_run(
    stored: Model | None, config: dict[str, Any], out: Path, data: str | None = None
) -> None:
    if stored is None:
        return
    found = differences(stored.config, config)
    if data not in (None, stored.fingerprint):
        source = ", ".join(stored.config.get("inputs", [])[:3]) or "no input file"
        found.append(f"its data differs ({stored.n_points:,} points, from {source})")
    if found:
        raise refusal(out, f"another run ({'; '.join(found)})")


def _prepare(
    config: dict[str, Any],
    inputs: list[str],
    start: Params | None,
    threads: int,
    log: Listener,
    comm: Comm,
) -> tuple[Model, Shard, Shard | None]:
    """Load the data, and describe the model that will be learnt from it."""
    settings = Settings.from_options(config)

    def reserve(n_total: int, n_features: int) -> None:
        if start is not None and start.weights.shape[1] != n_features:
            raise InputError(
                f"--init {config['init']} has {start.weights.shape[1]} values a unit, "
                f"but the data has {n_features}"
            )
        n_rows = len(comm.share(n_total))
        resources.check_memory(resources.fit_bytes(n_rows, n_features, settings, threads), comm)

    non_negative = Family(settings).rule.NON_NEGATIVE
    if start is not None and non_negative and start.weights.min() < 0:
        log.warn("the negative weights of --init are raised to 0; --signed would keep them")
    dataset = load_dataset(config, inputs, comm, threads, reserve)
    announce(log, dataset)
    if non_negative and not config["generated"] and (text := signed_data_warning(dataset, comm)):
        log.warn(text)
    identity = fingerprint(dataset.rows, dataset.start, comm)
    rows, other_rows = split_validation(dataset, config, comm, threads)
    shard = Shard.of(rows, comm)
    held_out = None if other_rows is None else Shard.of(other_rows, comm)
    model = new_model(config, shard, held_out, dataset.description, identity, comm)
    return replace(model, truth=dataset.truth), shard, held_out


def _introduce(
    model: Model, stored: Model | None, hardware: Hardware, log: Listener, comm: Comm
) -> None:
    settings = model.settings
    where = "a GPU each" if hardware.device == "cuda" else f"{hardware.threads} thread(s)"
    log.say(
        f"H = {settings.n_units}, H′ = {settings.n_candidates}, γ = {settings.max_active}, "
        f"selection {settings.selection}, on {comm.size} rank(s) with {where}"
    )
    others = {"the ranks differ": comm.allgather(model.platform)}
    if stored:
        log.say(f"resuming after iteration {len(stored.state.history)}")
        others["the checkpoint was made on another platform"] = [stored.platform]
    for problem, records in others.items():
        if changes := max(resources.platform_changes(old, model.platform) for old in records):
            log.warn(f"{problem} ({changes}): the result is valid, but its last bits may differ")


def _conclude(model: Model, folder: RunFolder, log: Listener) -> None:
    history = model.state.history
    if warning := method_of(model.settings).warning(history[-1], model.n_points):
        log.warn(warning)
    spent = clock_text(sum(step.seconds for step in history))
    log.say(f"finished {len(history)} iterations in {spent}: {figures(model.state)}")
    if model.truth is not None:
        log.say(describe_recovery(model))
    log.say(f"wrote {folder.checkpoints.latest} and {folder.picture}")
