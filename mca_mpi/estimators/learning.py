"""How `MCA` calls the workflow of `mca-mpi run`: its checkpoints, its bar and Ctrl-C."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import Any

from mca_mpi.estimators.base import Estimator
from mca_mpi.parallel import Comm, together
from mca_mpi.parallel.signals import StopRequest
from mca_mpi.store.model import Model
from mca_mpi.workflows.bar import ProgressBar
from mca_mpi.workflows.call import Call, Names, Progress
from mca_mpi.workflows.options import TRAIN
from mca_mpi.workflows.train.folder import RunFolder
from mca_mpi.workflows.train.job import Task, learn

_INTERRUPT = "an interrupt"


class _Collector(ProgressBar):
    """Keeps warnings for the end: as errors on rank 0 alone, they would strand the other ranks."""

    def __init__(self, shows_bar: bool) -> None:
        self.shows_bar = shows_bar
        self.warnings: list[str] = []

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def step(self, progress: Progress) -> None:
        self.say(str(progress))
        if self.shows_bar:
            super().step(progress)


@contextmanager
def _deferring_interrupts(stop: StopRequest) -> Iterator[None]:
    """The first Ctrl-C only asks to stop. The handler that was there gets the second."""
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return

    def note(*_: object) -> None:
        stop.reason = _INTERRUPT
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


class Learning(Estimator):
    def _learn(
        self,
        options: dict[str, Any],
        task_of: Callable[[Call, Mapping[str, Any]], Task],
        inputs: Names = (),
    ) -> list[str]:
        """Collective. Fit, and return the warnings."""
        comm, has_folder = Comm(self.comm), self.checkpoint is not None
        listener = _Collector(
            "ipykernel" in sys.modules if self.progress is None else self.progress
        )
        with together(comm):
            own = {"out": self.checkpoint, "checkpoint_every": self.checkpoint_every}
            own |= vars(self._hardware()) | {"comm": self.comm, "listener": listener}
            call = Call(TRAIN, options | own, inputs)
        stop, folder = StopRequest(call["max_time"]), RunFolder(call) if has_folder else None

        def observe(model: Model) -> object:
            self._adopt(model)
            return self.callback and self.callback(self)

        with closing(listener), _deferring_interrupts(stop) if has_folder else nullcontext():
            self._adopt(learn(call, partial(task_of, call), folder, stop, observe))
        if has_folder and comm.any(stop.reason == _INTERRUPT):
            raise KeyboardInterrupt(f"the same call resumes from {self.checkpoint}")
        return listener.warnings
