"""Many ranks, played by the threads of one process; and then one of them alone, to be timed.

The ranks do their real work, and so send their real messages. What the last one hears is kept. It
can then do its part again at full speed, with no other rank to wait for or to crowd its caches.
"""

import pickle
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mca_mpi.parallel import Comm
from mca_mpi.parallel.comm import Transfer

T = TypeVar("T")
Outcome = Callable[[list], tuple[list, int]]
"""From what each rank brings to a collective: what each one gets, and the bytes of the whole."""


class Message(NamedTuple):
    """A reduce-scatter, an allgather or the like. An Allreduce is two."""

    near: int
    """The bytes that go round the ranks of a host."""
    far: int
    """Those that go round the hosts, for all ranks of one."""
    cover: float = 0.0
    """The seconds of work during which it was under way."""


class _Meeting:
    """Where the ranks of one communicator wait for each other."""

    def __init__(self, size: int) -> None:
        self.brought: list = [None] * size
        self.barrier = threading.Barrier(size, self._settle)

    def _settle(self) -> None:
        self._results, self._n_bytes = self._outcome(self.brought)

    def attend(self, rank: int, value: object, outcome: Outcome) -> tuple[Any, int]:
        self.brought[rank], self._outcome = value, outcome
        self.barrier.wait()
        return self._results[rank], self._n_bytes


class Log:
    """Of one rank."""

    def __init__(self, keeps: bool = False, heard: Sequence = ()) -> None:
        self.keeps, self.heard = keeps, list(heard)
        """The outcome of each collective, if it `keeps` them or is played again."""
        self.messages: list[Message] = []
        self.seconds = 0.0
        """Spent in the collectives, which stand in for the network."""


class _Timed(Transfer):
    """The latest of these `messages`. A large one sets out only once its receiver has answered,
    so its cover begins with the first call to `advance`."""

    def __init__(self, received: np.ndarray, messages: list[Message]) -> None:
        super().__init__(received)
        self._messages, self._place, self._begun = messages, len(messages) - 1, 0.0

    def advance(self) -> None:
        now, messages = perf_counter(), self._messages
        self._begun = self._begun or now
        messages[self._place] = messages[self._place]._replace(cover=now - self._begun)


class Played(Comm):
    """With no `meeting`, it takes each outcome from its log. `reach` is that of a byte."""

    def __init__(
        self, rank: int, size: int, meeting: _Meeting | None, log: Log, reach: Message
    ) -> None:
        super().__init__()
        self.rank, self.size, self.log = rank, size, log
        self._meeting, self._reach, self.groups = meeting, reach, list[Comm]()

    def _meet(self, value: object, outcome: Outcome, halves: int = 1, into: Any = None) -> Any:
        begun, log = perf_counter(), self.log
        heard = (
            self._meeting.attend(self.rank, value, outcome) if self._meeting else log.heard.pop()
        )
        result, n_bytes = heard
        if log.keeps:
            log.heard.append(heard)
        log.messages += [self._message(n_bytes)] * halves
        if isinstance(result, np.ndarray):
            into = np.empty_like(result) if into is None else into
            into[...], result = result.reshape(into.shape), into
        log.seconds += perf_counter() - begun
        return result

    def _message(self, n_bytes: int) -> Message:
        return Message(n_bytes * self._reach.near, n_bytes * self._reach.far)

    def _same(self, whole: np.ndarray) -> tuple[list, int]:
        return [whole] * self.size, whole.nbytes

    def allreduce(self, array: np.ndarray, op: str = "sum") -> np.ndarray:
        join = {"sum": np.add, "max": np.maximum, "min": np.minimum}[op]
        return self._meet(array, lambda each: self._same(reduce(join, each)), 2, array)

    def broadcast_array(self, array: np.ndarray, root: int = 0) -> np.ndarray:
        return self._meet(array, lambda each: self._same(each[root].copy()), 2, array)

    def reduce_scatter(self, array: np.ndarray, sizes: list[int]) -> np.ndarray:
        def outcome(each: list) -> tuple[list, int]:
            parts = np.split(reduce(np.add, each).ravel(), np.cumsum(sizes[:-1]))
            return [part.reshape(-1, *array.shape[1:]).copy() for part in parts], array.nbytes

        return self._meet(array, outcome)

    def allgather_array(self, array: np.ndarray, sizes: list[int]) -> None:
        mine = array.reshape(-1)[sum(sizes[: self.rank]) :][: sizes[self.rank]]
        self._meet(mine, lambda each: self._same(np.concatenate(each)), 1, array)

    def concatenated(self, array: np.ndarray) -> np.ndarray:
        self._agree_on_sizes()
        return self._meet(array, lambda each: self._same(np.concatenate(each)))

    def start_exchange(self, array: np.ndarray, sizes: np.ndarray) -> Transfer:
        """It lasts as long as the busiest rank sends or receives."""

        def outcome(each: list) -> tuple[list, int]:
            parts = [np.split(values, np.cumsum(counts))[:-1] for values, counts in each]
            received = list(map(np.concatenate, zip(*parts, strict=True)))
            sent = array.itemsize * max(int(counts.sum()) for _, counts in each)
            return received, max(sent, *(it.nbytes for it in received))

        self._agree_on_sizes()
        return _Timed(self._meet((array, sizes), outcome), self.log.messages)

    def _agree_on_sizes(self) -> None:
        self.log.messages.append(self._message(8 * self.size))

    def allgather(self, value: T) -> list[T]:
        def outcome(each: list) -> tuple[list, int]:
            return [list(each)] * self.size, sum(map(len, each))

        return list(map(pickle.loads, self._meet(pickle.dumps(value), outcome, 3)))

    def broadcast(self, value: T, root: int = 0) -> T:
        return self.allgather(value if self.rank == root else None)[root]  # type: ignore[return-value]

    def gather(self, value: T) -> list[T]:
        return self.allgather(value)[: self.size * self.is_root]

    def sum_before(self, count: int) -> int:
        return int(self.concatenated(np.array([count]))[: self.rank].sum())

    def _total(self, count: int) -> int:
        return int(self.allreduce(np.array([count]))[0])

    def wait(self, timeout: float = float("inf")) -> bool:
        return not self._total(0)

    def by_host(self) -> list[Comm]:
        return self.groups or [self]


class Cast(NamedTuple):
    a_host: int
    n_hosts: int = 1

    @property
    def size(self) -> int:
        return self.a_host * self.n_hosts

    def _comm(self, rank: int, log: Log, meeting: Callable[..., _Meeting | None]) -> Played:
        host, place = divmod(rank, self.a_host)
        comm = Played(rank, self.size, meeting(self.size), log, Message(1, 1))
        if self.size not in self:
            near, far = meeting(self.a_host, "host", host), meeting(self.n_hosts, "place", place)
            comm.groups.append(Played(place, self.a_host, near, log, Message(1, 0)))
            comm.groups.append(Played(host, self.n_hosts, far, log, Message(0, self.a_host)))
        return comm

    def play(self, work: Callable[[Played], T]) -> tuple[list[T], Callable[[], Played]]:
        """Each of several ranks' result; and what makes a communicator to play the last again."""
        meetings: dict[tuple, _Meeting] = {}

        def meeting(size: int, *name: object) -> _Meeting:
            return meetings.setdefault(name, _Meeting(size))

        def rank(comm: Played) -> T | None:
            try:
                return work(comm)
            except threading.BrokenBarrierError:  # another rank has the error
                return None
            except BaseException:
                give_up()
                raise

        def give_up() -> None:
            for each in meetings.values():
                each.barrier.abort()

        last = self.size - 1  # which has the most units, where they do not divide evenly
        comms = [self._comm(it, Log(keeps=it == last), meeting) for it in range(self.size)]
        with ThreadPoolExecutor(self.size) as pool:
            try:
                results: list = list(pool.map(rank, comms))
            finally:
                give_up()
        return results, partial(self._again, comms[last].log.heard[::-1])

    def _again(self, heard: list) -> Played:
        return self._comm(self.size - 1, Log(heard=heard), lambda *_: None)
