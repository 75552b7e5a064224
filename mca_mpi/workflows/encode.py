"""Each unit's map over one image, as `mca-mpi infer --stride` stores it."""

from collections.abc import Sequence

import numpy as np

from mca_mpi.data.dataset import Description
from mca_mpi.data.images.grid import Grid, list_pictures
from mca_mpi.data.options import DataOptions, sides
from mca_mpi.data.request import Request
from mca_mpi.errors import InputError
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import CODES
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.suitability import refuse_unsuited
from mca_mpi.parallel import Comm, memory, spans
from mca_mpi.workflows.options import STRIDE
from mca_mpi.workflows.resources import size_text

_BLOCK_VALUES = 1 << 23


def encode_image(
    inputs: Sequence[str],
    arrays: Sequence[np.ndarray],
    stride: int | str | tuple[int, int],
    about: Description,
    params: Params,
    settings: Settings,
    threads: int,
) -> np.ndarray:
    """Local. (rows, columns, H), for one named image or one array."""
    stride = sides(STRIDE.checked(stride))
    if about.preprocessing is None:
        raise InputError(
            "the model was learnt from a matrix, so it has no preprocessing to apply to an image: "
            "learn it with fit_images, or pass rows to transform"
        )
    request = Request(DataOptions(as_images=True), Comm(), stored=about, arrays=arrays)
    name, pictures = list_pictures(inputs, request)
    if len(pictures) > 1:
        raise InputError(f"{name} holds {len(pictures):,} images: pass one at a time")
    grid, (n_units, n_features) = Grid(pictures[0], request, stride), params.weights.shape
    needed, (room, limit) = 4 * len(grid) * n_units, memory.host_room(memory.own_bytes())
    if needed > room:
        raise InputError(
            f"not enough memory: the maps of {name} need {size_text(needed)}, and {limit} leaves "
            f"{size_text(room)}. Use a larger --stride"
        )
    maps = np.empty((len(grid), n_units), np.float32)
    for part in spans(len(grid), n_features + n_units, max(_BLOCK_VALUES, params.weights.size * 4)):
        rows, _ = grid.cut(np.arange(part.start, part.stop))
        refuse_unsuited(rows, settings, name, part.start)
        maps[part] = infer(rows, params, settings, CODES, threads).codes
    return maps.reshape(*grid.shape, n_units)
