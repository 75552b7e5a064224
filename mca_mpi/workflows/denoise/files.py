"""On rank 0: which files are denoised, where each result goes, and reading them."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mca_mpi.data.files import counted, some
from mca_mpi.data.images.listing import list_images
from mca_mpi.data.images.masks import read_mask
from mca_mpi.data.images.stack import Stack, read_stack
from mca_mpi.errors import InputError
from mca_mpi.store.images import KEPT, check_format, default_suffix, stored_type
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.denoise.model import claim_model
from mca_mpi.workflows.denoise.subject import Subject, check_options
from mca_mpi.workflows.output import claim

_LISTS = (".lst", ".list", ".txt")


@dataclass(frozen=True)
class Task:
    source: Path
    out: Path
    reference: Path | None


@dataclass(frozen=True)
class Loaded:
    subject: Subject
    clean: np.ndarray | None
    dtype: np.dtype
    """Of the result."""
    mask_note: str


def _within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(folder)) in Path(os.path.realpath(path)).parents


def _many(name: Path, call: Call) -> tuple[Path, list[Task]]:
    """The results keep their names and subfolders."""
    stem = Path(os.path.abspath(name)).stem if name.exists() else ""
    out = Path(call["out"] or f"{stem}-denoised".lstrip("-"))
    found = list_images([str(name)], (), True).sources
    sources = [it.path for it in found if not it.stack or it.path.suffix.lower() == ".npy"]
    if not name.is_dir() or _within(out, name):  # the results of an earlier command are no input
        sources = [path for path in sources if not _within(path, out)] or sources
    if call["mask"]:
        sources = [it for it in sources if os.path.realpath(it) != os.path.realpath(call["mask"])]
    if not sources:
        raise InputError(f"there are no images in {name}")
    if call["reference"] and not os.path.isdir(call["reference"]):
        raise InputError(f"--reference must be a folder, with a clean copy of each file of {name}")
    top = name if name.is_dir() else os.path.commonpath([it.absolute().parent for it in sources])
    tasks = []
    for source in sources:
        place = Path(os.path.relpath(source, top))
        suffix = default_suffix(source, None, call["float"])
        reference = call["reference"] and Path(call["reference"], place)
        if reference and not reference.is_file():
            raise InputError(f"--reference {call['reference']} lacks {place}")
        tasks.append(Task(source, out / place.with_suffix(suffix), reference))
    clash, count = Counter(task.out for task in tasks).most_common(1)[0]
    if count > 1:
        names = some([str(task.source) for task in tasks if task.out == clash])
        raise InputError(f"{names} would all be written to {clash}: rename one")
    return out, tasks


def plan(name: Path, call: Call) -> tuple[Path, list[Task]]:
    """The result's file or folder, and its tasks. All outputs are claimed."""
    check_options(call, bool(call["mask"]))
    if call["invert_mask"] and not call["mask"]:
        raise InputError("--invert-mask needs --mask")
    is_scored = call["reference"] or call["add_noise"] is not None
    if call["compare"] and (call["mask"] or not is_scored):
        raise InputError("--compare needs --reference or --add-noise, and no --mask")
    is_pattern = not os.path.lexists(name) and {*"*?["} & {*str(name)}
    if name.is_dir() or is_pattern or name.suffix.lower() in _LISTS:
        out, tasks = _many(name, call)
        folder = out
    else:
        stem, ome = name.stem, name.stem.lower().endswith(".ome")
        stem = f"{stem[:-4]}-denoised{stem[-4:]}" if ome else f"{stem}-denoised"
        like = None if call["out"] or name.suffix.lower() in KEPT else read_stack(name)
        out = Path(call["out"] or stem + default_suffix(name, like, call["float"]))
        folder, tasks = out.parent, [Task(name, out, call["reference"] and Path(call["reference"]))]
    sources = [call["mask"], call["model"], *(it for t in tasks for it in (t.source, t.reference))]
    claim(folder, [str(task.out.relative_to(folder)) for task in tasks], call["overwrite"], sources)
    claim_model(call, sources)
    return out, tasks


def _check_fit(name: str, shape: tuple[int, ...], like: tuple[int, ...], counts: tuple) -> None:
    if shape[1:3] != like[1:3]:
        sizes = (f"{it[2]} × {it[1]}" for it in (shape, like))
        raise InputError(f"{name} is {next(sizes)} pixels, but the image is {next(sizes)}")
    if shape[0] not in counts:
        raise InputError(f"{name} has {counted(shape[0], 'frame')}, but the image has {like[0]:,}")


def _read_mask(call: Call, like: tuple[int, ...]) -> tuple[np.ndarray, str]:
    marked, which = read_mask(Path(call["mask"]), call["invert_mask"])
    _check_fit(f"--mask {call['mask']}", marked.shape, like, (1, like[0]))
    count = f"{counted(int(marked.sum()), 'pixel')} of {marked.size:,} ({marked.mean():.1%})"
    return marked[..., None], f"the mask marks {count} as missing: those that are {which}"


def _with_noise(stack: Stack, call: Call) -> Stack:
    frames, rng = stack.frames().astype(np.float32), np.random.default_rng(call["seed"])
    for frame in frames:
        frame += call["add_noise"] * rng.standard_normal(frame.shape)
    return stack.holding(frames)


def load(task: Task, call: Call) -> Loaded:
    stack = read_stack(task.source).named(call["axes"], task.source)
    check_format(task.out, stack, call["float"])
    dtype = stored_type(task.out, stack.values.dtype, call["float"])
    frames, clean = stack.frames(), None
    if task.reference:
        reference = read_stack(task.reference)
        if reference.values.shape == stack.values.shape:
            reference = replace(reference, axes=stack.axes)
        clean = reference.frames()
        _check_fit(f"--reference {task.reference}", clean.shape, frames.shape, (len(frames),))
        if clean.shape != frames.shape:
            raise InputError(f"--reference {task.reference} and the image differ in their channels")
    if call["add_noise"] is not None:
        stack, clean = _with_noise(stack, call), frames if clean is None else clean
    mask, note = _read_mask(call, frames.shape) if call["mask"] else (None, "")
    return Loaded(Subject(str(task.source), stack, mask, call), clean, dtype, note)
