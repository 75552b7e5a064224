"""`mca-mpi bench pca`: the published experiments on sparse PCA, and its speed beside its peers."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from mca_mpi.cli.console import say
from mca_mpi.cli.data_options import add_reading_arguments
from mca_mpi.cli.pca import whole_numbers
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root
from mca_mpi.pca.settings import whole

if TYPE_CHECKING:
    import numpy as np

    from mca_mpi.bench.pca_report import Report, Subject

EXPERIMENTS = {
    "variance": "variance against cardinality",
    "iterations": "EM iterations against D and K",
    "parts": "non-negative parts of pictures",
    "genes": "gene selection, scored by k-means",
    "peers": "time and variance beside nsprcomp and SparsePCA",
    "joint": "joint optimisation beside deflation",
    "growth": "time and memory against the number of rows, on synthetic data",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    listing = "; ".join(f"{name}: {text}" for name, text in EXPERIMENTS.items())
    add("experiment", choices=EXPERIMENTS, metavar="EXPERIMENT", help=listing)
    add("inputs", nargs="*", metavar="INPUT", help="matrices, each with a data point a row")
    add("--cardinality", type=whole_numbers, metavar="K,...", help="in place of the usual values")
    add(
        "--labels",
        metavar="FILE",
        help="for genes: a text file with a class a line, or an .npz with an array `labels` "
        "(default: INPUT itself)",
    )
    add(
        "--rows",
        type=whole_numbers,
        default=[100_000, 1_000_000],
        metavar="N,...",
        help="for growth (default: 100000,1000000)",
    )
    add("--repeats", type=int, default=3, metavar="N", help="of each timing (default: 3)")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    add("--out", type=Path, metavar="DIR", help="also write EXPERIMENT.csv, and its figure")
    add("--overwrite", action="store_true", help="replace those files")
    add_reading_arguments(parser)


def _labels(text: str, count: int) -> np.ndarray:
    from zipfile import BadZipFile

    import numpy as np

    try:
        if text.lower().endswith(".npz"):
            with np.load(text) as archive:
                labels = archive["labels"].ravel()
        else:
            labels = np.array(Path(text).read_text("utf-8-sig").strip().splitlines())
    except (OSError, KeyError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"--labels: cannot read classes from {text}: {error}") from error
    if len(labels) != count:
        raise InputError(f"--labels: {text} has {len(labels):,} classes for {count:,} rows")
    return labels


def _subject(text: str, args: argparse.Namespace) -> Subject:
    from mca_mpi.bench.pca_report import Subject
    from mca_mpi.data.load import load_matrix
    from mca_mpi.data.reading import split_name

    data = load_matrix(text, DataOptions.from_options(vars(args)), Comm())
    path, labels = Path(split_name(text)[0]), None
    if args.experiment == "genes":
        if not args.labels and path.suffix.lower() != ".npz":
            raise InputError(f"genes needs the class of each row of {path}: add --labels")
        labels = _labels(args.labels or str(path), data.n_total)
    return Subject(path.stem, data.rows, data.description.layout, labels)


def _measure(args: argparse.Namespace) -> Report:
    from threadpoolctl import threadpool_limits

    from mca_mpi.bench import pca_cost, pca_genes, pca_peers, pca_slides

    given = ([_subject(text, args) for text in args.inputs], args.cardinality, args.seed)
    experiments = {
        "variance": lambda: pca_slides.variance(*given),
        "iterations": lambda: pca_slides.iterations(*given),
        "parts": lambda: pca_slides.parts(*given),
        "genes": lambda: pca_genes.genes(*given),
        "peers": lambda: pca_peers.peers(*given, args.repeats),
        "joint": lambda: pca_cost.joint(*given, args.repeats),
        "growth": lambda: pca_cost.growth(args.rows, args.seed, args.repeats),
    }
    with threadpool_limits(1):
        return experiments[args.experiment]()


def _run(args: argparse.Namespace, comm: Comm) -> None:
    from mca_mpi.cli.pca_output import existing
    from mca_mpi.store.tables import write_csv

    table, figure = f"{args.experiment}.csv", f"{args.experiment}.png"
    if args.out and (present := existing(args.out, [table, figure])) and not args.overwrite:
        raise InputError(
            f"{args.out} already holds {present[0]}: choose another --out, or add --overwrite"
        )
    report = _measure(args)
    say(comm, report.markdown())
    if args.out:
        write_csv(args.out / table, report.header, report.rows)
        if report.draw:
            report.draw(args.out / figure)


def execute(args: argparse.Namespace, comm: Comm) -> int:
    whole("--repeats", args.repeats)
    whole("--seed", args.seed, 0)
    if bool(args.inputs) == (args.experiment == "growth"):
        raise InputError(f"{args.experiment} {'takes no' if args.inputs else 'needs an'} INPUT")
    on_root(comm, lambda: _run(args, comm))  # every experiment is of one process and one thread
    return 0
