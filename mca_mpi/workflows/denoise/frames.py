"""Take a stack through the restorer, a frame at a time."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from mca_mpi.data.files import counted
from mca_mpi.denoising.restore import Restorer
from mca_mpi.parallel import on_root
from mca_mpi.store.images import as_type
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.denoise.subject import Subject
from mca_mpi.workflows.resources import check_memory

_BYTES_A_VALUE = 160  # a frame's copies in float64, its bands, and the sums of its patches
_PROGRESS_SECONDS = 10


def check_room(call: Call, subject: Callable[[], Subject], dtype: Callable[[], np.dtype]) -> None:
    """Collective. Refuse a stack that `restore_stack` would have no memory for."""

    def needs() -> tuple[int, int, str]:
        it = subject()
        _, height, width, _ = it.frames.shape
        remedy = (
            f"Each rank works on a whole frame of {it.name}, {width:,} × {height:,} pixels: "
            "cut it into tiles, use fewer ranks a host, or raise the limit"
        )
        a_frame = _BYTES_A_VALUE * height * width * (3 if it.stack.is_colour else 1)
        return a_frame, it.frames.size * dtype().itemsize, remedy

    a_frame, results, remedy = on_root(call.comm, needs)
    check_memory(a_frame + results * call.comm.is_root, call.comm, remedy=remedy)


def restore_stack(
    call: Call, restorer: Restorer, subject: Callable[[], Subject], dtype: Callable[[], np.dtype]
) -> np.ndarray:
    """Collective. Rank 0 alone calls the two functions, and gets the frames."""
    comm = call.comm

    def prepare() -> tuple:
        it = subject()
        it.check_size(restorer.shape)
        for line in it.noise_lines():
            call.say(line)
        if comm.size > 1:  # or every rank would compile
            restorer.warm_up()
        return it.frames.shape, it.parts, dtype()

    shape, parts, kind = on_root(comm, prepare)
    results, n_defects, told = np.empty(shape if comm.is_root else 0, kind), 0, time.monotonic()
    for number in range(shape[0]):
        frame = on_root(comm, partial(lambda n: subject().frame(n), number))
        for part, channels in parts:
            repaired, defects = channels.repaired(frame[..., part])
            result = restorer.restore(repaired, channels)
            n_defects += int(defects.any(axis=2).sum())
            if comm.is_root:
                kept = defects & call["keep_hot_pixels"]
                kept |= ~subject().missing(number)[..., part] & call["keep_observed"]
                result = np.where(kept, subject().frames[number, ..., part], result)
                results[number, ..., part] = as_type(result, kind)
        if time.monotonic() - told > _PROGRESS_SECONDS and number + 1 < shape[0]:
            call.say(f"frame {number + 1:,} of {shape[0]:,}")
            told = time.monotonic()
    if n_defects:
        is_kept = call["keep_hot_pixels"] or call["keep_observed"]
        fate = "left as they are" if is_kept else "filled in (--keep-hot-pixels leaves them)"
        call.say(f"{counted(n_defects, 'hot or dead pixel')}: {fate}")
    return results
