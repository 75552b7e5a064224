"""`mca-mpi run`: check, load, fit or resume, and store."""

import argparse
import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from mca_mpi.cli import preflight, run_config, run_data
from mca_mpi.cli.model_options import threads
from mca_mpi.cli.progress import Progress, clock_text, figures
from mca_mpi.cli.run_folder import RunFolder
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.load import signed_data_warning
from mca_mpi.errors import InputError
from mca_mpi.mca.em import Hardware, fit
from mca_mpi.mca.params import FitState, Params
from mca_mpi.mca.record import new_model
from mca_mpi.mca.schedule import runaway_warning
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together
from mca_mpi.parallel.signals import STOPPED, StopRequest
from mca_mpi.store.model import Model
from mca_mpi.store.start import read_params


def run(args: argparse.Namespace, stop: StopRequest, comm: Comm) -> int:
    given = vars(args)
    start = on_root(comm, lambda: read_params(args.init)) if "init" in args else None
    config = _config(given, start)
    hardware = Hardware(threads(args), given.get("device", "cpu"))
    with together(comm):
        platform = hardware.record()
    progress = Progress(comm, given.get("progress"))
    out = Path(given.get("out", "mca-run"))
    with RunFolder(out, given.get("checkpoint_every", 60.0), progress, comm) as folder:
        stored = None if given.get("overwrite") else folder.load()
        planned = _planned_iterations(stored, config, given.get("extend", 0), out)
        _refuse_another_run(stored, config, out)
        progress.warn(preflight.oversubscription(hardware.threads, comm))
        model, shard, held_out = _prepare(config, args.inputs, start, hardware, progress, comm)
        model = replace(model, planned_iterations=planned, platform=platform)
        _refuse_another_run(stored, model.config, out, model.fingerprint)
        if stored and len(stored.state.history) >= planned:
            on_root(comm, lambda: folder.draw(stored))
            progress.say(f"{out} already holds this run, finished: {figures(stored.state)}")
            return 0

        progress.log_to(folder.log, anew=given.get("overwrite", False))
        _announce(model, stored, hardware, progress, comm)

        def after_iteration(state: FitState) -> bool:
            progress.step(state, planned)
            if comm.is_root and folder.save_is_due:
                folder.save(replace(model, state=state))
            return stop.is_due(state.history[-1].seconds)

        state = fit(
            *(shard, model.settings, comm),
            start=stored.state if stored else start,
            until=planned,
            hardware=hardware,
            validation=held_out,
            callback=after_iteration,
        )
        result = replace(model, state=state)
        on_root(comm, lambda: folder.save(result))
        return _conclude(result, folder, stop, progress, comm)


def _config(given: dict[str, Any], start: Params | None) -> dict[str, Any]:
    run_data.validation_fraction(given.get("validation"))
    if start is None:
        return run_config.resolve(given, {}) | {"init_digest": None}
    implied = {"units": len(start.weights), "unit_priors": start.pi.ndim > 0}
    config = run_config.resolve(given, implied)
    if config["units"] != len(start.weights):
        raise InputError(
            f"--init {config['init']} has {len(start.weights)} units, not --units {config['units']}"
        )
    content = start.weights.tobytes() + start.pi.tobytes() + start.sigma.hex().encode()
    return config | {"init_digest": hashlib.sha256(content).hexdigest()[:32]}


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
    found = run_config.differences(stored.config, config)
    if data not in (None, stored.fingerprint):
        source = ", ".join(stored.config.get("inputs", [])[:3]) or "no input file"
        found.append(f"its data differs ({stored.n_points:,} points, from {source})")
    if found:
        raise InputError(
            f"{out} holds another run: {'; '.join(found)}. Choose another --out, or add --overwrite"
        )


def _prepare(
    config: dict[str, Any],
    inputs: list[str],
    start: Params | None,
    hardware: Hardware,
    progress: Progress,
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
        needed = preflight.fit_bytes(n_rows, n_features, settings, hardware.threads)
        preflight.check_memory(needed, comm)

    if start is not None and not settings.signed and start.weights.min() < 0:
        progress.warn("the negative weights of --init are raised to 0; --signed would keep them")
    dataset = run_data.load_dataset(config, inputs, comm, hardware.threads, reserve)
    progress.say(dataset.summary)
    for warning in dataset.warnings:
        progress.warn(warning)
    if not settings.signed and not config["generated"]:
        progress.warn(signed_data_warning(dataset, comm))
    identity = fingerprint(dataset.rows, dataset.start, comm)
    rows, other_rows = run_data.split_validation(dataset, config, comm, hardware.threads)
    shard = Shard.of(rows, comm)
    held_out = None if other_rows is None else Shard.of(other_rows, comm)
    held_out_identity = held_out and fingerprint(held_out.rows, held_out.start, comm)
    config = config | {"validation_fingerprint": held_out_identity}
    model = new_model(config, shard, held_out, dataset.description, identity, comm)
    return replace(model, truth=dataset.truth), shard, held_out


def _announce(
    model: Model, stored: Model | None, hardware: Hardware, progress: Progress, comm: Comm
) -> None:
    settings = model.settings
    where = "a GPU each" if hardware.device == "cuda" else f"{hardware.threads} thread(s)"
    progress.say(
        f"H = {settings.n_units}, H′ = {settings.n_candidates}, γ = {settings.max_active}, "
        f"selection {settings.selection}, on {comm.size} rank(s) with {where}"
    )
    others = {"the ranks differ": comm.allgather(model.platform)}
    if stored:
        progress.say(f"resuming after iteration {len(stored.state.history)}")
        others["the checkpoint was made on another platform"] = [stored.platform]
    for problem, records in others.items():
        if changes := max(preflight.platform_changes(old, model.platform) for old in records):
            progress.warn(
                f"{problem} ({changes}): the result is valid, but its last bits may differ"
            )


def _conclude(
    model: Model, folder: RunFolder, stop: StopRequest, progress: Progress, comm: Comm
) -> int:
    history = model.state.history
    if not model.finished:
        stop.reason = next(filter(None, comm.allgather(stop.reason)))
        progress.say(
            f"stopped by {stop.reason} after iteration {len(history)} of "
            f"{model.planned_iterations}, with a checkpoint: the same command resumes"
        )
        return STOPPED
    if runaway := runaway_warning(history[-1].n_used, model.n_points):
        progress.warn(f"{runaway} (--max-active, --cut none)")
    spent = clock_text(sum(step.seconds for step in history))
    progress.say(f"finished {len(history)} iterations in {spent}: {figures(model.state)}")
    if model.truth is not None and comm.is_root:
        from mca_mpi.analysis.recovery import describe_recovery

        progress.say(describe_recovery(model))
    progress.say(f"wrote {folder.checkpoints.latest} and {folder.picture}")
    return 0
