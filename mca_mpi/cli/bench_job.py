"""`mca-mpi bench`: set up the workload, run the suites, and store each as it ends."""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.bench import growth, output, projection, scaling, stages
from mca_mpi.bench.workload import Row, Workload
from mca_mpi.cli import preflight
from mca_mpi.cli.console import say
from mca_mpi.cli.presets import PRESETS
from mca_mpi.cli.run_data import load_dataset
from mca_mpi.errors import InputError
from mca_mpi.mca.em import Hardware
from mca_mpi.mca.settings import Settings, fit_sizes
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together
from mca_mpi.parallel.signals import STOPPED, StopRequest
from mca_mpi.store.files import cause, write_bytes
from mca_mpi.store.model import read_model

Tables = dict[str, list[Row]]


def run(args: argparse.Namespace, stop: StopRequest, comm: Comm) -> int:
    work = _workload(args, comm)
    with together(comm):
        platform = Hardware(device=work.device).record()
    width = replace(work, n_points=comm.size).shard(comm).rows.shape[1]
    if work.trained and work.trained.weights.shape[1] != width:
        raise InputError(f"--model {args.model} does not fit data of {width} values a point")
    settings = work.settings
    sizes = f"H = {settings.n_units}, H′ = {settings.n_candidates}, γ = {settings.max_active}"
    say(comm, f"N = {work.n_points:,}, D = {width:,}, {sizes}")
    say(comm, ", ".join(f"{key} {value}" for key, value in platform.items()))
    options = {key: value for key, value in vars(args).items() if key not in ("suite", "overwrite")}
    study: dict[str, Any] = {
        "options": options | {"ranks": comm.size},
        "platform": platform,
        "suites": {},
    }
    path = Path(args.out, "bench.json") if args.out else None
    if path:
        study = on_root(comm, lambda: _begin(path, study, args.overwrite))
    for name in args.suite:
        if name not in study["suites"]:
            if any(comm.allgather(stop.is_due(0))):
                say(comm, "stopped; the same command goes on with the next suite")
                return STOPPED
            study["suites"][name] = _measure(name, work, args, comm)
            if path:
                on_root(comm, lambda: _store(path, study))
        for title, table in study["suites"][name].items():
            say(comm, output.as_text(title, table))
    return 0


def _workload(args: argparse.Namespace, comm: Comm) -> Workload:
    given, defaults, trained, stored = vars(args), dict(PRESETS[args.preset]), None, None
    if args.model:
        model = on_root(comm, lambda: read_model(args.model))
        defaults, trained, stored = defaults | model.config, model.params, model.description
        if "units" in given or "patch_size" in given:
            raise InputError("--units and --patch-size come from --model, so they cannot be set")
    # Another seed than a model's own, so that its patches are fresh.
    defaults |= {"patches": 20_000, "iterations": 15, "seed": defaults.get("seed", 0) + 1}
    options = defaults | given | fit_sizes(given, defaults) | {"refine": False}
    settings = Settings.from_options(options)

    def read(n_points: int, patch_size: int, part: Comm) -> np.ndarray:
        share = len(part.share(n_points))

        def reserve(n_total: int, n_features: int) -> None:
            preflight.check_memory(preflight.fit_bytes(share, n_features, settings, 1), part)

        config = options | {"patches": n_points, "patch_size": patch_size}
        same = stored if patch_size == options["patch_size"] else None
        rows = load_dataset(config, args.inputs, part, reserve=reserve, stored=same).rows
        # A matrix has its own number of rows: repeat or drop some.
        return rows if len(rows) == share else np.resize(rows, (share, rows.shape[1]))

    sizes = options["patches"], options["patch_size"]
    return Workload(read, *sizes, settings, args.repeats, given.get("device", "cpu"), trained)


def _measure(name: str, work: Workload, args: argparse.Namespace, comm: Comm) -> Tables:
    if name == "scaling":
        return scaling.scaling(work, comm)
    network = projection.Network(args.latency * 1e-6, args.bandwidth * 1e9)
    alone: dict[str, Callable[[], Tables]] = {
        "stages": lambda: stages.stages(work, Comm()),
        "growth": lambda: growth.growth(work, Comm()),
        "size": lambda: growth.size(work, args.sizes, Comm()),
        "projection": lambda: projection.projection(work, PRESETS[args.preset]["patches"], network),
    }
    return on_root(comm, alone[name])


def _begin(path: Path, study: dict[str, Any], overwrite: bool) -> dict[str, Any]:
    """The study that is there, if it is this one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if overwrite or not path.exists():
            return study
        earlier = json.loads(path.read_text("utf-8"))
        if all(earlier[key] == study[key] for key in ("options", "platform")):
            return earlier
    except OSError as error:
        raise InputError(f"cannot use --out {path.parent}: {cause(error)}") from error
    except (ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{path} holds another study: choose another --out, or add --overwrite")


def _store(path: Path, study: dict[str, Any]) -> None:
    write_bytes(path, json.dumps(study, indent=1).encode())
    for name, table in list(study["suites"].values())[-1].items():
        output.plot(name, table, path.parent)
