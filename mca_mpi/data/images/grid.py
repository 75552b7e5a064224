"""The patches on a grid that covers an image, for maps of a model's units."""

import threading
from collections.abc import Sequence

import numpy as np

from mca_mpi.data import preprocess
from mca_mpi.data.dataset import Dataset, Demand, Origins
from mca_mpi.data.files import counted, some
from mca_mpi.data.images.catalogue import Picture, catalogue, decode, open_source
from mca_mpi.data.images.cutting import deviation
from mca_mpi.data.images.load import find_images
from mca_mpi.data.limits import MAX_ROWS, shape_text
from mca_mpi.data.options import Preprocessing
from mca_mpi.data.request import Request
from mca_mpi.data.rows import Index, Rows
from mca_mpi.errors import InputError

Pair = tuple[int, int]


def grid_shape(picture: Picture, steps: Preprocessing, stride: Pair) -> Pair:
    height, width = steps.shape
    if not picture.places(steps.shape):
        raise InputError(
            f"{picture.name} has {shape_text((picture.height, picture.width))} pixels: "
            f"smaller than the model's patches of {shape_text(steps.shape)}"
        )
    return (picture.height - height) // stride[0] + 1, (picture.width - width) // stride[1] + 1


def list_pictures(inputs: Sequence[str], request: Request) -> tuple[str, list[Picture]]:
    """Collective. What to call the images, and each of them."""
    name, listing = find_images(inputs, request)
    if not listing.sources:
        raise InputError(f"no images in {name} ({some(listing.strays, 3) or 'it is empty'})")
    return name, catalogue(listing.sources, request.options, request.comm)


class Grid:
    """One decoded image. It is mirrored where the filter reaches beyond its edge."""

    def __init__(self, picture: Picture, request: Request, stride: Pair) -> None:
        self._steps = steps = request.preprocessing()
        self.shape, self._stride = grid_shape(picture, steps, stride), stride
        with open_source(picture.source, request.options) as pages:
            grey, self._filler = decode(picture, pages, steps).values, pages.filler
        self._least = steps.flat_threshold * deviation(grey)
        self._padded = np.pad(grey, steps.margin, "symmetric")

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    def _corners(self, numbers: np.ndarray) -> np.ndarray:
        return np.column_stack(np.divmod(numbers, self.shape[1])) * self._stride

    def positions(self, numbers: np.ndarray) -> np.ndarray:
        """(n, 2): the first pixel of these patches, which are numbered row by row."""
        return self._corners(numbers) + np.array([0, self._filler])

    def cut(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their rows (n, D), and the factor by which each was scaled."""
        tops, lefts = self._corners(numbers).T
        rows, peaks = preprocess.make_rows(self._padded, tops, lefts, self._steps)
        gains = preprocess.gains(peaks, self._steps)
        if self._steps.gain == "patch":  # which would blow a flat patch's rounding up to a signal
            flat = peaks < np.float64(self._least)
            rows[flat], gains[flat] = 0, 0
        return rows, gains


class Covering(Rows):
    """This rank's share of the patches of all grids. Reading them fills in their `origins`.

    Read them in order: only the last image stays decoded.
    """

    on_disk, seeks_rows = True, False

    def __init__(self, pictures: list[Picture], bounds: np.ndarray, request: Request) -> None:
        """`bounds` holds the number of each picture's first patch, and then that of all."""
        self._pictures, self._bounds, self._request = pictures, bounds, request
        self.span = span = request.comm.share(int(bounds[-1]))
        self.shape = len(span), request.preprocessing().n_features
        counts = np.diff(np.clip(bounds, span.start, span.stop))
        self.origins = Origins(
            tuple(picture.name for picture in pictures),
            np.repeat(np.arange(len(pictures), dtype=np.int32), counts),
            np.zeros((len(span), 2), np.int32),
            np.zeros(len(span)),
        )
        self._lock, self._image = threading.Lock(), -1

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        numbers, origins, request = self.numbers(index), self.origins, self._request
        assert request.stride
        with self._lock:
            for image in np.unique(images := origins.image[numbers]).tolist():
                if image != self._image:
                    self._grid = Grid(self._pictures[image], request, request.stride)
                    self._image = image
                mine = numbers[images == image]
                places = mine + self.span.start - self._bounds[image]
                out[images == image], origins.gain[mine] = self._grid.cut(places)
                origins.position[mine] = self._grid.positions(places)
        return out


def load_grids(inputs: Sequence[str], request: Request) -> Dataset:
    """Collective. The patches of one image after another, row by row."""
    steps, stride, comm = request.preprocessing(), request.stride, request.comm
    assert stride
    name, pictures = list_pictures(inputs, request)
    shapes = [grid_shape(picture, steps, stride) for picture in pictures]
    bounds = np.cumsum([0, *(rows * columns for rows, columns in shapes)])
    if (n_total := int(bounds[-1])) > MAX_ROWS:
        raise InputError(f"{name} gives {n_total:,} patches at this --stride: use a larger one")
    if request.reserve:
        largest = 24 * max(picture.height * picture.width for picture in pictures)
        request.reserve(Demand(n_total, steps.n_features, 20 * len(comm.share(n_total)) + largest))
    preprocess.compile_kernel(comm)
    rows, grids = Covering(pictures, bounds, request), some(sorted({*map(shape_text, shapes)}), 3)
    return Dataset(
        rows,
        rows.span.start,
        n_total,
        preprocess.describe(steps),
        summary=f"{name}: {counted(n_total, 'patch', 'patches')} of {shape_text(steps.shape)} "
        f"pixels, which cover {counted(len(pictures), 'image')} in grids of {grids}",
        origins=rows.origins,
    )
