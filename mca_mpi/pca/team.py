"""Rank 0 searches, and the other ranks answer its requests.

The search branches on floating-point comparisons. Were every rank to run it, one differing bit
on a node with another CPU would send the ranks into different collectives.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

import numpy as np

from mca_mpi.parallel import Comm, on_root, together
from mca_mpi.pca.covariance import MAX_BLOCK, Covariance, Matrix, Selected

T = TypeVar("T")


class Request(NamedTuple):
    work: Callable[..., np.ndarray]
    args: tuple[object, ...]


@dataclass(frozen=True)
class Team:
    comm: Comm
    local: Covariance
    """This rank's part of the covariance, or its copy of the whole."""

    def total(self, work: Callable[..., np.ndarray], *args: object) -> np.ndarray:
        """On rank 0, inside `lead`: the sum over all ranks of `work(team, *args)`."""
        request = Request(work, args)
        self._broadcast(request)
        return self._answer(request)

    def lead(self, search: Callable[[], T]) -> T:
        """Run `search` on rank 0 while the others serve. All get its result, or its error."""
        if self.comm.size == 1:
            return search()
        result, failure = None, None
        if self.comm.is_root:
            try:
                result = search()
            except (ValueError, TypeError, OSError, MemoryError) as error:
                failure = error
            self._broadcast(None)
        else:
            while (request := self._broadcast(None)) is not None:
                try:
                    self._answer(request)
                except (ValueError, TypeError, OSError, MemoryError):
                    continue  # rank 0 has the same error, and ends the search with it

        def outcome() -> T:
            if failure is not None:
                raise failure
            return cast(T, result)

        return on_root(self.comm, outcome)

    def _broadcast(self, request: Request | None) -> Request | None:
        self.comm.wait()
        return self.comm.broadcast(request)

    def _answer(self, request: Request) -> np.ndarray:
        with together(self.comm):
            part = np.ascontiguousarray(request.work(self, *request.args))
        return self.comm.allreduce(part)


def _part(team: Team, operation: str, argument: np.ndarray) -> np.ndarray:
    return getattr(team.local, operation)(argument)


@dataclass(frozen=True)
class Sharded:
    """The sum of all ranks' parts of the covariance: one Allreduce for each product."""

    team: Team
    n_features: int

    def times(self, loadings: np.ndarray) -> np.ndarray:
        return self.team.total(_part, "times", loadings)

    def columns(self, index: np.ndarray) -> np.ndarray:
        return self.team.total(_part, "columns", index)

    def block(self, index: np.ndarray) -> np.ndarray:
        return self.team.total(_part, "block", index)

    def restricted(self, index: np.ndarray) -> Covariance:
        if len(index) <= MAX_BLOCK and 4 * len(index) < self.n_features:
            return Matrix(self.block(index))
        return Selected(self, self.n_features, index)


@dataclass(frozen=True)
class Source:
    """The covariance that rank 0 searches, divided by `unit` to keep its squares in range."""

    covariance: Covariance
    diagonal: np.ndarray
    unit: float
    column_cost: int
    """Roughly the multiplications that it takes to score one column of C."""
    team: Team
    replicated: bool = False
    """Every rank holds all rows, and so can score columns by itself."""
