"""How a workflow is called, and how it tells what it does.

Each takes its command's inputs, and its flags as keywords. `comm` is an mpi4py communicator, on
all of whose ranks the call is made. `listener` hears from rank 0.
"""

import logging
import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from mca_mpi.errors import InputError
from mca_mpi.options import Groups, by_name
from mca_mpi.parallel.comm import Comm

Name = str | os.PathLike[str]
Names = Name | Sequence[Name]


class Progress(NamedTuple):
    done: int
    total: int
    summary: str
    details: str

    def __str__(self) -> str:
        count = f"{self.done:>{len(str(self.total))}}/{self.total}"
        return f"iteration {count}  {self.summary}  ({self.details})"


class Listener:
    """Logs to the logger `mca_mpi`, and raises Python warnings. A subclass may do otherwise."""

    def say(self, text: str) -> None:
        logging.getLogger("mca_mpi").info(text)

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def step(self, progress: Progress) -> None:
        """After each iteration of a fit."""
        self.say(str(progress))


class _Deaf(Listener):
    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...


def begin(
    groups: Groups, options: dict[str, Any], comm: Any, listener: Listener | None
) -> tuple[dict[str, Any], Comm, Listener]:
    """The options that were given, checked; the ranks; and this rank's listener."""
    declared, comm = by_name(groups), Comm(comm)
    if unknown := sorted(options.keys() - declared.keys()):
        raise InputError(f"unknown option {unknown[0]!r}: there are {', '.join(declared)}")
    given = {key: declared[key].checked(it) for key, it in options.items() if it is not None}
    return given, comm, (listener or Listener()) if comm.is_root else _Deaf()


def listed(names: Names) -> list[str]:
    return [str(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]


def announce(listener: Listener, dataset: Any) -> None:
    listener.say(dataset.summary)
    for warning in dataset.warnings:
        listener.warn(warning)
