"""Checks of memory, cores and platforms, which come before any long work."""

import os
import socket
import sys
from typing import TYPE_CHECKING

from mca_mpi.errors import InputError
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import Comm, memory, together, ulimit
from mca_mpi.parallel.launch import usable_cores

if TYPE_CHECKING:  # NumPy may be imported only after `make_room_for_libraries`
    from mca_mpi.data.dataset import Demand

_BYTES_A_POINT = 100  # evidences, errors, masks and the threshold search
_SAMPLE_COPIES = 8
_COMPILER_BYTES = 60 << 20
_LIBRARY_BYTES = 130 << 20  # that have yet to load, kernels among them
_BLOCK_BYTES = 64 << 20  # the blocks of a pass over the rows, and those that are read ahead


def size_text(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{max(count, 0) / 2**20:.0f} MiB"


def thread_bytes(threads: int) -> int:
    """What threads reserve without touching it, which only a `ulimit` counts."""
    return ulimit.thread_bytes(threads - 1) if ulimit.tightest() else 0


def fit_bytes(
    n_rows: int, n_features: int, settings: Settings, threads: int, n_stored: int | None = None
) -> int:
    """About what one rank needs for a fit, beyond its rows and what its process holds already.

    `n_stored` counts the values of sparse rows.
    """
    weights = (
        settings.n_units
        * n_features
        * (1 + (settings.noise_model != "gaussian" or not settings.fast_paths))
    )
    weights += settings.n_units**2 if settings.rule.additive else 0
    reserved = thread_bytes(threads)
    if settings.method == "search":
        is_graded = settings.amplitudes != "binary"  # its states are copied for each overhaul
        a_row = (12 if is_graded else 6) * settings.max_active + _BYTES_A_POINT
        reserved += _SAMPLE_COPIES * min(8 * n_rows * n_features, 16 << 20) * is_graded
        a_sampled_row = 8 * n_features if n_stored is None else 24 * n_stored // max(n_rows, 1)
        reserved += min(n_rows, 2048) * a_sampled_row
        return n_rows * a_row + 56 * weights + threads * (8 * weights + (4 << 20)) + reserved
    a_thread = 16 * weights + (32 << 20) + 8 * settings.n_multi_states
    return n_rows * _BYTES_A_POINT + 48 * weights + threads * a_thread + reserved


def _check_ulimit(needed: int, remedy: str) -> None:
    needed += ulimit.SPARE_BYTES + ulimit.blas_bytes()
    if (limit := ulimit.tightest()) and needed > limit.room:
        raise InputError(
            f"not enough memory: a rank needs about {size_text(needed)} more, and {limit.name} "
            f"leaves {size_text(limit.room)}. {remedy}"
        )


def make_room_for_libraries(comm: Comm) -> None:
    """Collective. Before NumPy is imported: refuse a `ulimit` under which no command could run."""
    with together(comm):
        if (limit := ulimit.tightest()) and "numba" not in sys.modules:
            ulimit.economise(limit)
            _check_ulimit(limit.libraries, "That is for the libraries alone: raise the limit")
            ulimit.load_blas()


def check_memory(
    needed: int, comm: Comm, most: int | None = None, hint: str = "", remedy: str = ""
) -> None:
    """Collective. Refuse unless every rank can have `needed` more bytes, and `most` in all.

    `hint` follows the advice that suits a fit, and `remedy` replaces it.
    """
    neighbours = comm.host_ranks()
    wants, holds = zip(*comm.allgather((needed, memory.own_bytes())), strict=True)
    with together(comm):
        wanted = sum(wants[rank] + _COMPILER_BYTES for rank in neighbours)
        room, limit = memory.host_room(sum(holds[rank] for rank in neighbours))
        _check_ulimit(
            needed,
            remedy
            or f"Use fewer --patches, --units or --threads, more ranks, or a higher limit{hint}",
        )
        if wanted > room:
            raise InputError(
                f"not enough memory: {len(neighbours)} rank(s) on {socket.gethostname()} need "
                f"about {size_text(wanted)} more, and {limit} leaves {size_text(room)}. "
                + (remedy or f"Use fewer --patches or --units, more nodes, or a higher limit{hint}")
            )
        if most and (peak := memory.resident_bytes() + _LIBRARY_BYTES + needed) > most:
            raise InputError(
                f"not enough memory: a rank needs about {size_text(peak)} with its libraries, and "
                f"--max-memory is {size_text(most)}. Raise it, or use fewer --units{hint}"
            )


def has_room(demand: "Demand", others: int, comm: Comm, most: int | None) -> bool:
    """Collective. Whether the rows fit beside `others` more bytes, or must stay on disk."""
    hint = ". Only a dense .npy or HDF5 matrix, or a set from `mca-mpi patches`, can stay on disk"
    blocks = min(_BLOCK_BYTES, 16 * demand.n_features * len(comm.share(demand.n_total)))
    try:
        check_memory(others + blocks + demand.n_bytes, comm, most, hint * (demand.n_bytes > others))
    except InputError:
        if not demand.may_stay:
            raise
        check_memory(others + blocks, comm, most)
        return False
    return True


def oversubscription(threads: int, comm: Comm) -> str | None:
    """Collective. A warning if this host has more threads than cores for them."""
    ranks = len(comm.host_ranks())
    if threads > usable_cores():
        return (
            f"--threads {threads}, but a rank may use only {usable_cores()} core(s): lower it, "
            "or widen the quota or the binding (`srun --cpus-per-task`, `mpirun --bind-to none`)"
        )
    if ranks * threads > (os.cpu_count() or 1):
        return (
            f"{ranks} ranks of {threads} thread(s) share {os.cpu_count()} cores on "
            f"{socket.gethostname()}: the result is the same, but fewer would be faster"
        )
    return None


def platform_changes(old: dict[str, str], new: dict[str, str]) -> str:
    """The entries in which two `platform_record`s differ, as text."""
    changed = (key for key in new if old.get(key, new[key]) != new[key])
    return ", ".join(f"{key} {old[key]} and {new[key]}" for key in changed)
