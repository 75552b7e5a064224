"""Messages to the user."""

import sys
from contextlib import suppress
from typing import TextIO

from mca_mpi.parallel.comm import Comm


def _write(stream: TextIO, text: str) -> None:
    # A closed pipe, a full log disk or an odd file name must not end a run.
    encoding = stream.encoding or "utf-8"
    with suppress(OSError):
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()


def say(comm: Comm, text: str) -> None:
    """Print a line, on rank 0 only."""
    if comm.is_root:
        _write(sys.stdout, text)


def warn(comm: Comm, text: str) -> None:
    """Print a warning, on rank 0 only."""
    if comm.is_root:
        complain(f"warning: {text}")


def complain(text: str) -> None:
    """Print to standard error from this rank."""
    _write(sys.stderr, f"mca-mpi: {text}")
