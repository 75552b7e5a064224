"""Writing a patch set. `data.patch_file` reads it back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.patch_file import FORMAT_VERSION, KIND, ROWS
from mca_mpi.parallel.comm import Comm
from mca_mpi.store.sharded import ShardedFile, write_sharded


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
    rows, description = dataset.rows.astype("<f4", copy=False), dataset.description
    layout = {"shape": description.layout.shape, "on_off": description.layout.on_off}
    attributes = {
        "config": json.dumps(dict(config)),
        "layout": json.dumps(layout),
        "preprocessing": json.dumps(description.preprocessing),
        "fingerprint": fingerprint(rows, dataset.start, comm),
    }
    texts = {
        "image_names": dataset.origins.image_names if dataset.origins else None,
        "feature_names": description.feature_names,
    }
    arrays = {ROWS: rows, **origin_arrays(dataset), **(more or {})}
    content = ShardedFile(KIND, FORMAT_VERSION, arrays, texts, attributes)
    write_sharded(path, content, comm, overwrite)
