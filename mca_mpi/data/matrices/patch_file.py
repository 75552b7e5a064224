"""Recognising a patch set, and reading what it says of its rows. `store.points` writes it."""

from pathlib import Path
from typing import NamedTuple

from mca_mpi.data.dataset import Description, Origins
from mca_mpi.data.files import reading
from mca_mpi.data.matrices.containers import container_format
from mca_mpi.data.matrices.hdf5 import open_file
from mca_mpi.data.stored import Format, read_description, read_texts

PATCHES = Format("patches")
ROWS = "patches"


class Header(NamedTuple):
    """Empty if the file is no patch set."""

    description: Description | None = None
    fingerprint: str = ""
    row_names: tuple[str, ...] | None = None


def read_header(path: Path) -> Header:
    if container_format(path) == "hdf5":
        with reading(path), open_file(path) as file:
            if str(file.attrs.get("kind")) == PATCHES.kind and "package_version" in file.attrs:
                PATCHES.check_version(file, path)
                about, digest = read_description(file, path), str(file.attrs["fingerprint"])
                return Header(about, digest, read_texts(file, "row_names"))
    return Header()


def read_origins(path: Path, rows: slice) -> Origins | None:
    """Of these rows of a patch set, if they were cut from images."""
    with reading(path), open_file(path) as file:
        if names := read_texts(file, "image_names"):
            return Origins(names, *(file[name][rows] for name in ("image", "position", "gain")))
    return None
