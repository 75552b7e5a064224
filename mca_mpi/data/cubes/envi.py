"""ENVI: a cube of raw values, which a text header beside it describes."""

import math
import re
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mca_mpi.data.dataset import Notes
from mca_mpi.data.files import first_bytes
from mca_mpi.data.limits import shape_text
from mca_mpi.data.matrices.arrays import Dense, Stream
from mca_mpi.data.text import open_text
from mca_mpi.errors import InputError

_SUFFIXES = ("", ".img", ".dat", ".raw", ".bin", ".envi", ".bsq", ".bil", ".bip")
_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_AXES = ("bands", "lines", "samples")
_STORED_AXES = {"bsq": _AXES, "bil": ("lines", "bands", "samples"), "bip": (*_AXES[1:], "bands")}
_ENTRY = re.compile(r"^([^=;\n]+)=[ \t]*(?:\{([^}]*)\}|(.*))", re.MULTILINE)


class Files(NamedTuple):
    header: Path
    values: Path


def _with_suffix(stem: Path, suffix: str) -> list[Path]:
    return [Path(f"{stem}{it}") for it in (suffix, suffix.upper())]


def _is_header(path: Path) -> bool:
    return path.suffix.lower() == ".hdr" and path.is_file() and b"ENVI" in first_bytes(path, 16)


def find_files(path: Path) -> Files | None:
    """Both files, if `path` is either of them."""
    stem = path.parent / path.stem
    if _is_header(path):
        beside = (it for suffix in _SUFFIXES for it in _with_suffix(stem, suffix))
        if values := next(filter(Path.is_file, beside), None):
            return Files(path, values)
        raise InputError(
            f"{path} is an ENVI header, but its values are not beside it, as {stem.name} with no "
            f"suffix or one of {', '.join(_SUFFIXES[1:])}"
        )
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return None
    headers = (*_with_suffix(path, ".hdr"), *_with_suffix(stem, ".hdr"))
    return next((Files(header, path) for header in headers if _is_header(header)), None)


class _Header:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = {
            " ".join(key.lower().split()): (listed or single).strip()
            for key, listed, single in _ENTRY.findall(open_text(path).read())
        }

    def whole(self, key: str, usual: str = "") -> int:
        if not (text := self.entries.get(key, usual)).isdecimal():
            raise InputError(f"{self.path} must give '{key}' as a whole number, not {text!r}")
        return int(text)

    def listed(self, key: str) -> list[str]:
        return [item.strip() for item in self.entries.get(key, "").split(",") if item.strip()]


def open_bands(found: Files, files: ExitStack) -> Dense:
    """(bands, lines, samples). The bands are named by their wavelengths, or else their names."""
    header = _Header(found.header)
    code, interleave = header.whole("data type"), header.entries.get("interleave", "").lower()
    if code not in _TYPES:
        raise InputError(f"{found.header} has data type {code}, which is not one of real numbers")
    if interleave not in _STORED_AXES:
        raise InputError(f"{found.header} must give 'interleave' as bsq, bil or bip")
    dtype = np.dtype("<>"[bool(header.whole("byte order", "0"))] + _TYPES[code])
    order, offset = _STORED_AXES[interleave], header.whole("header offset", "0")
    shape = tuple(map(header.whole, order))
    needed, size = offset + math.prod(shape) * dtype.itemsize, found.values.stat().st_size
    if size < needed:
        raise InputError(
            f"{found.values} is truncated: its header claims {shape_text(shape)} values, or "
            f"{needed:,} bytes, and it has {size:,}"
        )
    lists = map(header.listed, ("wavelength", "band names"))
    names = next((tuple(it) for it in lists if len(it) == header.whole("bands")), None)
    stream = Stream(files.enter_context(found.values.open("rb")), offset, shape, dtype)
    marks = tuple(map(float, header.listed("data ignore value")))
    with np.errstate(over="ignore"):  # as the file has them, to the last bit
        missing = tuple(map(dtype.type, marks)) if dtype.kind == "f" else marks
    return Dense(stream, tuple(map(order.index, _AXES)), missing, Notes(row_names=names))
