"""`mca-mpi patches`: cut and preprocess patches once, and store them for many runs."""

import argparse
import os
from pathlib import Path

from mca_mpi.cli.console import say, warn
from mca_mpi.cli.data_options import add_data_arguments
from mca_mpi.cli.model_options import add_output_arguments, add_threads_argument, threads
from mca_mpi.cli.presets import PRESETS
from mca_mpi.data.options import DataOptions
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root

_ORIGIN_BYTES = 64  # a patch's image, position, gain and peak, with the copies made to store them


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="images, folders or list files, or one matrix (default: the demo photographs)",
    )
    add_output_arguments(parser, "patches.h5")
    parser.add_argument(
        "--preset",
        choices=[name for name, preset in PRESETS.items() if not preset["generated"]],
        default="demo",
        help="the number and size of patches of this `run` preset (default: demo)",
    )
    parser.add_argument(
        "--seed", type=int, default=argparse.SUPPRESS, help="decides the places (default: 0)"
    )
    add_threads_argument(parser)
    add_data_arguments(parser)


def execute(args: argparse.Namespace, comm: Comm) -> int:
    from mca_mpi.cli.preflight import check_memory
    from mca_mpi.data.load import load
    from mca_mpi.data.reading import split_name
    from mca_mpi.store.files import check_target
    from mca_mpi.store.patches import write_patches

    options = DataOptions.from_options(PRESETS[args.preset] | vars(args))
    out = Path(os.path.expanduser(args.out))
    sources = [split_name(text)[0] for text in args.inputs]
    on_root(comm, lambda: check_target(out, args.overwrite, sources))

    def reserve(n_total: int, n_features: int) -> None:
        check_memory(len(comm.share(n_total)) * (4 * n_features + _ORIGIN_BYTES), comm)

    dataset = load(args.inputs, options, comm, threads=threads(args), reserve=reserve)
    say(comm, dataset.summary)
    for warning in dataset.warnings:
        warn(comm, warning)
    config = {"inputs": args.inputs, **options.to_options()}
    write_patches(out, dataset, config, comm, args.overwrite)
    say(comm, f"wrote {out}: {dataset.n_total:,} × {dataset.rows.shape[1]:,} values")
    return 0
