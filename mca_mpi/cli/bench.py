"""`mca-mpi bench`: its flags."""

import argparse

from mca_mpi.cli.model_options import (
    add_device_argument,
    add_optional,
    add_search_arguments,
    positive,
)
from mca_mpi.cli.presets import PRESETS
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.signals import StopRequest

SUITES = ("stages", "scaling", "growth", "size", "projection")


def _suites(text: str) -> list[str]:
    names = list(SUITES) if text == "all" else text.split(",")
    if not set(names) <= set(SUITES):
        raise argparse.ArgumentTypeError(f"takes all, or some of {','.join(SUITES)}, not {text!r}")
    return names


def _counts(text: str) -> list[int]:
    return [positive(part) for part in text.split(",")]


def _rate(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"must be a positive number, not {text!r}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`mca-mpi bench pca --help` describes the PCA experiments."
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="as for `run` (default: the demo photographs)")
    suites = f"all, or some of {','.join(SUITES)} (default: stages)"
    add("--suite", type=_suites, default=["stages"], metavar="NAMES", help=suites)
    add("--out", metavar="DIR", help="write bench.json and plots; a stopped study goes on there")
    add("--overwrite", action="store_true", help="measure again, whatever DIR holds")
    add("--preset", choices=PRESETS, default="paper", help="the sizes (default: paper)")
    add("--model", metavar="RUN", help="time this trained model, with its sizes")
    count = {"type": positive, "metavar": "N"}
    add_optional(parser, "--patches", "points (default: 20000)", **count)
    add_optional(parser, "--patch-size", "(default: the preset's)", **count)
    add_optional(parser, "--units", "H (default: the preset's)", **count)
    add_search_arguments(parser)
    add_optional(parser, "--iterations", "of training before the timing (default: 15)", **count)
    add("--repeats", type=positive, default=5, metavar="N", help="of each timing (default: 5)")
    sizes = "for the suite `size` (default: 100000,1000000)"
    add("--sizes", type=_counts, default=[100_000, 1_000_000], metavar="N,N", help=sizes)
    add("--latency", type=_rate, default=5.0, metavar="µS", help="to project with (default: 5)")
    add("--bandwidth", type=_rate, default=12.5, metavar="GB/S", help="a node (default: 12.5)")
    add_device_argument(parser)


def execute(args: argparse.Namespace, comm: Comm) -> int:
    from mca_mpi.cli.bench_job import run

    with StopRequest(catch_interrupt=False) as stop:
        return run(args, stop, comm)
