"""Time `mca-mpi run` on a small table, with nothing set: with an empty cache, and then again."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.datasets import load_wine

from mca_mpi.bench import blas, markdown
from mca_mpi.bench.mca.workload import product_seconds
from mca_mpi.errors import InputError
from mca_mpi.mca.shard import Shard
from mca_mpi.options import flag
from mca_mpi.parallel import Comm
from mca_mpi.workflows.call import Call

_ROWS, _VALUES, _UNITS, _TIMED_ROWS = 200_000, 1352, 400, 20_000
"""Of the yardstick."""


def _product() -> float:
    rng = np.random.default_rng(0)
    rows, weights = (rng.random((it, _VALUES), np.float32) for it in (_TIMED_ROWS, _UNITS))
    shard = Shard.of(rows, Comm())
    return median(product_seconds(shard, weights) for _ in range(9)) * _ROWS / _TIMED_ROWS


def run(call: Call) -> list[dict[str, Any]]:
    """The table is the 178 × 13 wines that come with scikit-learn."""
    if len(call["suite"]) > 1 or call.inputs or call.comm.size > 1:
        raise InputError("--suite first takes no other suite, no INPUT and no further rank")
    if unused := sorted(call.given.keys() - {"suite"}):
        raise InputError(f"{flag(unused[0])} is not for --suite first")
    call.warn(blas.restraint())
    rows = []
    with TemporaryDirectory() as folder:
        np.savetxt(table := Path(folder, "wine.csv"), load_wine().data, delimiter=",")
        env = os.environ | {"MCA_MPI_CACHE": str(Path(folder, "cache"))}
        for name in ("first", "second"):
            command = [
                sys.executable,
                "-m",
                "mca_mpi",
                "run",
                str(table),
                "--out",
                f"{folder}/{name}",
            ]
            before, begun = _product(), time.perf_counter()
            subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)
            seconds, product = time.perf_counter() - begun, (before + _product()) / 2
            rows.append(
                {
                    "run": name,
                    "seconds": seconds,
                    "a product, s": product,
                    "products": seconds / product,
                }
            )
    call.say(markdown.table([rows[0], *(row.values() for row in rows)], lambda it: f"{it:,.2f}"))
    return rows
