"""The methods of `MCA` that take images."""

import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from mca_mpi.data.files import split_name
from mca_mpi.data.images.listing import names_images
from mca_mpi.data.matrices import patch_file
from mca_mpi.data.options import Holdout, Preprocessing
from mca_mpi.errors import InputError, reworded, rewording
from mca_mpi.estimators.base import unmasked
from mca_mpi.estimators.learning import Learning
from mca_mpi.options import by_name, keywords
from mca_mpi.parallel import Comm, on_root, together
from mca_mpi.workflows.call import Call, Names
from mca_mpi.workflows.encode import encode_image
from mca_mpi.workflows.options import TRAIN
from mca_mpi.workflows.train.job import Task, loading_task

Images: TypeAlias = Names | ArrayLike
Size: TypeAlias = int | tuple[int, int]
_READING = ("exclude", "as_images", "as_frames", "transpose", "preprocess", "rows", "shape")
_RUNNING = ("validation", "overwrite", "extend", "max_time", "max_memory")
_OPTIONS = [it.name for it in (*Preprocessing.declared(), *Holdout.declared())]
_OPTIONS += [name for name in (*_READING, *_RUNNING) if name in by_name(TRAIN)]


def _names_or_arrays(images: Any) -> tuple[list[str], list[np.ndarray]]:
    """One of the two is empty."""
    is_one = isinstance(images, str) or hasattr(images, "__array_interface__")
    is_one = is_one or hasattr(images, "__array__") or not isinstance(images, Iterable)
    items = [images] if is_one else list(images)
    names = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    if not items or 0 < len(names) < len(items):
        raise InputError("images must be one or more paths, or one or more arrays, and not both")
    arrays = [] if names else [_pixels(item) for item in items]
    for array in arrays:
        if array.dtype.kind not in "buif" or array.ndim < 2:
            raise InputError(
                "an image must be a path, or an array of real numbers with two axes or more: "
                f"not {array.dtype} values of shape {array.shape}"
            )
    return names, arrays


def _pixels(image: Any) -> np.ndarray:
    if getattr(image, "mode", None) in ("P", "PA", "CMYK", "YCbCr", "HSV"):  # Pillow's
        image = image.convert("RGB")
    return np.asarray(unmasked(image, "fill them in first, as `mca_mpi.denoise` does"))


def _are_stacks(names: list[str]) -> bool:
    """Whether a file of arrays is named, other than a patch set."""
    others = (split_name(name)[0] for name in names if not names_images(name))
    return any(path.is_file() and not patch_file.read_header(path)[0] for path in others)


class OfImages(Learning):
    @classmethod
    def _image_words(cls) -> dict[str, str]:
        return (
            keywords(TRAIN) | cls._words() | {"--on-off": "on_off=True", "--patches": "n_patches"}
        )

    def fit_images(
        self, images: Images, n_patches: int = 20_000, patch_size: Size = 16, **options: object
    ) -> Self:
        """Cut and preprocess patches as `mca-mpi run` does, and learn from them.

        The model keeps the preprocessing, for `encode_image`, the report and `mca-mpi infer`.
        With `comm`, every rank passes the same images.

        Parameters
        ----------
        images : path or array, or a list of either
            Files, folders, patterns or a patch set. An array is (height, width), that with 3 or 4
            channels, or a stack (n, height, width) with or without channels.
        n_patches : int
        patch_size : int or (height, width)
        **options
            The flags of `mca-mpi run` for preprocessing, such as `dog=False` or `gain="fixed"`;
            for reading images, such as `exclude`; and `validation` (a fraction or a path),
            `validation_by`, `overwrite`, `extend` and `max_time`. With `rows="frames"` or
            `"pixels"`, one file of a movie or a cube is read as a matrix, and nothing is cut.

        Returns
        -------
        MCA
            This estimator.
        """
        comm = Comm(self.comm)
        with rewording(self._image_words()):
            with together(comm):
                if unknown := sorted(options.keys() - {*_OPTIONS}):
                    known = ", ".join(_OPTIONS)
                    raise InputError(f"unknown option {unknown[0]!r}: there are {known}")
                names, arrays = _names_or_arrays(images)
                if arrays and options.get("rows"):
                    raise InputError("--rows is for a file: save the array, or reshape it for fit")
                if self.known is not None:
                    raise InputError("known causes are for a matrix: pass it to fit")
                given = self._chosen_options()
                start = self._start(given)
            given, start = comm.broadcast((given, start))
            if comm.size > 1:
                digests = [(it.shape, zlib.crc32(np.ascontiguousarray(it).data)) for it in arrays]
                if any(other != (names, digests) for other in comm.allgather((names, digests))):
                    raise InputError("every rank must pass the same images")
            is_cut = not (options.get("preprocess") or options.get("rows"))
            if is_cut and on_root(comm, lambda: _are_stacks(names)):
                given["as_images"] = True
            if isinstance(self.init, str | os.PathLike):
                given["init"] = self.init
            given |= options | {"patches": n_patches, "patch_size": patch_size}

            def task_of(call: Call, stored: Mapping[str, Any]) -> Task:
                return loading_task(call, start, stored, arrays)

            self.__dict__.pop("feature_names_in_", None)
            warnings = self._learn(given, task_of, names)
        self._warn((reworded(it, self._image_words()) for it in warnings), ConvergenceWarning)
        return self

    def encode_image(self, image: Images, stride: Size = 1) -> np.ndarray:
        """Each unit's map over a whole image.

        Parameters
        ----------
        image : path or array
            It gets the model's own preprocessing, and is mirrored where that passes its edge.
        stride : int or (down, across)

        Returns
        -------
        float32 ndarray of shape (rows, columns, H)
            Each cause's probability in the patch whose first pixel is at (row, column) × stride.
        """
        params, settings, threads = self._for_inference()
        with rewording(self._image_words() | {"--stride": "stride"}):
            names, arrays = _names_or_arrays(image)
            about = self._model.description
            return encode_image(names, arrays, stride, about, params, settings, threads)
