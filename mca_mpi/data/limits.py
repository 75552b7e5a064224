"""The largest inputs that are read. They are checked against a file's header alone."""

import math
from collections.abc import Sequence

from mca_mpi.errors import InputError

MAX_PIXELS = 170_000_000  # just below where Pillow refuses by itself
MAX_PATCH_SIZE = 512
MAX_ROWS = 2_000_000_000
MAX_COLUMNS = 50_000_000
MAX_VALUES = 50_000_000_000


def shape_text(shape: Sequence[int]) -> str:
    return " × ".join(f"{side:,}" for side in shape) or "scalar"


def check_image_size(name: object, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(
            f"{name} claims {shape_text((height, width))} pixels; the limit is {MAX_PIXELS:,}"
        )


def check_matrix_size(name: object, shape: Sequence[int], stored: int | None = None) -> None:
    """`stored` counts the values of a matrix that stays sparse."""
    if 0 in shape:
        raise InputError(f"{name} is empty: its shape is {shape_text(shape)}")
    values = math.prod(shape) if stored is None else stored
    if shape[0] > MAX_ROWS or math.prod(shape[1:]) > MAX_COLUMNS or values > MAX_VALUES:
        raise InputError(
            f"{name} claims {shape_text(shape)} values; the limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_VALUES:,} values"
        )
