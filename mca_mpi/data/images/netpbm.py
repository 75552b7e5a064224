"""PGM and PPM. Pillow would rescale 12-bit values, and cut 16-bit colour to 8."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mca_mpi.data.images.pages import Pages
from mca_mpi.data.limits import check_image_size

SUFFIXES = (".pgm", ".ppm", ".pnm")
SIGNATURES = (b"P2", b"P3", b"P5", b"P6")
_COMMENT = rb"#[^\r\n]*+"
_HEADER = re.compile(rb"\s*P([2356])" + (rb"(?:\s|" + _COMMENT + rb")++(\d+)") * 3 + rb"\s")


class _Header(NamedTuple):
    is_plain: bool
    shape: tuple[int, int, int]
    white: int
    start: int
    """Of the values."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(">u2" if self.white > 255 else "u1")

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _header(file: BinaryIO, start: int) -> _Header | None:
    file.seek(start)
    found = _HEADER.match(file.read(1 << 16))
    if found is None:
        return None
    kind, width, height, white = map(int, found.groups())
    return _Header(
        kind < 5, (height, width, 3 if kind in (3, 6) else 1), white, start + found.end()
    )


def _values(file: BinaryIO, header: _Header) -> np.ndarray:
    count, dtype, white = math.prod(header.shape), header.dtype, header.white
    file.seek(header.start - 1)
    if header.is_plain:
        values = np.array(re.sub(_COMMENT, b"", file.read()).split()).astype(np.int64)
    else:
        content = file.read(header.size + 3)
        # A header written on Windows ends in two bytes, not one.
        skip = 1 + (content[:2] == b"\r\n" and len(content) == header.size + 2)
        present = (len(content) - skip) // dtype.itemsize
        values = np.frombuffer(content, dtype, min(count, present), skip)
    if len(values) < count:
        raise ValueError(f"{len(values):,} of its {count:,} values are there")
    if not 0 <= values.min() <= values.max() <= white <= 65535:
        raise ValueError(f"its values do not lie between 0 and its stated maximum, {white}")
    return values[:count].astype(dtype).reshape(header.shape)


@contextmanager
def open_pages(path: Path) -> Iterator[Pages]:
    """A binary file may hold several images, one after another."""
    with path.open("rb") as file:
        headers, header = [], _header(file, 0)
        while header:
            check_image_size(path, *header.shape[:2])
            headers.append(header)
            header = None if header.is_plain else _header(file, header.start + header.size)
        if not headers:
            raise ValueError("no valid PGM or PPM header")
        shapes = [header.shape[:2] for header in headers]
        bands = ["RGB" if header.shape[2] == 3 else "L" for header in headers]
        yield Pages(shapes, bands, lambda page: _values(file, headers[page]))
