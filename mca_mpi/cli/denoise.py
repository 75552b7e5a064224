"""`mca-mpi denoise`: denoise or inpaint an image, learning from that image alone."""

import argparse
from pathlib import Path

from mca_mpi.cli.model_options import (
    add_device_argument,
    add_optional,
    add_search_arguments,
    add_threads_argument,
    natural,
    positive,
)
from mca_mpi.parallel.comm import Comm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("image", type=Path, metavar="IMAGE", help="grey or colour; an image file or an .npy")
    kinds = "a .png, .tif or .npy (default: NAME-denoised here, in a format that keeps the depth)"
    add("--out", type=Path, metavar="FILE", help=kinds)
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add("--mask", type=Path, metavar="IMAGE", help="not zero (white) where a pixel is missing")
    add("--keep-observed", action="store_true", help="with --mask, change only the missing pixels")

    add = parser.add_argument_group("scoring").add_argument
    add("--reference", type=Path, metavar="IMAGE", help="a clean copy, for the PSNR")
    add("--add-noise", type=float, metavar="SIGMA", help="IMAGE is clean: add this noise first")
    add("--compare", action="store_true", help="also score scikit-image's non-local means")

    group = parser.add_argument_group("model")
    count = {"type": positive, "metavar": "N"}
    add_optional(group, "--patch-size", "(default: 10)", **count)
    add_optional(group, "--patches", "the most to learn from (default: 100000)", **count)
    add_optional(
        group, "--units", "(default: 512, or one for 100 patches if that is fewer)", **count
    )
    add_optional(group, "--iterations", "(default: 30)", **count)
    add_optional(group, "--seed", "(default: 0)", type=natural, metavar="N")
    add_search_arguments(group)
    add_threads_argument(parser)
    add_device_argument(parser)


def execute(args: argparse.Namespace, comm: Comm) -> int:
    from mca_mpi.cli.denoise_job import run

    return run(args, comm)
