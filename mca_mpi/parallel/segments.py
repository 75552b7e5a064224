"""The files in /dev/shm through which the ranks of a host talk.

MPI libraries remove them only at an orderly end. But a file needs no name once every rank has it
mapped, and without one the kernel frees it however the ranks end.
"""

import fcntl
import os
import re
import shutil
import sys
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path

import psutil

_FOLDER = Path("/dev/shm")
MPICH_BYTES_A_RANK = 5_400_000
"""What MPICH 5.0 takes in MPI_Init."""
REMEDY = "remove stale files there, or enlarge it (docker run --shm-size)"


def room() -> tuple[int, int]:
    """The folder's size, and how much of it is free."""
    usage = shutil.disk_usage(_FOLDER) if _FOLDER.is_dir() else None
    return (usage.total, usage.free) if usage else (sys.maxsize, sys.maxsize)


def mpich_has_begun() -> bool:
    """Whether a rank on this host has entered MPI_Init since this process was started."""
    with suppress(OSError):
        started = psutil.Process().create_time() - 1  # which is known only to a second
        return any(path.stat().st_mtime > started for path in _FOLDER.glob("mpich_shm_*"))
    return True


def mapped(prefix: str) -> set[Path]:
    """The files of this process that still have a name, and one that starts so."""
    with suppress(OSError):
        maps = Path("/proc/self/maps").read_text(errors="replace")
        return set(map(Path, re.findall(rf"(?m) ({_FOLDER}/{prefix}\S*)$", maps)))
    return set()


def unlink(paths: set[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # another rank was first
            path.unlink()


@cache
def release_mpich() -> None:
    """Safe on any rank at any time: MPICH 5's MPI_Init waits for the whole host to attach."""
    unlink(mapped("mpich_(?:shm|vci)_"))


def _fnv(text: str) -> int:
    return reduce(lambda it, byte: (it ^ byte) * 0x01000193 % 2**32, text.encode(), 0x811C9DC5)


def remove_stale() -> None:
    """Before MPI starts: remove the file of this same SLURM step, killed inside its MPI_Init.

    MPICH 5 names the file by a hash of the step's number, which a requeued job has again. It takes
    one that exists to be ready for use, and crashes or hangs.
    """
    if not (step := os.environ.get("PMI_JOBID")):
        return
    names = (f"mpich_shm_{_fnv(text):x}_*" for text in (step, f"{step}-1"))  # 5.0, and later
    for path in (path for name in names for path in _FOLDER.glob(name)):
        with suppress(OSError, psutil.Error), path.open("rb") as file:
            daemons = [it for it in psutil.Process().parents() if it.name() == "slurmstepd"]
            # A quicker rank may have removed it already, and made the new one under its name.
            fcntl.flock(file, fcntl.LOCK_EX)
            status = os.fstat(file.fileno())
            if daemons and status.st_nlink and status.st_mtime < daemons[0].create_time():
                path.unlink()
