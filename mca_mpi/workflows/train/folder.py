"""A run's folder: its lock, its checkpoints, its picture and its tables."""

import math
import time
from pathlib import Path

from mca_mpi.data.dataset import Dataset
from mca_mpi.errors import StorageError
from mca_mpi.parallel import on_root
from mca_mpi.store.checkpoints import Checkpoints
from mca_mpi.store.files import remove_partials
from mca_mpi.store.lock import FolderLock
from mca_mpi.store.model import Model
from mca_mpi.store.mosaic import write_fields
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.output import (
    check_folder,
    check_not_searched,
    check_present,
    refusal,
    sources_of,
)
from mca_mpi.workflows.train.tables import TABLES, remove_tables, write_tables


class RunFolder:
    def __init__(self, call: Call) -> None:
        path = Path(call["out"])
        self.path, self.picture, self.log = path, path / "basis.png", path / "run.log"
        self.checkpoints = Checkpoints(path)
        self._call, self._comm = call, call.comm
        self._lock = FolderLock(path)
        self._saved_at = -math.inf  # so that a disk that is full shows after one iteration
        self._saved_iterations = 0

    def __enter__(self) -> "RunFolder":
        on_root(self._comm, self._take)
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def _take(self) -> None:
        call, saved = self._call, self.checkpoints
        files = self.picture, self.log, saved.latest, saved.previous, saved.damaged
        names = [*(path.name for path in files), *TABLES]
        check_folder(self.path, names)
        check_not_searched(call, self.path)
        check_present(self.path, names, True, sources_of(call, call["validation"]))
        self._lock.acquire()
        remove_partials(self.path, names.__contains__)

    def load(self) -> Model | None:
        """Collective. The run that is there, if any."""

        def read() -> Model | None:
            model = self.checkpoints.load(self._call.warn)
            for name in (self.picture.name, *TABLES) if model is None else ():
                if (self.path / name).exists():
                    raise refusal(self.path, name)
            return model

        return on_root(self._comm, read)

    @property
    def save_is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._call["checkpoint_every"]

    def save(self, model: Model) -> None:
        """On rank 0: write a checkpoint and its picture."""
        if len(model.state.history) == self._saved_iterations:
            return
        self._lock.check()
        try:
            remove_tables(self.path)
            self.checkpoints.save(model)
            self.draw(model)
        except StorageError as error:
            if not self.checkpoints.latest.exists():
                raise
            raise StorageError(
                f"{error}. The last good checkpoint is intact: the same command resumes from it"
            ) from error
        self._saved_at, self._saved_iterations = time.monotonic(), len(model.state.history)

    def tabulate(self, model: Model, data: Dataset | None) -> None:
        """Collective. Write the tables of a finished model, unless they are there."""
        if data is not None and model.finished:
            write_tables(self.path, model, data, self._call)

    def draw(self, model: Model) -> None:
        """On rank 0: write the picture, unless it is newer than the checkpoint."""
        written = self.checkpoints.latest.stat().st_mtime_ns
        if not self.picture.exists() or self.picture.stat().st_mtime_ns <= written:
            write_fields(self.picture, model.params.weights, model.description.layout)
