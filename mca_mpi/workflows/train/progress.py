"""What a fit tells of itself, and its log."""

import math
import time
from contextlib import suppress
from pathlib import Path

from mca_mpi.mca.params import FitState
from mca_mpi.workflows.listener import Listener, Progress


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


def progress(state: FitState, total: int) -> Progress:
    done, step, recent = len(state.history), state.history[-1], state.history[-5:]
    left = (total - done) * sum(step.seconds for step in recent) / len(recent)
    details = f"{step.seconds:.2f} s, {step.n_used:,} points"
    details += f", {step.n_moves} unit(s) moved" * bool(step.n_moves)
    return Progress(done, total, f"{figures(state)}  {clock_text(left)} left", details)


class Log(Listener):
    """Passes everything on, and keeps it for a file."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._path: Path | None = None
        self._unwritten: list[str] = []

    def write_to(self, path: Path, anew: bool) -> None:
        """Append all that was said, and all that will be, to a file."""
        self._path = path
        if anew:
            with suppress(OSError):
                path.unlink()

    def say(self, text: str) -> None:
        self._listener.say(text)
        self._record(text)

    def warn(self, text: str) -> None:
        self._listener.warn(text)
        self._record(f"warning: {text}")

    def step(self, progress: Progress) -> None:
        self._listener.step(progress)
        self._record(str(progress))

    def _record(self, text: str) -> None:
        self._unwritten.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n")
        if self._path:
            lines, self._unwritten = self._unwritten, []
            # A full disk is reported by the checkpoint, which matters more.
            with suppress(OSError), self._path.open("a", -1, "utf-8", "backslashreplace") as log:
                log.writelines(lines)
