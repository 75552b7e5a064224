"""Set up the workload, run the suites, and store each as it ends."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from mca_mpi.analysis.summary import plain
from mca_mpi.bench import blas
from mca_mpi.bench.mca import growth, output, projection, race, scaling, stages
from mca_mpi.bench.mca.workload import Row, Workload
from mca_mpi.bench.options import OWN_OPTIONS, STUDY, SUITES, WORKLOAD
from mca_mpi.data.dataset import Demand
from mca_mpi.errors import InputError
from mca_mpi.mca import em
from mca_mpi.mca.settings import PUBLISHED_ONLY, Hardware, Settings
from mca_mpi.options import flag
from mca_mpi.parallel import Comm, on_root, together
from mca_mpi.parallel.signals import StopRequest
from mca_mpi.store.files import write_bytes
from mca_mpi.store.model import read_usable
from mca_mpi.workflows.call import Call, Names
from mca_mpi.workflows.output import claim, exclusive
from mca_mpi.workflows.presets import PRESETS
from mca_mpi.workflows.resources import check_memory, fit_bytes
from mca_mpi.workflows.train.config import data_defaults, left_unset
from mca_mpi.workflows.train.data import load_dataset

Tables = dict[str, list[Row]]


class Measured(NamedTuple):
    suites: dict[str, Tables]
    finished: bool


@exclusive
def run_study(inputs: Names = (), *, stop: StopRequest | None = None, **options: Any) -> Measured:
    """Measure speed and scaling: `mca-mpi bench`.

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
    Measured
        The `suites`, as in `bench.json`, and whether all are `finished`.
    """
    call = Call(STUDY, options, inputs)
    for name in OWN_OPTIONS:
        if name in call["suite"]:
            return Measured({name: {name: on_root(call.comm, partial(_alone, name, call))}}, True)
    for name, own in OWN_OPTIONS.items():
        if misplaced := [option for option in own if option in call.given]:
            raise InputError(f"{flag(misplaced[0])} is only for --suite {name}")
    comm, work = call.comm, _workload(call)
    with together(comm):
        platform = em.platform(work.settings, Hardware(device=work.device))
    width, settings = replace(work, n_points=comm.size).shard(comm).n_features, work.settings
    if work.trained and work.trained.weights.shape[1] != width:
        raise InputError(f"--model {call['model']} does not fit data of {width} values a point")
    call.say(f"N = {work.n_points:,}, D = {width:,}, {settings}")
    call.say(", ".join(f"{key} {value}" for key, value in platform.items()))
    call.say(f"products by {blas.kernel_name()}")
    call.warn(blas.restraint())
    asked = {name: call[name] for name in ("out", "preset", "model", "repeats", "sizes")}
    asked |= {name: call[name] for name in ("latency", "bandwidth")} | call.given
    asked |= {"command": "bench", "inputs": call.inputs, "ranks": comm.size}
    asked = {key: plain(it) for key, it in asked.items() if key not in ("suite", "overwrite")}
    study: dict[str, Any] = {"options": asked, "platform": platform, "suites": {}}
    study["blas"] = blas.kernel_name()
    if path := Path(call["out"], "bench.json") if call["out"] else None:
        study = on_root(comm, lambda: _resume(path, study, call["overwrite"]))
    for name in SUITES if "all" in call["suite"] else call["suite"]:
        if name not in study["suites"]:
            if any(comm.allgather(stop and stop.is_due(0))):
                call.say("stopped; the same command goes on with the next suite")
                return Measured(study["suites"], False)
            study["suites"][name] = _measure(name, work, call)
            if path:
                on_root(comm, lambda: _store(path, study))
        for title, table in study["suites"][name].items():
            call.say(output.as_text(title, table))
    return Measured(study["suites"], True)


def _alone(name: str, call: Call) -> list[Row]:
    """Imported here, since only rank 0 imports scikit-learn."""
    return import_module(f"mca_mpi.bench.{name}.suite").run(call)


def _workload(call: Call) -> Workload:
    inputs, given, comm = call.inputs, call.given, call.comm
    defaults, trained, stored = dict(PRESETS[call["preset"]]), None, None
    if name := call["model"]:
        model = on_root(comm, lambda: read_usable(name, call.warn))
        defaults, trained, stored = (
            defaults | left_unset(model.config),
            model.params,
            model.description,
        )
        if given.keys() & {"units", "patch_size", "amplitudes", "combine", "noise_model"}:
            raise InputError(
                "--units and --patch-size come from --model, like its family, so they cannot be set"
            )
    # Another seed than a model's own, so that its patches are fresh.
    defaults |= WORKLOAD | {"seed": defaults.get("seed", 0) + 1, "refine": False, "thin": False}
    if not name:
        defaults |= data_defaults(call, None if inputs else defaults.get("generated"))
    settings = Settings.chosen(given, defaults)
    options = defaults | given | settings.to_options()

    def read(n_points: int, patch_size: int | str, part: Comm) -> Any:
        share = len(part.share(n_points))

        def reserve(demand: Demand) -> bool:
            check_memory(demand.n_bytes + fit_bytes(share, demand.n_features, settings, 1), part)
            return True

        config = options | {"patches": n_points, "patch_size": patch_size}
        same = stored if patch_size == options["patch_size"] else None
        return load_dataset(config, inputs, part, reserve=reserve, stored=same, compact=True).rows

    def settings_for(method: str) -> Settings:
        usual = {name: value for name, value in defaults.items() if name != "refine"}
        if method == "published":
            return Settings.chosen(given | {"method": method}, usual)
        common = {name: value for name, value in given.items() if name not in PUBLISHED_ONLY}
        return Settings.chosen(
            common | {"method": method, "max_active": settings.max_active}, usual
        )

    sizes = options["patches"], options["patch_size"]
    return Workload(read, *sizes, settings, settings_for, call["repeats"], call["device"], trained)


def _measure(name: str, work: Workload, call: Call) -> Tables:
    if name == "scaling":
        return scaling.scaling(work, call.comm)
    network = projection.Network(call["latency"] * 1e-6, call["bandwidth"] * 1e9)
    alone: dict[str, Callable[[], Tables]] = {
        "stages": lambda: stages.stages(work, Comm()),
        "race": lambda: race.race(work, Comm()),
        "growth": lambda: growth.growth(work, Comm()),
        "size": lambda: growth.size(work, list(call["sizes"]), Comm()),
        "projection": lambda: projection.projection(work, network),
    }
    return on_root(call.comm, alone[name])


def _resume(path: Path, study: dict[str, Any], overwrite: bool) -> dict[str, Any]:
    """The study that is there, if it is this one."""

    def other_work(_: list[str]) -> str | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            earlier = json.loads(path.read_bytes())
            if all(earlier[key] == study[key] for key in ("options", "platform", "blas")):
                return study.update(earlier)
        return "another study"

    claim(path.parent, [path.name], overwrite, other_work=other_work)
    return study


def _store(path: Path, study: dict[str, Any]) -> None:
    write_bytes(path, json.dumps(study, indent=1).encode())
    for name, table in list(study["suites"].values())[-1].items():
        output.plot(name, table, path.parent)
