"""Which image and which place each patch comes from. A flat one is drawn again."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from mca_mpi.data.dataset import Origins
from mca_mpi.data.draws import draw
from mca_mpi.data.images.catalogue import Picture, decode, open_source
from mca_mpi.data.options import Preprocessing
from mca_mpi.data.preprocess import make_rows
from mca_mpi.data.request import Request
from mca_mpi.data.rows import Index, Rows
from mca_mpi.errors import InputError
from mca_mpi.parallel import spans

_DRAWS_BEFORE_SURVEY = 8
_MAX_DRAWS = 100
_SURVEY_PLACES = 4096


@dataclass(frozen=True)
class Patches:
    """Arrays to fill, one entry a patch."""

    rows: np.ndarray | None
    """None if they are not kept."""
    corners: np.ndarray
    """(n, 2): each window's first row and column."""
    peaks: np.ndarray

    def __getitem__(self, part: slice) -> "Patches":
        rows = None if self.rows is None else self.rows[part]
        return Patches(rows, self.corners[part], self.peaks[part])


def deal(n_patches: int, places: Sequence[int], seed: int) -> list[int]:
    """Bounds such that image i gives the patches from `bounds[i]` up to `bounds[i + 1]`.

    Each image's share follows its number of `places`, so every place is as likely as any other.
    """
    total = sum(places)
    offset = int(np.random.default_rng(seed).integers(total))
    return [(before * n_patches + offset) // total for before in accumulate(places, initial=0)]


def _blocks(values: np.ndarray, width: int) -> Iterator[np.ndarray]:
    return (values[part] for part in spans(len(values), width, 1 << 19))


def deviation(image: np.ndarray) -> float:
    mean = image.mean(dtype=np.float64)
    squares = sum(np.square(block - mean).sum() for block in _blocks(image, image.shape[1]))
    return float(np.sqrt(squares / image.size))


def cut_patches(
    image: np.ndarray, first: int, seed: int, steps: Preprocessing, out: Patches, pool: Executor
) -> bool:
    """Fill `out` with the patches of global index `first` and up. False if the image is flat.

    Each patch's draws depend only on the seed and its index, so the ranks agree on the result.
    """
    across = image.shape[1] - steps.window[1] + 1
    n_places = (image.shape[0] - steps.window[0] + 1) * across
    least = steps.flat_threshold * deviation(image)
    if steps.flat_threshold and not least:
        return False

    def cut(which: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Cut patches `which` at these places, and return those that are flat."""
        out.corners[which] = np.column_stack(np.divmod(places, across))

        def work(block: np.ndarray) -> None:
            tops, lefts = out.corners[block].T
            rows, out.peaks[block] = make_rows(image, tops, lefts, steps)
            if out.rows is not None:
                out.rows[block] = rows

        list(pool.map(work, _blocks(which, steps.n_features)))
        return which[out.peaks[which] < np.float64(least)]

    def survey() -> np.ndarray:
        """Some places that are not flat. They depend on the image alone."""
        places = np.arange(min(n_places, _SURVEY_PLACES))
        if n_places > _SURVEY_PLACES:
            places = draw(0, places, 0, n_places)
        blocks = _blocks(places, steps.n_features)
        peaks = [make_rows(image, *np.divmod(block, across), steps)[1] for block in blocks]
        return places[np.concatenate(peaks) >= np.float64(least)]

    flat, textured = np.arange(len(out.peaks)), np.zeros(0, int)
    for attempt in range(_MAX_DRAWS):
        if attempt == _DRAWS_BEFORE_SURVEY and not len(textured := survey()):
            return False
        flat = cut(flat, draw(seed, first + flat, attempt, n_places))
        if not len(flat):
            return True
    cut(flat, textured[draw(seed, first + flat, _MAX_DRAWS, len(textured))])
    return True


class Recut(Rows):
    """Patches that do not fit in memory: their places are kept, and each reading cuts them anew.

    Read them in order: only the last image stays decoded. The steps' gain must be settled.
    """

    on_disk, seeks_rows = True, False

    def __init__(
        self,
        pictures: list[Picture],
        origins: Origins,
        peaks: np.ndarray,
        steps: Preprocessing,
        request: Request,
    ) -> None:
        self._pictures, self._origins, self._peaks = pictures, origins, peaks
        self._steps, self._request, self.shape = steps, request, (len(peaks), steps.n_features)
        self._lock, self._files = threading.Lock(), ExitStack()
        self._picture: Picture | None = None
        weakref.finalize(self, self._files.close)

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        images, peaks = self._origins.image[index], self._peaks[index]
        corners = self._origins.position[index] - self._steps.margin

        def cut(which: np.ndarray) -> bool:
            tops, lefts = corners[which].T
            out[which], found = make_rows(self._grey, tops, lefts - self._pages.filler, self._steps)
            return np.array_equal(found, peaks[which])

        with self._lock, ThreadPoolExecutor(self._request.threads) as pool:
            for image in np.unique(images).tolist():
                picture, mine = self._pictures[image], np.flatnonzero(images == image)
                if picture is not self._picture:
                    self._decode(picture)
                is_whole = self._grey.shape == (picture.height, picture.width)
                parts = (mine[part] for part in spans(len(mine), self.shape[1]))
                if not (is_whole and all(pool.map(cut, parts))):
                    raise InputError(f"{picture.name} changed while patches were cut from it")
        return out

    def _decode(self, picture: Picture) -> None:
        last, self._picture = self._picture, None
        if last is None or last.source is not picture.source:
            self._files.close()
            opened = open_source(picture.source, self._request.options)
            self._pages = self._files.enter_context(opened)
        self._grey, self._picture = decode(picture, self._pages, self._steps).values, picture
