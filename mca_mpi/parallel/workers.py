"""Independent jobs, spread over the ranks and over each rank's threads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from threadpoolctl import threadpool_limits

from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import together
from mca_mpi.parallel.threads import share_out

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    comm: Comm = field(default_factory=Comm)
    threads: int = 1

    def local(self, job: Callable[[int], T], count: int) -> list[T]:
        """The results of this rank's share of jobs 0 to `count`. An error is raised on all."""
        mine = self.comm.share(count)
        results: dict[int, T] = {}

        def work(_: int, part: slice) -> None:
            results[mine[part.start]] = job(mine[part.start])

        # One BLAS thread: the jobs fill the cores, and the bits then do not depend on their number.
        with together(self.comm), threadpool_limits(1):
            share_out(range(self.threads), len(mine), 1, work)
        return [results[index] for index in mine]

    def map(self, job: Callable[[int], T], count: int) -> list[T]:
        """The results of all the jobs, in order, on every rank."""
        return [result for part in self.comm.allgather(self.local(job, count)) for result in part]
