"""PGM and PPM. Pillow would rescale 12-bit values, and cut 16-bit colour to 8."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mca_mpi.data.files import first_bytes
from mca_mpi.data.images.pages import Pages
from mca_mpi.data.limits import check_image_size

SUFFIXES = (".pgm", ".ppm", ".pnm")
SIGNATURES = (b"P2", b"P3", b"P5", b"P6")
_COMMENT = rb"#[^\r\n]*+"
_HEADER = re.compile(rb"P([2356])" + (rb"(?:\s|" + _COMMENT + rb")++(\d+)") * 3 + rb"\s")


@contextmanager
def open_pages(path: Path) -> Iterator[Pages]:
    header = _HEADER.match(first_bytes(path, 1 << 16))
    if header is None:
        raise ValueError("no valid PGM or PPM header")
    kind, width, height, white = map(int, header.groups())
    check_image_size(path, height, width)
    shape = (height, width, 3 if kind in (3, 6) else 1)
    count = height * width * shape[2]
    dtype = np.dtype(">u2" if white > 255 else "u1")
    start = header.end()

    def read(_: int) -> np.ndarray:
        content = path.read_bytes()
        if kind < 5:
            values = np.array(re.sub(_COMMENT, b"", content[start:]).split()).astype(np.int64)
        else:
            # A header written on Windows ends in two bytes, not one.
            late = content[start - 1 : start + 1] == b"\r\n"
            late = late and len(content) == start + 1 + count * dtype.itemsize
            present = (len(content) - start - late) // dtype.itemsize
            values = np.frombuffer(content, dtype, min(count, present), start + late)
        if len(values) < count:
            raise ValueError(f"{len(values):,} of its {count:,} values are there")
        if not 0 <= values.min() <= values.max() <= white <= 65535:
            raise ValueError(f"its values do not lie between 0 and its stated maximum, {white}")
        return values[:count].astype(dtype).reshape(shape)

    yield Pages([(height, width)], read)
