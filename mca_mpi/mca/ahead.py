"""Compile on a second core the kernels that will be needed later. Numba itself takes only one.

python -m mca_mpi.mca.ahead OPTIONS_AS_JSON...
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mca_mpi.compiled.jit import before_compiling, cache_root
from mca_mpi.mca.em import compile_kernels
from mca_mpi.mca.settings import Settings

_ROOT = Path(__file__).parents[2]


@contextmanager
def compiling_ahead(models: Sequence[Mapping[str, Any]]) -> Iterator[Callable[[], object]]:
    """If anything must be compiled within, a second process compiles for these options meanwhile.

    It gives a function that waits for that. Should the process fail, this one compiles them later.
    """
    started: list[subprocess.Popen] = []

    def start() -> None:
        if models and cache_root():
            command = [sys.executable, "-P", "-m", __name__, *map(json.dumps, models)]
            env = os.environ | {
                "PYTHONPATH": os.pathsep.join([*filter(None, sys.path), str(_ROOT)])
            }
            silent: dict[str, Any] = dict.fromkeys(
                ("stdin", "stdout", "stderr"), subprocess.DEVNULL
            )
            with suppress(OSError):
                started.append(subprocess.Popen(command, env=env, **silent))

    try:
        with before_compiling(start):
            yield lambda: [process.wait() for process in started]
    finally:
        for process in started:
            process.kill()
            process.wait()


if __name__ == "__main__":
    for options in map(json.loads, sys.argv[1:]):
        compile_kernels(
            Settings.chosen(options | {"units": 8}, {}, of_matrix=True), 32, validates=True
        )
