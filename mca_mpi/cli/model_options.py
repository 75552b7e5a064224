"""Flags shared by the commands that fit or apply an MCA model."""

import argparse
import re
from typing import Any

from mca_mpi.mca.settings import SELECTIONS


def add_optional(group: Any, flag: str, text: str, **how: Any) -> None:
    """A flag that leaves no attribute unless given; a switch unless `how` gives it a value."""
    how = how or {"action": argparse.BooleanOptionalAction}
    group.add_argument(flag, default=argparse.SUPPRESS, help=text, **how)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer >= 1, not {text!r}")
    return int(text)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be an integer >= 0, not {text!r}")
    return int(text)


def duration(text: str) -> float:
    """Seconds, from 90, 90s, 15m, 2h, 1d or SLURM's MM:SS and [D-]HH:MM:SS."""
    if plain := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smhd]?)", text):
        return float(plain[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[plain[2]]
    if clock := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", text):
        parts = zip(clock.groups("0"), (86400, 3600, 60, 1), strict=True)
        return float(sum(int(part) * seconds for part, seconds in parts))
    raise argparse.ArgumentTypeError(f"must be a time such as 90, 15m or 1:30:00, not {text!r}")


def add_search_arguments(group: Any) -> None:
    """How the posterior is truncated."""
    add_optional(
        group, "--candidates", "units that may combine in a point, H′", type=int, metavar="N"
    )
    add_optional(group, "--max-active", "the most units on at once, γ", type=int, metavar="N")
    add_optional(group, "--selection", "how candidates are chosen", choices=SELECTIONS)
    add_optional(group, "--greedy-rounds", "rounds of `greedy`", type=int, metavar="N")


def add_threads_argument(group: Any) -> None:
    text = "threads a rank (default: 1 under a launcher, else all cores)"
    add_optional(group, "--threads", text, type=positive, metavar="N")


def add_device_argument(group: Any) -> None:
    text = "where the E-step runs; `cuda` takes one GPU a rank (default: cpu)"
    add_optional(group, "--device", text, choices=("cpu", "cuda"))


def threads(args: argparse.Namespace) -> int:
    from mca_mpi.parallel.launch import default_threads

    return getattr(args, "threads", None) or default_threads()


def add_output_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--out", default=default, metavar="FILE", help=f"(default: {default})")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
