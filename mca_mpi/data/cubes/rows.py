"""A cube of any format as an array whose rows are its frames, or its pixels."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from mca_mpi.data.cubes import envi
from mca_mpi.data.cubes.planes import open_planes
from mca_mpi.data.files import first_bytes, reading, split_name
from mca_mpi.data.images import tiff
from mca_mpi.data.images.listing import names_images
from mca_mpi.data.limits import shape_text
from mca_mpi.data.matrices import containers, market
from mca_mpi.data.matrices.arrays import Array, Dense, Stream
from mca_mpi.data.matrices.matrix import Reader
from mca_mpi.data.options import DataOptions, sides
from mca_mpi.errors import InputError


class Pixels(Dense):
    """An array (height, width, frames) with its first two axes as one."""

    @property
    def shape(self) -> tuple[int, ...]:
        height, width, n_frames = super().shape
        return height * width, n_frames

    @property
    def chunk_height(self) -> int:
        """Some pixels cost a visit to every frame, so they are best read many at a time."""
        return self.shape[0] if self.axes[2] == 0 else super().chunk_height * super().shape[1]

    def fill(self, span: range, out: np.ndarray) -> None:
        _, width, n_frames = super().shape
        first = min(-(-span.start // width) * width, span.stop)
        last = max(span.stop // width * width, first)
        lines = out[first - span.start : last - span.start].reshape(-1, width, n_frames)
        super().fill(range(first // width, last // width), lines)
        for part in filter(None, (range(span.start, first), range(last, span.stop))):
            top, left = divmod(part.start, width)
            super().fill(range(top, top + 1), line := np.empty((1, width, n_frames), out.dtype))
            out[part.start - span.start :][: len(part)] = line[0, left : left + len(part)]


def _as_pixels(frames: Dense) -> Dense:
    stored, axes = frames.stored, (*frames.axes[1:], frames.axes[0])
    notes = replace(frames.notes.swapped(), scene=(frames.shape[1], frames.shape[2]))
    pixels = Pixels(stored, axes, frames.missing, notes)
    if isinstance(stored, Stream) and axes == (0, 1, 2):  # each pixel is one run in the file
        return Dense(replace(stored, shape=pixels.shape), (0, 1), frames.missing, notes)
    return pixels


def _frames_first(array: Dense, name: str, options: DataOptions) -> Dense:
    """An array does not say which of its ends counts the frames."""
    if_first, if_last = array.shape[1:], array.shape[:2]
    is_last = (options.rows == "pixels") != options.transpose
    if if_first != if_last and options.shape not in (None, "none"):
        if (asked := sides(str(options.shape))) not in (if_first, if_last):
            raise InputError(
                f"--shape {options.shape} is neither end of {name}, which holds "
                f"{shape_text(array.shape)} values"
            )
        is_last = asked == if_last
    elif not options.transpose and (len({*if_first}) == 1) != (len({*if_last}) == 1):
        is_last = len({*if_last}) == 1
    return array.transposed() if is_last else array


def _is_tiff(path: Path) -> bool:
    return first_bytes(path).startswith(tiff.SIGNATURES)


def holds_cube(text: str) -> bool:
    """Whether an input is one that --rows makes a matrix of."""
    path, wanted = split_name(text)
    if not path.is_file():
        return False
    if envi.find_files(path) or _is_tiff(path):
        return True
    if containers.container_format(path) in (None, "xlsx", "mtx"):
        return False
    with ExitStack() as files, reading(path):
        entries = containers.list_entries(path, wanted, files)
    return any(len(it.shape) == 3 for key, it in entries.items() if wanted in (None, key))


class CubeReader(Reader):
    """For `--rows`. A matrix is read as it is without."""

    options: DataOptions

    def format_of(self, path: Path) -> str | None:
        if envi.find_files(path) or (path.is_file() and _is_tiff(path)):
            return "cube"
        if not market.matrix_in(path) and names_images(str(path)):
            raise InputError(
                f"--rows needs one TIFF stack, ENVI file or array, and {path} is none of these"
            )
        return super().format_of(path)

    @contextmanager
    def open(self, path: Path, wanted: str | None) -> Iterator[tuple[str, Array]]:
        name, options = f"{path}:{wanted}" if wanted else str(path), self.options
        with ExitStack() as files:
            if self.format_of(path) == "cube":
                frames = self._described(path, wanted, files)
            else:
                name, array = files.enter_context(containers.open_array(path, wanted, False))
                if len(array.shape) == 2:
                    yield name, array.transposed() if options.transpose else array
                    return
                if len(array.shape) > 3 or not isinstance(array, Dense):
                    raise InputError(
                        f"--rows needs three axes, and {name} has {shape_text(array.shape)} "
                        "values: save one channel or slice"
                    )
                frames = _frames_first(array, name, options)
            yield name, _as_pixels(frames) if options.rows == "pixels" else frames

    def _described(self, path: Path, wanted: str | None, files: ExitStack) -> Dense:
        """Of a format that names its axes."""
        if self.options.transpose:
            raise InputError(f"{path} says which axis counts its frames: leave out --transpose")
        with reading(path):
            if not (found := envi.find_files(path)):
                return open_planes(path, wanted, files)
            return envi.open_bands(found, files)
