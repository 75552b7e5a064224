"""Denoise or inpaint files: plan, learn one model, and restore, write and score each."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mca_mpi.denoising.restore import Restorer
from mca_mpi.parallel import on_root
from mca_mpi.store.images import write_stack
from mca_mpi.workflows.call import Call, Name
from mca_mpi.workflows.denoise.files import Loaded, Task, load, plan
from mca_mpi.workflows.denoise.frames import check_room, restore_stack
from mca_mpi.workflows.denoise.model import open_restorer
from mca_mpi.workflows.denoise.scores import score
from mca_mpi.workflows.options import DENOISE
from mca_mpi.workflows.output import exclusive

_ROUNDING_MATTERS = (0.5, 2.5)
"""Between these noise levels, rounding's error of 0.29 is much of what denoising leaves. Less
noise is that of rounding itself, unless it comes from rare photons."""


class Denoised(NamedTuple):
    path: Path
    """The result's file, or its folder."""
    sigma: float
    """The noise level: the root mean square over channels, and the mean over files."""
    psnr: dict[str, float]
    """In dB, where the clean image is known: the mean over files."""


def _report_input(call: Call, loaded: Loaded) -> None:
    subject = loaded.subject
    call.warn(*subject.stack.warnings)
    if subject.mask is not None:
        call.say(loaded.mask_note)
        if subject.mask.mean() > 0.6 and not call["invert_mask"]:
            call.warn("the mask marks most pixels. If it marks those to keep, add --invert-mask")
        elif not subject.mask.any():
            call.warn(f"--mask {call['mask']} marks no pixel, so nothing is filled in")
    low, high = _ROUNDING_MATTERS
    found = zip(subject.sigmas, subject.noises, strict=True)
    faint = [sigma for sigma, noise in found if low < max(sigma, noise.gain) and sigma < high]
    if faint and loaded.dtype.kind in "iu" and not call["keep_observed"]:
        call.warn(
            f"the noise of {subject.name} is only {min(faint):.2g} levels, so rounding the "
            f"result to {loaded.dtype} loses much of the gain: add --float"
        )


def _finish(call: Call, task: Task, loaded: Loaded, frames: np.ndarray) -> Denoised:
    subject = loaded.subject
    write_stack(task.out, subject.stack.holding(frames))
    call.say(f"wrote {task.out}")
    scores = {} if loaded.clean is None else score(subject, frames, loaded.clean, call)
    return Denoised(task.out, float(np.sqrt(np.mean(subject.sigmas**2))), scores)


def _check(call: Call, loaded: Callable[[], Loaded]) -> None:
    """Before the model is learnt: that a file can be read, and that it fits."""
    check_room(call, lambda: loaded().subject, lambda: loaded().dtype)


def _carry_out(
    call: Call, restorer: Restorer, task: Task, loaded: Callable[[], Loaded]
) -> Denoised:
    on_root(call.comm, lambda: _report_input(call, loaded()))
    frames = restore_stack(call, restorer, lambda: loaded().subject, lambda: loaded().dtype)
    return on_root(call.comm, lambda: _finish(call, task, loaded(), frames))


@exclusive
def denoise_file(image: Name, **options: object) -> Denoised:
    """Run `mca-mpi denoise`: denoise or inpaint files, and write the results.

    Parameters
    ----------
    image : path
        An image or a stack; or a folder, a list file or a pattern that names several.
    **options
        The command's flags as keywords, with `comm` and `listener`.

    Returns
    -------
    Denoised
        The `path` of the result's file or folder, the noise level `sigma`, and `psnr`: scores in
        dB by name, where the clean image is known. Both figures are means over the files.
    """
    call = Call(DENOISE, options)
    out, tasks = on_root(call.comm, lambda: plan(Path(image), call))
    loaded = lru_cache(1)(lambda number: load(tasks[number], call))
    for number in range(len(tasks)):
        _check(call, partial(loaded, number))
    restorer = open_restorer(call, len(tasks), lambda number: loaded(number).subject)
    done = [_carry_out(call, restorer, task, partial(loaded, n)) for n, task in enumerate(tasks)]
    scores = {
        name: float(np.mean([it.psnr[name] for it in done]))
        for name in done[0].psnr
        if all(name in it.psnr for it in done)
    }
    if scores and len(done) > 1:
        call.say(f"mean PSNR of {len(done):,} files: {scores['after']:.2f} dB")
    return Denoised(out, float(np.mean([it.sigma for it in done])), scores)
