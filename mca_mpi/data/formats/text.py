"""Text files in any common encoding, compressed or not."""

import bz2
import codecs
import gzip
import io
import lzma
from pathlib import Path
from typing import Any, TextIO

from mca_mpi.data.reading import first_bytes
from mca_mpi.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 are taken as Windows-1252, wherever in the file they come."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("mca_mpi.windows", _as_windows)


def _open_bytes(path: Path) -> Any:
    head = first_bytes(path)
    if head.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if head.startswith(b"\xfd7zXZ"):
        return lzma.open(path)
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        return bz2.open(path)
    return path.open("rb")


def _encoding(head: bytes, path: Path) -> str:
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > 0.4 * len(head) and min(even, odd) < 0.02 * len(head):
        return "utf-16-be" if even > odd else "utf-16-le"
    if even or odd:
        raise InputError(
            f"{path} is not in a format that mca-mpi reads: images, .npy, .npz, HDF5, MATLAB, "
            "or a text table. Unpack an archive; save a spreadsheet as CSV"
        )
    return "utf-8-sig"


def open_text(path: Path, encoding: str | None) -> TextIO:
    """Lines end in a plain newline, whichever system wrote them."""
    if encoding is not None:
        utf8 = codecs.lookup(encoding).name == "utf-8"
        return io.TextIOWrapper(_open_bytes(path), "utf-8-sig" if utf8 else encoding)
    with _open_bytes(path) as stream:
        encoding = _encoding(stream.read(4096), path)
    errors = "mca_mpi.windows" if encoding == "utf-8-sig" else "strict"
    return io.TextIOWrapper(_open_bytes(path), encoding, errors)
