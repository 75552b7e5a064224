"""What a run tells the user: a bar on a terminal, and a line an iteration in logs."""

import math
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mca_mpi.cli import console
from mca_mpi.mca.params import FitState
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.launch import writes_to_terminal


def clock_text(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def figures(state: FitState) -> str:
    step = state.history[-1]
    text = f"free energy {step.free_energy:.3f}  σ {step.sigma:.4g}"
    text += f"  πH {step.pi * len(state.usage):.3f}"
    if not math.isnan(step.validation_free_energy):
        text += f"  held-out {step.validation_free_energy:.3f}"
    return text


class Progress:
    """Silent on all ranks but 0."""

    def __init__(self, comm: Comm, style: str | None = None) -> None:
        self._comm = comm
        self._use_bar = comm.is_root and (style == "bar" if style else writes_to_terminal())
        self._bar: Any = None
        self._log: Path | None = None
        self._unlogged: list[str] = []

    def log_to(self, path: Path, anew: bool) -> None:
        """Append all that was said, and all that will be, to a file."""
        if anew and self._comm.is_root:
            with suppress(OSError):
                path.unlink()
        self._log = path

    def say(self, text: str) -> None:
        self.close()
        console.say(self._comm, text)
        self._record(text)

    def warn(self, text: str | None) -> None:
        if text:
            console.warn(self._comm, text)
            self._record(f"warning: {text}")

    def step(self, state: FitState, total: int) -> None:
        if not self._comm.is_root:
            return
        done, step = len(state.history), state.history[-1]
        recent = [step.seconds for step in state.history[-5:]]
        summary = f"{figures(state)}  {clock_text((total - done) * sum(recent) / len(recent))} left"
        line = f"iteration {done:>{len(str(total))}}/{total}  {summary}"
        line += f"  ({step.seconds:.2f} s, {step.n_used:,} points"
        line += f", {step.n_moves} unit(s) moved)" if step.n_moves else ")"
        if not self._use_bar:
            return self.say(line)
        self._record(line)
        with suppress(OSError, UnicodeError):
            if self._bar is None:
                from tqdm import tqdm

                shape = "{bar:14} {n}/{total}  {desc}"
                columns, lines = shutil.get_terminal_size((120, 24))
                self._bar = tqdm(
                    total=total, file=sys.stdout, bar_format=shape, ncols=columns - 1, nrows=lines
                )
            self._bar.n = done
            self._bar.set_description_str(summary)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _record(self, text: str) -> None:
        if self._comm.is_root:
            self._unlogged.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n")
        if self._log and self._unlogged:
            lines, self._unlogged = self._unlogged, []
            # A full disk is reported by the checkpoint, which matters more.
            with suppress(OSError), self._log.open("a", -1, "utf-8", "backslashreplace") as log:
                log.writelines(lines)
