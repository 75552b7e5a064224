"""Work in parts, and threads within a rank for kernels that release the GIL."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Worker = TypeVar("Worker")


def spans(n: int, width: int = 1, values: int = 1 << 17) -> Iterator[slice]:
    """`range(n)` in parts that hold about so many values, at `width` a row."""
    step = max(1, values // max(1, width))
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def share_out(
    workers: Sequence[Worker], n: int, step: int, work: Callable[[Worker, slice], None]
) -> None:
    """Call `work(worker, part)` on `range(n)` in parts of `step`, with one thread a worker.

    A free thread takes the next part. An error or Ctrl-C stops all after their current one.
    """
    parts, lock, failed = spans(n, 1, step), threading.Lock(), threading.Event()

    def serve(worker: Worker) -> None:
        try:
            while not failed.is_set():
                with lock:
                    part = next(parts, None)
                if part is None:
                    return
                work(worker, part)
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
