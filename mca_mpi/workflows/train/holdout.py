"""Which of a run's own rows a fraction holds out. The choice does not depend on the ranks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Dataset, Origins
from mca_mpi.data.files import counted, some
from mca_mpi.data.options import Holdout, Preprocessing
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm
from mca_mpi.workflows.call import Call

_USUAL_FRACTION = "0.1"
_MOST_BLOCKS = 5
_GAPS_A_BLOCK = 4
"""Fewer and longer blocks are taken where the gaps would cost more than half as much as they."""
_GOLDEN = (5**0.5 - 1) / 2


def validation_fraction(text: str | None) -> float | None:
    """The fraction that `--validation` gives, or None if it names a file or was not given."""
    try:
        fraction = float(text or "")
    except ValueError:
        return None
    if not 0 < fraction < 1:
        raise InputError(f"--validation must be a file, a folder or a fraction below 1, not {text}")
    return fraction


def validation_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Checked, and as a config stores them."""
    how = Holdout.from_options(given).to_options()
    source = given.get("validation", _USUAL_FRACTION if "validation_by" in given else None)
    if not validation_fraction(source) and how:
        raise InputError(f"--validation-by splits the run's own data by a fraction, not {source}")
    return {"validation": source, **how}


def _indices(data: Dataset) -> np.ndarray:
    return np.arange(data.start, data.start + data.rows.shape[0], dtype=np.int64)


def spaced_mask(data: Dataset, count: int) -> np.ndarray:
    """This rank's part of `count` evenly spaced rows."""
    index = _indices(data)
    return (index + 1) * count // data.n_total > index * count // data.n_total


def _blocks(
    places: np.ndarray, length: int, fraction: float, gap: int, shifts: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Of places below `length`: those in a block, and those more than `gap` away from any.

    The blocks recur evenly, and the last ends the range, unless `shifts` move them round.
    """
    count = int(np.clip(fraction * length // (_GAPS_A_BLOCK * max(gap, 1)), 1, _MOST_BLOCKS))
    period = -(-length // count)
    size = max(1, round(fraction * period))
    within = (places + period * count - length + np.int64(shifts * period)) % period
    ahead, behind = period - size - within, within + 1
    near = ((ahead <= gap) & (places + ahead < length)) | ((behind <= gap) & (places >= behind))
    return ahead <= 0, (ahead > 0) & ~near


def _strips(
    origins: Origins, window: tuple[int, int], fraction: float, gap: int, comm: Comm
) -> tuple[np.ndarray, np.ndarray]:
    """Across the images' longer axis, and at another place in each, so that any size will do."""
    lowest, highest = origins.position.min(0, initial=2**31 - 1), origins.position.max(0, initial=0)
    ends = comm.allreduce(np.array([-lowest, highest], float), "max").astype(np.int64)
    lengths = ends.sum(axis=0) + 1
    axis = int(lengths[1] * window[0] >= lengths[0] * window[1])
    places, shifts = origins.position[:, axis] + ends[0, axis], origins.image * _GOLDEN % 1
    return _blocks(places, lengths[axis], fraction, window[axis] - 1 + gap, shifts)


def _whole_images(origins: Origins, wanted: int, comm: Comm) -> list[int]:
    """Images from all over the list, whose patches come near the `wanted` number."""
    counts = np.bincount(origins.image, minlength=len(origins.image_names)).astype(float)
    counts = comm.allreduce(counts)
    used = np.flatnonzero(counts)
    if len(used) < 2:
        raise InputError(
            "--validation-by images needs two images or more: use --validation-by blocks"
        )
    chosen: list[int] = []
    lacking = float(wanted)
    for image in used[np.argsort((used + 1) * _GOLDEN % 1, kind="stable")].tolist():
        if counts[image] < 2 * lacking and len(chosen) < len(used) - 1:
            chosen.append(image)
            lacking -= counts[image]
    return sorted(chosen) or [int(used[counts[used].argmin()])]


def choose(data: Dataset, config: Mapping[str, Any], call: Call) -> tuple[np.ndarray, np.ndarray]:
    """Collective. Masks of this rank's rows: those held out, and those to learn from."""
    comm, how, source = call.comm, Holdout.from_options(config), config["validation"]
    fraction, origins, what = float(source), data.origins, "blocks of rows"
    wanted = round(fraction * data.n_total)
    if not 0 < wanted < data.n_total:
        raise InputError(f"--validation {source} cannot split {data.n_total} rows in two")
    if how.validation_by == "rows":
        if origins and "validation_by" not in call.given:
            call.warn(
                "held-out patches may overlap those that are learnt from, which flatters the "
                "score: add --validation-by images or --validation-by blocks"
            )
        held = spaced_mask(data, wanted)
        return held, ~held
    if how.validation_by == "images":
        if not origins:
            raise InputError(
                "--validation-by images needs patches cut from images: use --validation-by blocks"
            )
        images = _whole_images(origins, wanted, comm)
        held = np.isin(origins.image, images)
        names = some([origins.image_names[image] for image in images], 3)
        kept, what = ~held, f"{counted(len(images), 'image')} ({names})"
    elif origins:
        window = Preprocessing.from_options(data.description.preprocessing or {}).window
        held, kept = _strips(origins, window, fraction, how.validation_gap, comm)
        what = "strips of the images"
    else:
        held, kept = _blocks(_indices(data), data.n_total, fraction, how.validation_gap)
    n_held, n_kept = map(int, comm.allreduce(np.array([held.sum(), kept.sum()], float)))
    if not n_held or not n_kept:
        remedy = "--validation-by images" if origins else "a smaller --validation-gap"
        raise InputError(
            f"--validation-by blocks leaves nothing to {'learn from' if n_held else 'hold out'}: "
            f"use {remedy}, or another fraction"
        )
    dropped = data.n_total - n_held - n_kept
    beside = f", and dropped {dropped:,} beside them" * bool(dropped)
    call.say(f"held out {counted(n_held, 'point')} in {what}{beside}")
    return held, kept
