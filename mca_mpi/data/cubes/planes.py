"""The planes of a TIFF as one array, of which only those asked for are decoded."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mca_mpi.data.files import quiet_logger, some
from mca_mpi.data.images import tiff
from mca_mpi.data.images.pages import Pages
from mca_mpi.data.matrices.arrays import Dense, Stream
from mca_mpi.errors import InputError


@dataclass(frozen=True)
class Planes:
    """(frames, height, width). Indexed by one slice an axis."""

    pages: Pages
    numbers: Sequence[int]
    """Each frame's page."""
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.numbers), *self.pages.shapes[0]

    @property
    def chunks(self) -> tuple[int, ...]:
        return 1, *self.shape[1:]

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        return np.array([self.pages.stored(it)[box[1:]] for it in self.numbers[box[0]]])


def _stacks(axes: dict[str, int]) -> dict[str, np.ndarray]:
    """The planes along time, or else the longest axis, under names such as C2 or Z3C1."""
    numbers = np.arange(math.prod(axes.values())).reshape(*axes.values())
    along = "T" if "T" in axes else max(axes, key=axes.__getitem__)
    numbers = np.moveaxis(numbers, list(axes).index(along), -1)
    letters = [letter for letter in axes if letter != along]
    return {
        "".join(f"{it[0]}{at + 1}" for it, at in zip(letters, place, strict=True)): numbers[place]
        for place in np.ndindex(numbers.shape[:-1])
    }


def open_planes(path: Path, wanted: str | None, files: ExitStack) -> Dense:
    """`wanted` chooses a channel or a slice, where the file has several beside its frames."""
    import tifffile

    pages = files.enter_context(tiff.open_pages(path)).as_frames()
    if len(set(pages.shapes)) > 1:
        raise InputError(f"{path} holds images of different sizes, so it is no movie or cube")
    with quiet_logger("tifffile"), tifffile.TiffFile(path) as file:
        series = file.series[0]
        sides = zip(series.axes, series.shape, strict=True)
        # An axis of no known meaning, Q, may occur twice.
        axes = {
            letter + "'" * series.axes[:at].count(letter): side
            for at, (letter, side) in enumerate(sides)
            if letter not in "YX"
        }
        is_plain = series.axes[1:] == "YX" and series.keyframe.photometric == 1
        is_plain &= series.keyframe.tags.valueof("Orientation", 1) == 1
        offset, order = series.dataoffset if is_plain else None, file.byteorder
    count, dtype = len(pages.shapes), pages.stored(0).dtype
    if not axes or math.prod(axes.values()) != count:  # pages that were appended one by one
        axes, offset = {"T": count}, None
    stacks = _stacks(axes)
    if (name := (wanted or "").upper()) not in stacks:
        if "" in stacks:
            raise InputError(f"{path} holds one stack with no name: leave out ':{wanted}'")
        fault = f"has no stack {wanted!r}" if wanted else "has several channels or slices"
        raise InputError(f"{path} {fault}: write {path}:NAME with one of {some([*stacks], 20)}")
    planes = Planes(pages, stacks[name].tolist(), dtype)
    if offset is None:
        return Dense(planes, (0, 1, 2))
    stream = files.enter_context(path.open("rb"))
    return Dense.of(Stream(stream, offset, planes.shape, dtype.newbyteorder(order)))
