"""A small program beside each rank, which tells rank 0's that the rank is alive.

It is a process, since a thread would fall silent whenever a library keeps the GIL for a long read.
It imports only the standard library. Its `Setup` comes as a line of JSON on standard input, whose
end is the end of its rank. It writes a line on standard output to make the rank end the job.
"""

import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NamedTuple

_GRACE_SECONDS = 10.0


class Setup(NamedTuple):
    rank: int
    hosts: list[str]
    root_host: str
    root_port: int
    token: str
    """Tells this job's packets from any other's."""
    seconds: float
    descriptor: int
    """Of a UDP socket."""
    pid: int
    mpirun: int | None


def _tell(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"mca-mpi: {text}\n".encode())


def _end_mpirun(mpirun: int) -> None:
    """Open MPI's would wait for its daemon on a lost host. It gives up at the third SIGTERM."""
    os.close(2)  # or it would wait for this stream too
    with suppress(OSError):  # it has gone
        for number in [0] * int(2 * _GRACE_SECONDS) + [signal.SIGTERM] * 3:
            os.kill(mpirun, number)
            time.sleep(0.5)


class Sentinel:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.rank, self.hosts = setup, setup.rank, setup.hosts
        self.socket = socket.socket(fileno=setup.descriptor)
        self.tick = min(1.0, setup.seconds / 10)
        self.most_ticks = setup.seconds / self.tick
        # In ticks and not by the clock, so that a job may be suspended as a whole.
        self.silence: dict[int, int] = {}
        self.addresses: dict[int, tuple[str, int]] = {}
        self.unheard = set(range(1, len(self.hosts))) if self.rank == 0 else set()
        if self.rank:
            with suppress(OSError):
                self.addresses[0] = socket.gethostbyname(setup.root_host), setup.root_port

    def send(self, word: str) -> None:
        for address in self.addresses.values():
            with suppress(OSError):
                self.socket.sendto(f"{self.setup.token} {self.rank} {word}".encode(), address)

    def rank_is_stopped(self) -> bool:
        with suppress(OSError), open(f"/proc/{self.setup.pid}/stat", "rb") as status:
            return status.read().rpartition(b")")[2].split()[0] == b"T"
        return False

    def listen(self) -> None:
        """For one tick."""
        until = time.monotonic() + self.tick
        while (left := until - time.monotonic()) > 0:
            ready = select.select([0, self.socket.fileno()], [], [], left)[0]
            if 0 in ready:
                if os.read(0, 1):  # a rank that dies does not sign off, and will be missed
                    self.send("leaving")
                sys.exit()
            with suppress(OSError, ValueError):
                message, address = self.socket.recvfrom(100, socket.MSG_DONTWAIT)
                token, rank, word = message.decode().split()
                if token == self.setup.token:
                    self.hear(int(rank), word, address)

    def hear(self, rank: int, word: str, address: tuple[str, int]) -> None:
        self.addresses.setdefault(rank, address)
        self.unheard.discard(rank)
        if word == "alive":
            self.silence[rank] = 0
        elif word == "stopped":
            self.silence.setdefault(rank, 0)
        elif word == "leaving":
            self.silence.pop(rank, None)
        else:
            self.end()

    def watch(self) -> None:
        # If rank 0 falls silent, one rank says so: one that is not on its host, if possible.
        reporter = next((rank for rank, host in enumerate(self.hosts) if host != self.hosts[0]), 1)
        speaks, ticks = self.rank in (0, reporter), 0
        while True:
            is_stopped = self.rank_is_stopped()
            self.send("stopped" if is_stopped else "alive")
            self.listen()
            if is_stopped:
                continue
            ticks += 1
            self.silence = {rank: count + 1 for rank, count in self.silence.items()}
            longest = max(self.silence.values(), default=0)
            if longest > self.most_ticks + 5 * (not speaks):
                if speaks:
                    # The ranks of a lost host fall silent within a tick of each other.
                    lost = {rank for rank, count in self.silence.items() if count >= longest - 2}
                    _tell(
                        f"error: no sign of life from {self.named(lost)} for "
                        f"{self.setup.seconds:g} s (--rank-timeout), so the job ends. "
                        "The same command resumes a run from its last checkpoint"
                    )
                self.end()
            if self.unheard and ticks * self.tick > _GRACE_SECONDS:
                _tell(
                    f"warning: --rank-timeout does not cover {self.named(self.unheard)}, from "
                    f"where no UDP packet has reached {self.hosts[0]}"
                )
                self.unheard.clear()

    def named(self, ranks: set[int]) -> str:
        first, more = min(ranks), len(ranks) - 1
        return f"rank {first} on {self.hosts[first]}" + f" and {more} more" * bool(more)

    def end(self) -> None:
        if note := os.environ.get("MCA_MPI_SILENCE_NOTE"):
            with suppress(OSError):
                os.close(os.open(note, os.O_WRONLY | os.O_CREAT, 0o600))
        self.send("end")
        time.sleep(0.3)  # lets the launcher forward the message first
        with suppress(OSError):
            os.write(1, b"\n")
            os.kill(self.setup.pid, signal.SIGCONT)
            if not select.select([0], [], [], _GRACE_SECONDS)[0]:
                os.kill(self.setup.pid, signal.SIGKILL)
        if self.setup.mpirun:
            _end_mpirun(self.setup.mpirun)
        sys.exit()


if __name__ == "__main__":
    # Unbuffered, or it might swallow the last line of a rank that is done already.
    with open(0, "rb", buffering=0, closefd=False) as pipe:
        if given := pipe.readline():
            Sentinel(Setup(*json.loads(given))).watch()
