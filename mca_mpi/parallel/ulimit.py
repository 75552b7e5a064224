"""Running under `ulimit -v` or `-d`, which count what a process reserves and not what it touches.

Two libraries cannot fail cleanly there: OpenBLAS asks for its buffer for ever, deaf to signals, and
LLVM aborts. So their room is checked before they load, and OpenBLAS takes its share first.
"""

import ctypes
import os
import resource
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

from mca_mpi.parallel.launch import bound_cores, limit_library_threads

SPARE_BYTES = 160 << 20
"""For the compiler, and the modules that are imported late."""
_BLAS_BYTES = 2 * (33 << 20)  # a thread's buffers: NumPy and SciPy each bring an OpenBLAS
_M_ARENA_MAX = -8


class Limit(NamedTuple):
    room: int
    name: str
    libraries: int
    """What the libraries of a run take of it when they load, beside BLAS's buffers."""


def tightest() -> Limit | None:
    used, limits = psutil.Process().memory_info(), []
    for kind, taken, name, libraries in (
        (resource.RLIMIT_AS, used.vms, "`ulimit -v`", 320 << 20),
        (resource.RLIMIT_DATA, getattr(used, "data", 0), "`ulimit -d`", 60 << 20),
    ):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            limits.append(Limit(most - taken, name, libraries))
    return min(limits, default=None)


def _stack_bytes() -> int:
    return max(resource.getrlimit(resource.RLIMIT_STACK)[0], 8 << 20)


def thread_bytes(count: int) -> int:
    """What so many threads reserve, if each calls BLAS."""
    return count * (_BLAS_BYTES + _stack_bytes())


def most_threads() -> int:
    """As many as take half of the room that is left."""
    if (limit := tightest()) is None:
        return sys.maxsize
    return 1 + max(0, limit.room - SPARE_BYTES) // thread_bytes(2)


def blas_bytes() -> int:
    """What the BLAS libraries that have yet to load will reserve."""
    asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    pool = min(int(asked) if asked.isdigit() and int(asked) else sys.maxsize, bound_cores())
    absent = len({"numpy", "scipy.linalg"} - sys.modules.keys())
    return absent * (_BLAS_BYTES + thread_bytes(pool)) // 2


def economise(limit: Limit) -> None:
    """Before the libraries load: keep them from reserving room that they may never use."""
    with suppress(AttributeError):  # glibc gives each thread a heap of 64 MiB
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    # pandas loads PyArrow wherever that is installed, and its own pool takes 1 GiB.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if limit.libraries + SPARE_BYTES + 4 * blas_bytes() > limit.room:
        limit_library_threads()


def load_blas() -> None:
    """Make both take their buffers now. Whatever runs out later then gets a MemoryError."""
    import numpy as np
    from scipy.linalg import blas

    square = np.ones((256, 256))  # a small product needs no buffer
    blas.dgemm(1.0, square @ square, square)
