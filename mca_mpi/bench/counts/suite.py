"""Generate the counts, run `mca-mpi run` on their file in this process, and measure that."""

import math
import resource
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from mca_mpi.analysis.comparison.recovery import match
from mca_mpi.bench import markdown
from mca_mpi.bench.counts.generate import write_counts
from mca_mpi.bench.options import COUNTS_SIZE
from mca_mpi.errors import InputError
from mca_mpi.options import flag
from mca_mpi.store.files import writing
from mca_mpi.store.model import read_model
from mca_mpi.workflows.call import Call, Listener, Progress
from mca_mpi.workflows.output import claim
from mca_mpi.workflows.train.job import train_model

Row = dict[str, Any]
_MODEL = {"amplitudes": "graded", "combine": "sum", "noise_model": "poisson"}
_DATA, _RUN = "counts.h5ad", "run"


def _bytes_read() -> float:
    """By this process, cached or not. Only Linux tells."""
    counters = getattr(psutil.Process(), "io_counters", lambda: None)()
    return getattr(counters, "read_chars", math.nan)


class _Watch(Listener):
    """Notes what a run has read when its first iteration ends. A `call` hears its lines."""

    def __init__(self, call: Call | None) -> None:
        self._call, self._before, self.n_bytes = call, _bytes_read(), math.nan

    def say(self, text: str) -> None:
        if self._call:
            self._call.say(text)

    def warn(self, text: str) -> None:
        if self._call:
            self._call.warn(text)

    def step(self, progress: Progress) -> None:
        if progress.done == 1:
            self.n_bytes = _bytes_read() - self._before
        super().step(progress)


def _measured(
    folder: Path,
    call: Call | None,
    n_rows: int,
    width: int,
    n_causes: int,
    filled: float,
    iterations: int | None,
) -> Row:
    with writing(path := folder / _DATA):
        folder.mkdir(parents=True, exist_ok=True)
        fields, n_filled = write_counts(path, n_rows, width, n_causes, filled)
    options: dict[str, Any] = {"units": n_causes, "iterations": iterations, **_MODEL}
    watch, begun, cpu = _Watch(call), time.perf_counter(), time.process_time()
    done = train_model(path, out=folder / _RUN, overwrite=True, listener=watch, **options)
    seconds, cpu = time.perf_counter() - begun, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    peak, model = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, read_model(done.path)
    return {
        "rows": n_rows,
        "columns": width,
        "non-zeros": n_filled,
        "seconds": seconds,
        "learning, s": sum(step.seconds for step in model.state.history),
        "CPU, s": cpu,
        "peak, GB": peak / 1e9,
        "passes before learning": watch.n_bytes / path.stat().st_size,
        "causes": n_causes,
        "found": int(match(model.params.weights, fields).found.sum()),
    }


def run(call: Call) -> list[Row]:
    """On one rank, with a thread for each core."""
    if len(call["suite"]) > 1 or call.inputs:
        raise InputError("--suite counts takes no other suite and no INPUT: it makes its own data")
    known = {"suite", "out", "overwrite", "iterations", *COUNTS_SIZE}
    if unused := sorted(call.given.keys() - known):
        raise InputError(f"{flag(unused[0])} is not for --suite counts")
    n_rows, width, n_causes, filled = [
        call.given.get(name, usual) for name, usual in COUNTS_SIZE.items()
    ]
    if not isinstance(n_causes, int):
        raise InputError("--suite counts needs a number of --units: so many causes make its data")
    if call["out"]:
        claim(Path(call["out"]), [_DATA, f"{_RUN}/model.h5"], call["overwrite"])
    with TemporaryDirectory() as folder:
        call.say("compiling, on a few rows")
        _measured(Path(folder), None, 200, 100, 4, 0.05, iterations=5)
    with nullcontext(call["out"]) if call["out"] else TemporaryDirectory() as folder:
        call.say(f"writing {Path(folder, _DATA)}")
        row = _measured(
            Path(folder), call, n_rows, width, n_causes, filled, call.given.get("iterations")
        )
    call.say(markdown.table([row, row.values()], lambda it: f"{it:,.2f}"))
    return [row]
