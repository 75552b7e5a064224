"""Text files, compressed or not."""

import bz2
import codecs
import gzip
import io
import lzma
import re
from pathlib import Path
from typing import BinaryIO, TextIO

from mca_mpi.data.files import first_bytes
from mca_mpi.errors import InputError

_UNPACKERS = {rb"\x1f\x8b": gzip, rb"\xfd7zXZ": lzma, rb"BZh.1AY&SY": bz2}
# The encodings that are tried, and the codec for each. Latin-1 stands for Windows-1252, whose five
# unassigned bytes must not cost a table its numbers.
_CODECS = {"utf_8": "utf-8", "latin_1": "cp1252"}
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def decode(raw: bytes, name: object, encoding: str | None = None) -> TextIO:
    """The text, whose lines end in a plain newline whichever system wrote them."""
    from charset_normalizer import from_bytes

    raw = raw.removeprefix(codecs.BOM_UTF8)
    if encoding is not None:
        return io.TextIOWrapper(io.BytesIO(raw), encoding)
    found = from_bytes(
        raw, cp_isolation=[*_CODECS, *_WIDE], threshold=99, preemptive_behaviour=False
    )
    # The library ranks by likeness to prose, and would take "µm,°C" in UTF-8 for Windows-1252.
    fits = [fit.encoding for fit in found if "\0" not in raw[:4096].decode(fit.encoding, "ignore")]
    for codec in [_CODECS[fit] for fit in _CODECS if fit in fits] + fits:
        return io.TextIOWrapper(io.BytesIO(raw), codec, "replace")
    raise InputError(
        f"{name} is not in a format that mca-mpi reads: images, .npy, .npz, HDF5, MATLAB, "
        "Matrix Market, .xlsx or a text table"
    )


def unpacked(path: Path) -> BinaryIO:
    head = first_bytes(path)
    found = [it for signature, it in _UNPACKERS.items() if re.match(signature, head)]
    return found[0].open(path) if found else path.open("rb")


def open_text(path: Path, encoding: str | None = None) -> TextIO:
    with unpacked(path) as stream:
        return decode(stream.read(), path, encoding)
