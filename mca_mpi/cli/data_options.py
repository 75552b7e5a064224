"""The flags that say how data is read, shared by the commands that read it.

A flag that is not given leaves no attribute, so that a preset or a config file can fill it in.
"""

import argparse
from typing import Any

from mca_mpi.data.options import DELIMITERS, DataOptions


def _add(group: Any, flag: str, text: str, **how: Any) -> None:
    """A switch with its `--no-` twin, unless `how` gives the flag a value."""
    default = DataOptions().to_options()[flag[2:].replace("-", "_")]
    if default is True or (how and default):
        text += f" (default: {'on' if default is True else default})"
    how = how or {"action": argparse.BooleanOptionalAction}
    group.add_argument(flag, default=argparse.SUPPRESS, help=text, **how)


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags for matrices and tables."""
    group = parser.add_argument_group(
        "matrices and tables", "FILE:NAME chooses an array. A table's form is told from the file."
    )
    _add(group, "--transpose", "the data points are the columns, or lie along the last axis")
    _add(group, "--shape", "draw rows as pictures of this shape, or `none`", metavar="HxW")
    _add(group, "--header", "the table's first row holds column names")
    _add(group, "--row-names", "the table's first column holds row names")
    _add(group, "--delimiter", f"{', '.join(DELIMITERS)} or any one sign", metavar="SIGN")
    _add(group, "--decimal", "the decimal mark: point or comma", metavar="MARK")
    _add(group, "--encoding", "the table's text encoding, such as cp1250", metavar="NAME")
    _add(group, "--skip-rows", "lines to skip at the top of a table", type=int, metavar="N")
    _add(
        group,
        "--ignore-columns",
        "a table's columns to leave out, by name or by number from 1",
        action="append",
        metavar="A,B",
    )


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags for images, preprocessing, matrices and tables."""
    group = parser.add_argument_group("images")
    _add(group, "--patches", "how many patches to cut", type=int, metavar="N")
    _add(group, "--patch-size", "a patch's side in pixels", type=int, metavar="P")
    _add(
        group,
        "--exclude",
        "leave out images or folders that match a name, a pattern or an @LIST file; repeatable",
        action="append",
        metavar="PATTERN",
    )
    _add(group, "--as-images", "cut patches from a stack of images in an .npy, HDF5 or .mat file")

    group = parser.add_argument_group("preprocessing", "The steps, in the order they are applied.")
    number = {"type": float, "metavar": "X"}
    _add(group, "--preprocess", "apply these steps to a matrix whose rows are raw patches")
    _add(group, "--log-intensity", "take log(intensity + offset)")
    _add(group, "--log-offset", "that offset, in the image's own units", **number)
    _add(group, "--clamp", "the brightest fraction of a patch to clamp; 0 is off", **number)
    _add(group, "--dog", "filter with a difference of Gaussians")
    _add(group, "--dog-center", "the narrow Gaussian's σ in pixels", **number)
    _add(group, "--dog-surround", "the wide Gaussian's σ in pixels", **number)
    _add(group, "--dog-radius", "the margin it needs (default: 3 σ)", type=int, metavar="PIXELS")
    _add(group, "--subtract-mean", "subtract each patch's mean")
    _add(group, "--on-off", "split into positive and negative halves (default: on for images)")
    _add(
        group,
        "--gain",
        "`patch` scales each patch to the peak; `fixed` scales all by one factor, so that "
        "contrast survives; or `none`, or the factor itself",
        metavar="HOW",
    )
    _add(group, "--peak", "the largest value after scaling", **number)
    _add(
        group,
        "--flat-threshold",
        "redraw a patch whose peak is below this many image standard deviations; 0 is off",
        **number,
    )
    add_reading_arguments(parser)
