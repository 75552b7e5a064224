"""`mca-mpi run`: its flags."""

import argparse

from mca_mpi.cli.data_options import add_data_arguments
from mca_mpi.cli.model_options import (
    add_device_argument,
    add_optional,
    add_search_arguments,
    add_threads_argument,
    duration,
    positive,
)
from mca_mpi.cli.presets import PRESETS
from mca_mpi.cli.synthetic_options import add_synthetic_arguments
from mca_mpi.mca.settings import CUTS
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.signals import StopRequest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="images or folders of images, or one matrix or patch file (default: the preset's)",
    )
    add_optional(parser, "--out", "the run's folder (default: mca-run)", metavar="DIR")
    add_optional(parser, "--overwrite", "start again, whatever is there", action="store_true")
    add_optional(parser, "--preset", "a set of defaults (default: demo)", choices=PRESETS)
    add_optional(parser, "--config", "options, above the preset and below flags", metavar="TOML")

    group = parser.add_argument_group("model")
    add_optional(group, "--units", "hidden causes, H", type=int, metavar="N")
    add_search_arguments(group)
    add_optional(group, "--unit-priors", "learn a prior for each unit")
    add_optional(group, "--signed", "weights of either sign, combined by the largest magnitude")

    group = parser.add_argument_group("learning")
    add_optional(group, "--iterations", "the length of the schedule", type=int, metavar="N")
    add_optional(group, "--seed", "of every random draw (default: 0)", type=int, metavar="N")
    number = {"type": float, "metavar": "X"}
    add_optional(
        group, "--weight-noise", "a fraction of the mean weight (default: 0.005)", **number
    )
    add_optional(group, "--cut", "when the data cut applies (default: ramp)", choices=CUTS)
    add_optional(group, "--prune", "least mass in the W statistics (default: 1e-4)", **number)
    add_optional(
        group, "--init", "start from a model.h5, or an .npz of W, sigma, pi", metavar="FILE"
    )
    add_optional(group, "--freeze", "parameters to hold fixed", metavar="W,sigma,pi")
    add_optional(group, "--refine", "recycle dead and duplicate units, and split overloaded ones")
    add_optional(
        group,
        "--validation",
        "report the free energy of held-out data: a file or folder, or a fraction of the data "
        "(0.1 if nothing follows)",
        nargs="?",
        const="0.1",
        metavar="INPUT|FRACTION",
    )

    group = parser.add_argument_group("running", "None of these has to be the same on a resume.")
    add_threads_argument(group)
    add_device_argument(group)
    time = {"type": duration, "metavar": "TIME"}
    add_optional(group, "--checkpoint-every", "seconds, or 15m, 2h (default: 60)", **time)
    add_optional(group, "--max-time", "checkpoint and exit 75 before this long has passed", **time)
    add_optional(group, "--extend", "add iterations to a finished run", type=positive, metavar="N")
    add_optional(group, "--progress", "(default: a bar on a terminal)", choices=("bar", "lines"))

    add_data_arguments(parser)
    add_synthetic_arguments(parser)


def execute(args: argparse.Namespace, comm: Comm) -> int:
    from mca_mpi.cli.run_config import with_config_file

    args = with_config_file(args, add_arguments, comm)
    with StopRequest(getattr(args, "max_time", None)) as stop:
        from mca_mpi.cli.run_job import run

        return run(args, stop, comm)
