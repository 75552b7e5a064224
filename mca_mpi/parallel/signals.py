"""Requests to stop: signals and a time limit."""

import signal
import threading
import time
from types import FrameType
from typing import Any

_INSISTENCE_SECONDS = 1.0


class StopRequest:
    """While open, notes a signal instead of dying of it. Open it after MPI has started, since
    MPICH sets a handler of its own for SIGUSR1.
    """

    def __init__(self, max_seconds: float | None = None, catch_interrupt: bool = True) -> None:
        self._signals = [signal.SIGUSR1] + [signal.SIGTERM, signal.SIGINT] * catch_interrupt
        self.reason: str | None = None
        self._deadline = None if max_seconds is None else time.monotonic() + max_seconds
        self._signalled = False
        self._interrupted_at: float | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in self._signals}
        return self

    def __exit__(self, *error: object) -> None:
        # SLURM may send a signal several times, and a late one must not change the exit code.
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_IGN if self._signalled else handler or signal.SIG_DFL)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.reason, self._signalled = self.reason or signal.Signals(number).name, True
        if number == signal.SIGINT:
            # One Ctrl-C can arrive twice, from the terminal and from the launcher.
            self._interrupted_at = self._interrupted_at or time.monotonic()
            if time.monotonic() - self._interrupted_at > _INSISTENCE_SECONDS:
                raise KeyboardInterrupt

    def is_due(self, next_step_seconds: float) -> bool:
        """Whether a signal came, or another step would overrun the time limit."""
        if self._deadline is not None and time.monotonic() + next_step_seconds >= self._deadline:
            self.reason = self.reason or "--max-time"
        return self.reason is not None
