"""Writing files whole or not at all, and opening the package's HDF5 files."""

import io
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from mca_mpi import __version__
from mca_mpi.errors import InputError, StorageError


def cause(error: OSError) -> str:
    """The operating system's few words for an error, where it has them."""
    return os.strerror(error.errno) if error.errno else str(error)


def check_target(path: Path, overwrite: bool, sources: Iterable[str | Path] = ()) -> None:
    """Refuse a path that cannot take the file, before any work is done."""
    if os.path.realpath(path) in map(os.path.realpath, sources):
        raise InputError(f"--out {path} is also an input: choose another name")
    if os.path.isdir(path):
        raise InputError(f"--out {path} is a folder: name a file")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists: choose another --out, or replace it with --overwrite")
    if os.path.exists(path) and not path.is_file():
        raise InputError(f"--out {path} is not an ordinary file")
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a folder that can be written to")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write; on success it is synced and renamed to `path`.

    A reader that has the old file open keeps reading the old file.
    """
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}-{path.name}")
    try:
        yield partial
        _sync(partial)
        os.replace(partial, path)
        with suppress(OSError):  # some file systems cannot sync a folder
            _sync(path.parent)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {path}: {cause(error)}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def stamp(file: h5py.File, kind: str, format_version: int) -> None:
    file.attrs.update(kind=kind, format_version=format_version, package_version=__version__)


@contextmanager
def creating_hdf5(path: Path, kind: str, format_version: int) -> Iterator[h5py.File]:
    """A new HDF5 file, built in memory and then written atomically.

    HDF5 itself never touches the disk: it needs no file lock, and cannot be left with a
    half-closed file when the disk is full.
    """
    image = io.BytesIO()
    # The 1.8 layout checksums its metadata, and every MATLAB and R in use can read it.
    with h5py.File(image, "w", libver=("v108", "v108")) as file:
        stamp(file, kind, format_version)
        yield file
    write_bytes(path, image.getbuffer())


class DamagedFileError(InputError):
    """A file is there, but is not a whole file of the kind expected."""


@contextmanager
def reading_hdf5(path: Path, kind: str, newest_version: int) -> Iterator[h5py.File]:
    """Open a file of this `kind`. Any failure to read it becomes an InputError that names it."""
    try:
        # Through a Python file: HDF5 then takes no lock, and shares no state with a handle that
        # the same process holds.
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {cause(error)}") from error
    try:
        with stream, h5py.File(stream, "r") as file:
            if file.attrs.get("kind") != kind:
                raise DamagedFileError(f"{path} is not an mca-mpi {kind} file")
            version = int(file.attrs["format_version"])
            if version > newest_version:
                raise InputError(
                    f"{path} has format version {version}, and this mca-mpi reads up to "
                    f"{newest_version}: upgrade mca-mpi"
                )
            yield file
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DamagedFileError(f"{path} is damaged or is not an HDF5 file: {error}") from error
