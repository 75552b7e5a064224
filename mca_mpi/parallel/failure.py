"""Errors that all ranks agree on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

from mca_mpi.parallel.comm import Comm

T = TypeVar("T")


@contextmanager
def together(comm: Comm, *also: type[Exception]) -> Iterator[None]:
    """Run local work that may fail, so that an error on any rank is raised on all.

    This covers the errors that can be foreseen: ValueError (and so InputError), TypeError, OSError
    and MemoryError, and those in `also`. The lowest failing rank's is raised. The block must hold
    no collective.
    """
    mine: Exception | None = None
    foreseen: tuple[type[Exception], ...] = (ValueError, TypeError, OSError, MemoryError, *also)
    try:
        yield
    except foreseen as error:
        if comm.size == 1:
            raise
        mine = error
    comm.wait()
    for rank, found in enumerate(comm.allgather(mine)):
        if found is not None:
            raise mine if mine is not None and rank == comm.rank else found


def on_root(comm: Comm, work: Callable[[], T]) -> T:
    """Run `work` on rank 0 while the others sleep. All get its result, or its error."""
    result = None
    with together(comm):
        if comm.is_root:
            result = work()
    return cast(T, comm.broadcast(result))
