"""Writing a patch set. `data.matrices.patch_file` reads it back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.matrices.patch_file import PATCHES, ROWS
from mca_mpi.data.stored import write_texts
from mca_mpi.parallel.comm import Comm
from mca_mpi.store.sharded import write_sharded


def origin_arrays(dataset: Dataset) -> dict[str, np.ndarray]:
    """Each patch's image, position and gain, where the rows were cut from images."""
    if not (origins := dataset.origins):
        return {}
    return {
        "image": origins.image.astype("<i4"),
        "position": origins.position.astype("<i4"),
        "gain": origins.gain.astype("<f8"),
    }


def write_patches(
    path: Path,
    dataset: Dataset,
    config: Mapping[str, Any],
    comm: Comm,
    overwrite: bool = False,
    more: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Collective. `more` holds further arrays with a row for each of this rank's patches."""
    rows = dataset.rows.astype("<f4", copy=False)
    digest = fingerprint(rows, dataset.start, comm)

    def header(file: Any) -> None:
        PATCHES.write_header(file, config, dataset.description, fingerprint=digest)
        write_texts(file, "image_names", dataset.origins.image_names if dataset.origins else None)

    arrays = {ROWS: rows, **origin_arrays(dataset), **(more or {})}
    write_sharded(path, header, arrays, comm, overwrite)
