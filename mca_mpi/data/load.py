"""From the inputs that the user named to this rank's rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mca_mpi.data.cubes import envi
from mca_mpi.data.cubes.rows import CubeReader, holds_cube
from mca_mpi.data.dataset import Dataset, Description
from mca_mpi.data.files import refuse_by_kind, split_name
from mca_mpi.data.images.grid import load_grids
from mca_mpi.data.images.listing import is_result, list_images, names_images
from mca_mpi.data.images.load import load_images
from mca_mpi.data.matrices import market
from mca_mpi.data.matrices.load import load_rows
from mca_mpi.data.options import DataOptions
from mca_mpi.data.request import Request
from mca_mpi.data.rows import dense
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, on_root


def is_matrix(inputs: Sequence[str], options: DataOptions, comm: Comm) -> bool:
    """Whether the inputs are one matrix, table or patch set, and not images. Collective."""
    if options.rows:
        if len(inputs) != 1:
            raise InputError("--rows needs one input: a TIFF stack, an ENVI file or an array")
        return True
    if on_root(comm, lambda: any(envi.find_files(Path(text)) for text in inputs[:1])):
        raise InputError(f"{inputs[0]} is an ENVI cube: add --rows pixels, or --rows frames")
    kinds = on_root(comm, lambda: [names_images(str(text)) for text in inputs])
    if options.as_images or any(kinds) or not inputs:
        return False
    if len(inputs) > 1:
        refuse_by_kind(Path(inputs[0]))
        raise InputError(
            f"{inputs[0]} is a matrix or a table, which must be the only input. "
            "If these files hold images, add --as-images"
        )
    return True


def input_files(inputs: Sequence[str], options: DataOptions) -> list[Path]:
    """All that `load` would read: the images in folders and lists, and those lists too."""
    named = [split_name(text)[0] for text in inputs]
    if is_matrix(inputs, options, Comm()):
        path = market.matrix_in(named[0]) or named[0]
        return [path, *filter(None, market.name_files(path)), *(envi.find_files(path) or ())]
    listing = list_images(inputs, options.exclude, options.as_images)
    read = [*listing.lists, *(source.path for source in listing.sources)]
    return read + [path for path in named if not is_result(path)]


def rows_as_learnt(inputs: Sequence[str], stored: Description, comm: Comm) -> str | None:
    """Collective. The `--rows` of a model, if the input is a cube and not a matrix already."""
    rows = stored.layout.rows
    return rows if rows and on_root(comm, lambda: holds_cube(inputs[0])) else None


def _load_cube(text: str, request: Request) -> Dataset:
    """An ENVI file goes by its values, which are what may stay on disk."""
    found = on_root(request.comm, lambda: envi.find_files(split_name(text)[0]))
    return load_rows(str(found.values) if found else text, request, CubeReader)


def load(inputs: Sequence[str], options: DataOptions, comm: Comm, **how: Any) -> Dataset:
    """This rank's patches of some images, or its rows of one matrix. Collective, errors too.

    With no inputs, the demo photographs are used. `how` sets the other fields of `Request`.
    """
    request = Request(options, comm, **how)
    names = list(map(str, inputs))
    if is_matrix(names, options, comm):
        if request.stride:
            raise InputError(
                f"--stride is for images, and {names[0]} is read as a matrix. "
                "If it holds images, add --as-images"
            )
        data = (_load_cube if options.rows else load_rows)(names[0], request)
    elif request.missing:
        raise InputError("--missing is for a matrix or a table; `denoise --mask` inpaints an image")
    elif options.normalisation:
        raise InputError("--library-size and --log1p are for a matrix; images have --log-intensity")
    else:
        data = (load_grids if request.stride else load_images)(names, request)
    if request.compact:
        return data
    return replace(data, rows=dense(data.rows).astype(request.dtype, copy=False))
