"""`mca-mpi report`: analyse the fields of one or more runs, and write a page to look at."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mca_mpi.analysis.options import LINEAR_MODELS, ReportOptions
from mca_mpi.cli.console import say, warn
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import SELECTIONS
from mca_mpi.parallel import launch
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together

if TYPE_CHECKING:
    import numpy as np

    from mca_mpi.analysis.study import Study
    from mca_mpi.analysis.workers import Workers
    from mca_mpi.store.model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def option(group: Any, flag: str, text: str, **more: Any) -> None:
        usual = getattr(ReportOptions, flag[2:].replace("-", "_"))
        more.setdefault("type", type(usual))
        shown = ",".join(usual) if isinstance(usual, tuple) else usual
        text += "" if usual is None else f" ({shown})"
        group.add_argument(flag, default=argparse.SUPPRESS, help=text, **more)

    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run's folder, or its model.h5")
    add("--out", type=Path, metavar="DIR", help="RUN/report, or mca-report for several runs")
    add("--overwrite", action="store_true", help="replace a report of other runs or options")
    add("--overlay", type=Path, metavar="TABLE", help="in-vivo nx/ny points or bins, to overlay")
    add("--no-figures", dest="figures", action="store_false", help="tables only; much quicker")
    add("--threads", type=int, metavar="T", help="a rank's threads (all cores; 1 under mpirun)")
    group = parser.add_argument_group("physiology")
    option(group, "--reverse-correlation", "white-noise stimuli; 0 turns it off", metavar="N")
    group.add_argument("--no-probe", dest="probe", action="store_false", help="show no gratings")
    option(group, "--aperture", "the gratings' window, in field sizes; inf for none", metavar="X")
    group = parser.add_argument_group("linear contrast, on the first run's data")
    group.add_argument("--linear", action="store_true", help="add ICA and sparse coding")
    option(group, "--linear-models", "which", metavar="A,B", type=_names)
    option(group, "--linear-patches", "at most this many of the run's points", metavar="N")
    option(
        group,
        "--linear-components",
        "as many as the run has units; for ICA, at most 99%% of the variance",
        metavar="H",
        type=int,
    )
    option(group, "--linear-seeds", "fits of each model, with seeds 0, 1, ...", metavar="K")
    option(group, "--linear-penalty", "sparse coding's L1 weight", metavar="X")
    option(
        group,
        "--linear-passes",
        "sparse coding's passes over the data (2 to 20)",
        metavar="K",
        type=int,
    )
    group = parser.add_argument_group("the common setting for held-out free energy")
    option(group, "--compare-selection", "how candidates are chosen", choices=SELECTIONS)
    option(group, "--compare-candidates", "H′", metavar="N")
    option(group, "--compare-max-active", "γ", metavar="N")


def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in text.split(",")))


def _options(args: argparse.Namespace) -> ReportOptions:
    given = {f.name: getattr(args, f.name) for f in fields(ReportOptions) if f.name in args}
    given["linear"] = args.linear or any(name.startswith("linear_") for name in given)
    if args.threads is not None and args.threads < 1:
        raise InputError(f"--threads must be at least 1, not {args.threads}")
    return ReportOptions(**given)


def _linear_patches(model: Model, options: ReportOptions, comm: Comm) -> np.ndarray:
    """The run's data as signed, standardised rows on rank 0, and no rows elsewhere."""
    import numpy as np

    from mca_mpi.analysis.linear import standardise
    from mca_mpi.cli.run_data import reload_dataset

    dataset = reload_dataset(model, comm, min(options.linear_patches, model.n_points))
    signed = replace(model.description.layout, shape=None).recombine(dataset.rows)
    parts = comm.gather(signed)
    with together(comm):
        patches = standardise(np.concatenate(parts)) if comm.is_root else signed[:0]
    return patches


def _line(study: Study) -> str:
    text = f"{study.name}: {len(study.weights)} units, {study.dead.sum()} dead"
    kinds = [shape.kind for shape in study.shapes]
    for kind, name in (("globular", "globular"), ("elongated", "elongated"), ("poor", "poor fits")):
        text += f", {kinds.count(kind) / len(kinds):.0%} {name}" if kinds else ""
    if study.matching is not None:
        text += f", {study.matching.matched.mean():.0%} matched to a generator"
    if score := study.held_out:
        text += f", held-out free energy {score.free_energy:.2f}"
    return text


def _studies(
    names: Sequence[str], models: Sequence[Model], options: ReportOptions, workers: Workers
) -> Iterator[Study]:
    from mca_mpi.analysis.heldout import compare
    from mca_mpi.analysis.study import study_linear, study_run

    # Read first, so that data that has moved is reported before the long work.
    patches = _linear_patches(models[0], options, workers.comm) if options.linear else None
    scores = compare(models, options.common_settings(), workers)
    for position, (name, model) in enumerate(zip(names, models, strict=True)):
        yield replace(study_run(name, model, options, workers), held_out=scores.get(position))
    if patches is not None:
        for method in options.linear_models:
            say(workers.comm, f"Fitting {LINEAR_MODELS[method]} to the data of {names[0]}")
            for seed in range(options.linear_seeds):
                yield study_linear(method, seed, patches, models[0], options, workers)


def execute(args: argparse.Namespace, comm: Comm) -> int:
    from mca_mpi.analysis import folder
    from mca_mpi.analysis.overlay import read_overlay
    from mca_mpi.analysis.runs import default_folder, printable, read_run
    from mca_mpi.analysis.summary import plain, summarise
    from mca_mpi.analysis.workers import Workers

    options = _options(args)
    # Rank 0 alone reads: a run in progress may replace its file between two ranks' reads.
    models = on_root(comm, lambda: [read_run(run) for run in args.runs])
    overlay = on_root(comm, lambda: args.overlay and read_overlay(args.overlay))
    for text in overlay.warnings if overlay else ():
        warn(comm, text)
    out = args.out or default_folder(args.runs)
    request = {
        "runs": [str(Path(run).resolve()) for run in args.runs],
        "overlay": args.overlay and str(args.overlay.resolve()),
        **plain(asdict(options)),
    }
    on_root(comm, lambda: folder.claim(out, request, args.overwrite))
    workers = Workers(comm, args.threads or launch.default_threads())
    studies = []
    for study in _studies([printable(str(Path(r))) for r in args.runs], models, options, workers):
        say(comm, _line(study))
        if study.model and not study.model.finished:
            warn(comm, f"{study.name} is unfinished")
        if study.basis and study.basis.converged is False:
            warn(comm, f"{study.name} did not converge in {study.basis.iterations} iterations")
        studies.append(study)

    def write() -> None:
        folder.write_report(
            out, studies, summarise(studies, options) | {"request": request}, overlay
        )

    on_root(comm, write)
    say(comm, f"Wrote {out / folder.PAGE}")
    return 0
