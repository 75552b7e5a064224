"""Recognising a patch set, and reading what it says of its rows. `store.patches` writes it."""

import json
from dataclasses import dataclass
from pathlib import Path

from mca_mpi.data.containers import container_format
from mca_mpi.data.dataset import Description, Layout
from mca_mpi.data.formats.hdf5 import open_file
from mca_mpi.data.reading import reading
from mca_mpi.errors import InputError

KIND = "patches"
FORMAT_VERSION = 1
ROWS = "patches"


@dataclass(frozen=True)
class PatchHeader:
    description: Description
    fingerprint: str
    """Of the rows, as float32."""


def read_header(path: Path) -> PatchHeader | None:
    """None if the file is something else."""
    if container_format(path) != "hdf5":
        return None
    with reading(path), open_file(path) as file:
        if str(file.attrs.get("kind")) != KIND or "package_version" not in file.attrs:
            return None
        version = int(file.attrs["format_version"])
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this mca-mpi reads up to "
                f"{FORMAT_VERSION}: upgrade mca-mpi"
            )
        layout = json.loads(file.attrs["layout"])
        description = Description(
            Layout(layout["shape"] and tuple(layout["shape"]), layout["on_off"]),
            json.loads(file.attrs["preprocessing"]),
            tuple(file["feature_names"].asstr()[()]) if "feature_names" in file else None,
        )
        return PatchHeader(description, str(file.attrs["fingerprint"]))
