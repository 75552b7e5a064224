"""How much more memory the ranks of this host may take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from mca_mpi.parallel.launch import first_integer

_CGROUP_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """The limits of this process's control group and of those above it, in version 1 or 2."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for controller in set(controllers.split(",")) & set(_CGROUP_FILES):
                subfolder, name = _CGROUP_FILES[controller]
                relative = Path(group.lstrip("/"))
                for folder in (relative, *relative.parents):
                    with suppress(OSError, ValueError):  # no such file, or "max"
                        yield int((mount / subfolder / folder / name).read_text())


def slurm_limit() -> int | None:
    """The job's memory on this node, which SLURM may enforce without a control group."""
    by_cpu = (first_integer("SLURM_MEM_PER_CPU") or 0) * (first_integer("SLURM_CPUS_ON_NODE") or 0)
    return ((first_integer("SLURM_MEM_PER_NODE") or by_cpu) << 20) or None


def own_bytes() -> int:
    """What this process holds already, without the libraries that it shares."""
    held = psutil.Process().memory_info()
    return held.rss - getattr(held, "shared", 0)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def host_room(held: int) -> tuple[int, str]:
    """The bytes left to ranks that together hold `held`, and what sets that limit."""
    rooms = [(psutil.virtual_memory().available, "the free memory")]
    rooms += [(limit - held, "the container's or job's limit") for limit in cgroup_limits()]
    if limit := slurm_limit():
        rooms.append((limit - held, "the SLURM job's --mem or --mem-per-cpu"))
    return min(rooms)
