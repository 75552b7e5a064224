"""The one model for all frames: learnt from a sample of their patches, or read from a file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mca_mpi.data.dataset import Description, Layout
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.options import sides
from mca_mpi.denoising.restore import Restorer, windows_of
from mca_mpi.errors import InputError
from mca_mpi.mca.em import fit
from mca_mpi.mca.settings import PUBLISHED_ONLY, Settings, choose_method
from mca_mpi.mca.shard import Shard
from mca_mpi.options import flag
from mca_mpi.parallel import on_root
from mca_mpi.store.model import model_path, read_usable, write_model
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.denoise.subject import Subject, spaced
from mca_mpi.workflows.output import claim
from mca_mpi.workflows.presets import DENOISING, DENOISING_BY_SEARCH
from mca_mpi.workflows.resources import check_memory, fit_bytes
from mca_mpi.workflows.train.data import new_model
from mca_mpi.workflows.train.progress import progress

_PATCHES_A_UNIT = 100
_MOST_FILES = 32
_PRESET = "denoise"
_OF_LEARNING = ("save_model", "patch_size", "patches", "units", "iterations", "method")


def _defaults(call: Call) -> dict:
    return DENOISING if choose_method(call.given, {}) == "published" else DENOISING_BY_SEARCH


def claim_model(call: Call, sources: Sequence[object] = ()) -> None:
    """On rank 0."""
    if call["model"] and (
        idle := call.given.keys() & {*_OF_LEARNING, *PUBLISHED_ONLY, "max_active"}
    ):
        raise InputError(f"--model is used as it is: leave out {flag(min(idle))}")
    if call["save_model"]:
        path = Path(call["save_model"])
        if path.suffix.lower() not in (".h5", ".hdf5"):
            raise InputError(f"--save-model {path} must end in .h5")
        claim(path.parent, [path.name], call["overwrite"], sources)


def _patches(subject: Subject, shape: tuple[int, int], most: int) -> list[np.ndarray]:
    """Evenly spaced, from every whitened plane of some frames that is not flat."""
    subject.check_size(shape)
    frames, found = subject.sample(), []
    each = -(-most // (len(frames) * subject.frames.shape[3]))
    for frame in frames:
        for part, channels in subject.parts:
            for plane in channels.whitened(channels.repaired(frame[..., part])[0]).transpose(
                2, 0, 1
            ):
                if np.nanmin(plane) < np.nanmax(plane):
                    windows = windows_of(plane, shape)
                    found.append(windows.centred(np.array(spaced(len(windows), each)))[0])
    return found


def _learn(call: Call, count: int, subject: Callable[[int], Subject]) -> Restorer:
    comm, hardware, defaults = call.comm, call.hardware, _defaults(call)
    shape = sides(call["patch_size"] or defaults["patch_size"])
    area = shape[0] * shape[1]

    def sample() -> np.ndarray:
        numbers, parts = spaced(count, _MOST_FILES), [np.zeros((0, area), np.float32)]
        for number in numbers:
            parts += _patches(subject(number), shape, -(-call["patches"] // len(numbers)))
        rows = np.concatenate(parts)
        return rows[np.isfinite(rows).any(axis=1)]

    rows = on_root(comm, sample)
    units = max(8, min(defaults["units"], len(rows) // _PATCHES_A_UNIT))
    settings = Settings.chosen(call.given, defaults | {"units": units, "row_sizes": False})
    if not np.nan_to_num(rows).any():
        if call["save_model"]:
            raise InputError("the image is flat, so there is no model for --save-model")
        return Restorer(None, settings, shape, comm, hardware.threads)
    share = comm.share(len(rows))
    check_memory(fit_bytes(len(share), area, settings, hardware.threads), comm)
    mine = rows[share.start : share.stop]
    shard = Shard.of(mine, comm, bool(np.isnan(rows).any()))
    state = fit(
        *(shard, settings, comm),
        hardware=hardware,
        callback=lambda state: call.step(progress(state, settings.n_iterations)),
    )
    if call["save_model"]:
        config = replace(settings, missing=shard.missing).to_options() | {"preset": _PRESET}
        about, digest = Description(Layout(shape)), fingerprint(mine, share.start, comm)
        model = new_model(config, shard, None, about, digest, comm)
        model = replace(model, state=replace(state, memory=None))
        on_root(comm, lambda: write_model(Path(call["save_model"]), model))
        call.say(f"wrote {call['save_model']}")
    return Restorer(state.params, settings, shape, comm, hardware.threads)


def open_restorer(call: Call, count: int, subject: Callable[[int], Subject]) -> Restorer:
    """Collective. `subject(n)`, which only rank 0 calls, gives each of the `count` stacks."""
    if not call["model"]:
        return _learn(call, count, subject)
    model = on_root(call.comm, lambda: read_usable(call["model"], call.warn))
    if model.config.get("preset") != _PRESET or not (shape := model.description.layout.shape):
        raise InputError(f"--model {model_path(call['model'])} was not written by --save-model")
    settings = replace(model.settings, missing=False)
    return Restorer(model.params, settings, shape, call.comm, call.hardware.threads)
