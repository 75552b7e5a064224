"""Every page of every image input, known from the headers alone; and decoding one."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from mca_mpi.data.files import reading
from mca_mpi.data.images.listing import Source
from mca_mpi.data.images.pages import Pages
from mca_mpi.data.images.pixels import open_image, to_grey
from mca_mpi.data.limits import check_image_size, check_matrix_size, shape_text
from mca_mpi.data.matrices.arrays import Array, Dense
from mca_mpi.data.matrices.containers import open_array
from mca_mpi.data.options import DataOptions, Preprocessing
from mca_mpi.data.preprocess import intensities
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, together

_BATCH_VALUES = 1 << 24


class Picture(NamedTuple):
    source: Source
    page: int
    n_pages: int
    height: int
    width: int
    """Without the filler columns."""
    bands: str
    warning: str
    """About its file. It completes a sentence that starts with the name."""

    @property
    def name(self) -> str:
        name = str(self.source.path) + (f":{self.source.array}" if self.source.array else "")
        return name if self.n_pages == 1 else f"{name} (image {self.page + 1})"

    def places(self, window: tuple[int, int]) -> int:
        """How many different windows of this height and width it holds."""
        return max(0, self.height - window[0] + 1) * max(0, self.width - window[1] + 1)


@contextmanager
def _open_stack(source: Source, options: DataOptions) -> Iterator[Pages]:
    transpose = options.transpose
    opened: AbstractContextManager[tuple[str, Array]] = (
        open_array(source.path, source.array, False)
        if source.values is None
        else nullcontext((str(source.path), Dense.of(source.values)))
    )
    with opened as (name, array), reading(name):
        single = len(array.shape) == 2 or (
            len(array.shape) == 3 and array.shape[2] in (3, 4) and not transpose
        )
        if transpose and not single:
            array = array.transposed()
        channels_second = len(array.shape) == 4 and array.shape[1] <= 4 < array.shape[3]
        if isinstance(array, Dense) and channels_second:  # as in PyTorch
            array = replace(array, axes=tuple(array.axes[k] for k in (0, 2, 3, 1)))
        count, *shape = (1, *array.shape) if single else array.shape
        depth = shape[2] if len(shape) > 2 else 1
        if not isinstance(array, Dense) or len(shape) > 3 or (depth > 4 and not options.as_frames):
            raise InputError(
                f"{name} has shape {shape_text(array.shape)}, but a stack of images is dense and "
                "N × height × width, with up to 4 channels last. If N comes last, add --transpose. "
                "For more channels, add --as-frames"
            )
        check_image_size(name, shape[0], shape[1])
        check_matrix_size(name, (count, shape[0]), count * int(np.prod(shape)))
        # Several images at once: where N is the fastest axis, each read passes over the file.
        step = max(1, _BATCH_VALUES // int(np.prod(shape)))
        span, batch = range(0), np.empty(0)

        def stored(page: int) -> np.ndarray:
            nonlocal span, batch
            if page not in span:
                span = range(page, min(count, page + step))
                batch = np.empty((len(span), *shape), np.float32)
                array.fill(*((range(shape[0]), batch[0]) if single else (span, batch)))
            return batch[page - span.start]

        fate = "3 are blended to grey" if depth > 2 else "the first is read"
        fate += ", and the last dropped" * (depth != 3)
        yield Pages(
            [(shape[0], shape[1])] * count,
            [("RGB" if depth > 2 else "L").ljust(depth, "A")] * count,
            stored,
            channel_warning=f"has {depth} channels: {fate}" if depth in (2, 4) else "",
            note="".join(text.removeprefix(f"{name} ") for text in array.notes.warnings),
        )


@contextmanager
def open_source(source: Source, options: DataOptions) -> Iterator[Pages]:
    with _open_stack(source, options) if source.stack else open_image(source.path) as pages:
        yield pages.as_frames() if options.as_frames else pages


def _pictures(source: Source, pages: Pages) -> Iterator[Picture]:
    remedy = ". If they are frames or separate channels, add --as-frames"
    of_channels = pages.channel_warning and pages.channel_warning + remedy
    warning, count = ". It also ".join(filter(None, [of_channels, pages.note])), len(pages.shapes)
    for page, ((height, width), bands) in enumerate(zip(pages.shapes, pages.bands, strict=True)):
        yield Picture(source, page, count, height, width - 2 * pages.filler, bands, warning)


def catalogue(sources: Sequence[Source], options: DataOptions, comm: Comm) -> list[Picture]:
    """The pages of all sources, in order. The ranks share the headers out, and send no pixels."""
    mine = []
    with together(comm):
        for index in comm.share(len(sources)):
            with open_source(sources[index], options) as pages:
                mine.append(list(_pictures(replace(sources[index], values=None), pages)))
    everyone = zip(sources, chain(*comm.allgather(mine)), strict=True)
    return [it._replace(source=source) for source, pictures in everyone for it in pictures]


class Decoded(NamedTuple):
    values: np.ndarray
    """As `make_rows` takes them, without the filler columns."""
    depth: str
    """The type that the file has them in."""
    is_dim: bool
    """Whether the logarithm does little, as no value is above its offset."""


def decode(picture: Picture, pages: Pages, steps: Preprocessing) -> Decoded:
    channels = pages.read(picture.page)
    depth, grey = channels.dtype.name, to_grey(channels, picture.name)
    del channels
    grey = grey[:, pages.filler : pages.filler + picture.width]
    is_dim = steps.log_intensity and bool(grey.max() <= steps.log_offset)
    return Decoded(intensities(grey, steps, picture.name), depth, is_dim)
