"""Writing files whole or not at all, and opening the package's HDF5 files."""

import io
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from mca_mpi.data.stored import Format
from mca_mpi.errors import InputError, StorageError, cause

LAYOUT = ("v108", "v108")
"""HDF5's 1.8 layout checksums its metadata, and every MATLAB and R in use can read it."""
_PARTIAL = re.compile(r"(?:\.partial-[0-9a-f]{12}-)+(.+)", re.DOTALL)
_ABANDONED_SECONDS = 24 * 3600
_NOT_HDF5 = re.compile(
    r"\.(csv|tsv|txt|xlsx?|json|parquet|feather|np[yz]|pkl|pickle|joblib|mat|mtx|rds|h5ad|loom|zarr|"
    r"png|jpe?g|tiff?|svg|pdf|html|gz|bz2|xz|zip)",
    re.IGNORECASE,
)


def check_suffix(path: Path, suffixes: Sequence[str] = (".h5",)) -> None:
    """Refuse a name that promises another format than those that can be written to it."""
    if _NOT_HDF5.fullmatch(path.suffix) and path.suffix.lower() not in suffixes:
        raise InputError(
            f"{path} cannot be a {path.suffix} file: end its name in {' or '.join(suffixes)}"
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report the operating system's errors as a StorageError that names the file."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {path}: {cause(error)}") from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_partials(folder: Path, is_held: Callable[[str], object]) -> None:
    """Remove what killed commands left of the results that this one holds, and what is a day old.

    The partial file of another result may belong to a live command.
    """
    for path in folder.glob(".partial-*"):
        with suppress(OSError):
            age = time.time() - path.lstat().st_mtime
            found = _PARTIAL.fullmatch(path.name)
            if found and (is_held(found[1]) or age > _ABANDONED_SECONDS):
                path.unlink()


def partial_path(path: Path) -> Path:
    """A new name beside a result, which `remove_partials` knows to be that result's."""
    return path.with_name(f".partial-{uuid.uuid4().hex[:12]}-{path.name}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write; on success it is synced and renamed to `path`.

    A reader that has the old file open keeps reading the old file.
    """
    partial = partial_path(path)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            _sync(partial)
            os.replace(partial, path)
        with suppress(OSError):  # some file systems cannot sync a folder
            _sync(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def creating_hdf5(path: Path) -> Iterator[h5py.File]:
    """A new HDF5 file, built in memory and then written atomically.

    HDF5 itself never touches the disk: it needs no file lock, and cannot be left with a
    half-closed file when the disk is full.
    """
    image = io.BytesIO()
    with h5py.File(image, "w", libver=LAYOUT) as file:
        yield file
    write_bytes(path, image.getbuffer())


class DamagedFileError(InputError):
    """A file is there, but is not a whole file of the kind expected."""


@contextmanager
def reading_hdf5(path: Path, expected: Format) -> Iterator[h5py.File]:
    """Open a file of this format. Any failure to read it becomes an InputError that names it."""
    try:
        # Through a Python file: HDF5 then takes no lock, and shares no state with a handle that
        # the same process holds.
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {cause(error)}") from error
    try:
        with stream, h5py.File(stream, "r") as file:
            if file.attrs.get("kind") != expected.kind:
                raise DamagedFileError(f"{path} is not an mca-mpi {expected.kind} file")
            expected.check_version(file, path)
            yield file
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DamagedFileError(f"{path} is damaged or is not an HDF5 file: {error}") from error
