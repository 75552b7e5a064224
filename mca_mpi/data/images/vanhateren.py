"""van Hateren's .iml and .imc files: big-endian 16-bit pixels with no header."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mca_mpi.data.images.pages import Pages
from mca_mpi.errors import InputError

SUFFIXES = (".iml", ".imc")
_HEIGHT, _WIDTH = 1024, 1536


@contextmanager
def open_pages(path: Path) -> Iterator[Pages]:
    size, expected = path.stat().st_size, 2 * _HEIGHT * _WIDTH
    if size != expected:
        raise InputError(
            f"{path} has {size:,} bytes, but a van Hateren image has {expected:,} "
            f"({_HEIGHT} × {_WIDTH} pixels of 16 bits)"
        )
    yield Pages(
        [(_HEIGHT, _WIDTH)], lambda _: np.fromfile(path, ">u2").reshape(_HEIGHT, _WIDTH, 1), 2
    )
