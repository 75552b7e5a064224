"""How a workflow is called, and how it tells what it does."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from mca_mpi.errors import InputError
from mca_mpi.mca.settings import Hardware
from mca_mpi.options import Groups, by_name
from mca_mpi.parallel import Comm, ulimit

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
    """Hears a workflow's messages, on rank 0. Subclass it to do otherwise with them."""

    def say(self, text: str) -> None:
        """Log a line to the logger `mca_mpi`."""
        logging.getLogger("mca_mpi").info(text)

    def warn(self, text: str) -> None:
        """Raise a Python warning."""
        warnings.warn(text, stacklevel=4)

    def step(self, progress: Progress) -> None:
        """After each iteration: `progress` has `done`, `total`, `summary` and `details`."""
        self.say(str(progress))


class Call:
    """One call of a workflow. `call[name]` is an option, or its default."""

    def __init__(
        self, groups: Groups, options: dict[str, Any], inputs: Names = (), needs: str = ""
    ) -> None:
        """`needs` says what the inputs are, if there must be one."""
        self.comm = Comm(options.pop("comm", None))
        self._listener = options.pop("listener", None) or Listener()
        self.inputs = list(map(str, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))
        if needs and not self.inputs:
            raise InputError(f"name at least one {needs}")
        known = self._declared = by_name(groups)
        if unknown := sorted(options.keys() - known.keys()):
            raise InputError(f"unknown option {unknown[0]!r}: there are {', '.join(known)}")
        self.given = {key: known[key].checked(it) for key, it in options.items() if it is not None}
        self.hardware = Hardware.chosen(self.given)
        self._log: Path | None = None
        self._unlogged: list[str] = []
        if self.hardware.threads > (most := ulimit.most_threads()):
            self.hardware = replace(self.hardware, threads=most)
            if "threads" in self.given:
                self.warn(f"--threads is lowered to {most}, to fit under `ulimit`")

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name, self._declared[name].default)

    def say(self, text: str) -> None:
        self._tell(self._listener.say, text, text)

    def warn(self, *texts: str | None) -> None:
        for text in filter(None, texts):
            self._tell(self._listener.warn, text, f"warning: {text}")

    def step(self, progress: Progress) -> None:
        self._tell(self._listener.step, progress, str(progress), may_fail=True)

    def log_to(self, path: Path, anew: bool) -> None:
        """Append all that was said, and all that will be, to a file."""
        self._log = path
        if anew and self.comm.is_root:
            with suppress(OSError):
                path.unlink()

    def _tell(
        self, hear: Callable[..., None], news: object, line: str, may_fail: bool = False
    ) -> None:
        if self.comm.is_root:
            try:
                hear(news)
            except Exception:
                if may_fail or self.comm.size == 1:
                    raise
                # The other ranks would wait for this one for ever.
                logging.getLogger("mca_mpi").exception("the listener failed on: %s", line)
            self._unlogged.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {line}\n")
        if self._log and self._unlogged:
            lines, self._unlogged = self._unlogged, []
            # A full disk is reported by the result's own file, which matters more.
            with suppress(OSError), self._log.open("a", -1, "utf-8", "backslashreplace") as log:
                log.writelines(lines)
