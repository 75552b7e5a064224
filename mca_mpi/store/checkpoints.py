"""A run's checkpoints: model.h5 is the latest, and the one before it is kept beside it."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from mca_mpi.errors import InputError
from mca_mpi.store.files import DamagedFileError, writing
from mca_mpi.store.model import MODEL_NAME, Model, read_model, write_model


class Checkpoints:
    """Used by the one process that holds the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.latest = folder / MODEL_NAME
        self.previous = folder / "model.previous.h5"
        self.damaged = folder / "model.damaged.h5"
        self._latest_becomes: Path | None = None
        """Where `save` keeps the present model.h5. None if that is another run's."""

    def load(self, warn: Callable[[str], None]) -> Model | None:
        """The newest whole checkpoint, or None if there never was one."""
        problems: list[str] = []
        for path in (self.latest, self.previous):
            if not path.exists():
                continue
            try:
                model = read_model(path, verify=True)
            except DamagedFileError as error:
                problems.append(str(error))
                continue
            if path == self.previous:
                problem = problems[0] if problems else f"{self.latest} is missing"
                warn(f"{problem}; falling back to {path}, of iteration {len(model.state.history)}")
            self._latest_becomes = self.previous if path == self.latest else self.damaged
            return model
        if problems:
            raise InputError(
                f"{problems[0]}; there is no whole earlier checkpoint. "
                "Choose another --out, or add --overwrite to start again"
            )
        return None

    def save(self, model: Model) -> None:
        """Replace model.h5. At no moment is the folder without its last good checkpoint."""
        aside = self.latest.with_name(f".partial-{0:012}-{self.previous.name}")
        with writing(self.latest), ExitStack() as afterwards:
            afterwards.callback(aside.unlink, missing_ok=True)
            aside.unlink(missing_ok=True)
            if not self._latest_becomes:
                self.previous.unlink(missing_ok=True)  # of a run that is being overwritten
            elif self.latest.exists():
                try:
                    os.link(self.latest, aside)
                except OSError:
                    shutil.copyfile(self.latest, aside)
            write_model(self.latest, model)
            if self._latest_becomes and aside.exists():
                os.replace(aside, self._latest_becomes)
        self._latest_becomes = self.previous
