"""Messages to the user: a bar on a terminal, and a line an iteration in logs."""

import shutil
import sys
from contextlib import suppress
from typing import TextIO

from mca_mpi.parallel.launch import writes_to_terminal
from mca_mpi.workflows.bar import ProgressBar
from mca_mpi.workflows.call import Progress


def write(stream: TextIO, text: str) -> None:
    # A closed pipe, a full log disk or an odd file name must not end a run.
    encoding = stream.encoding or "utf-8"
    with suppress(OSError):
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()


def complain(text: str) -> None:
    write(sys.stderr, f"mca-mpi: {text}")


class Console(ProgressBar):
    style: str | None = None

    def say(self, text: str) -> None:
        self.close()
        write(sys.stdout, text)

    def warn(self, text: str) -> None:
        self.close()
        complain(f"warning: {text}")

    def step(self, progress: Progress) -> None:
        self.style = self.style or ("bar" if writes_to_terminal() else "lines")
        if self.style == "lines":
            return self.say(str(progress))
        columns, lines = shutil.get_terminal_size((120, 24))
        with suppress(OSError, UnicodeError):
            self._show(progress, file=sys.stdout, ncols=columns - 1, nrows=lines)
