"""Threads within a rank, for kernels that release the GIL."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Worker = TypeVar("Worker")


def share_out(
    workers: Sequence[Worker], n: int, step: int, work: Callable[[Worker, slice], None]
) -> None:
    """Call `work(worker, part)` on `range(n)` in parts of `step`, with one thread a worker.

    A free thread takes the next part. An error or Ctrl-C stops all after their current one.
    """
    starts = iter(range(0, n, step))
    lock, failed = threading.Lock(), threading.Event()

    def serve(worker: Worker) -> None:
        try:
            while not failed.is_set():
                with lock:
                    start = next(starts, None)
                if start is None:
                    return
                work(worker, slice(start, min(start + step, n)))
        except BaseException:
            failed.set()
            raise

    others = workers[1 : -(-n // step)]
    if not others:
        return serve(workers[0])
    with ThreadPoolExecutor(len(others)) as pool:
        helpers = [pool.submit(serve, worker) for worker in others]
        serve(workers[0])
    for helper in helpers:
        helper.result()
