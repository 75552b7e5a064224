"""The file that `mca-mpi infer` writes: a row for each point."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.mca.inference import Inference
from mca_mpi.parallel.comm import Comm
from mca_mpi.store.patches import origin_arrays
from mca_mpi.store.sharded import ShardedFile, write_sharded

FORMAT_VERSION = 1


def write_inference(
    path: Path,
    found: Inference,
    log_mass_held: np.ndarray | None,
    dataset: Dataset,
    config: dict[str, Any],
    free_energy: float,
    comm: Comm,
    overwrite: bool,
) -> None:
    """Collective."""
    arrays = {"evidence": found.evidence, "marginals": found.marginals, **origin_arrays(dataset)}
    if found.means.shape[1]:
        arrays["means"] = found.means
    if found.states.shape[1]:
        arrays |= {"states": found.states, "state_probabilities": np.exp(found.log_probabilities)}
    if log_mass_held is not None:
        arrays["truncation_mass"] = np.exp(log_mass_held)
    texts = {
        "image_names": dataset.origins.image_names if dataset.origins else None,
        "row_names": [name for names in comm.gather(dataset.row_names or ()) for name in names],
    }
    attributes = {"config": json.dumps(config), "free_energy": free_energy}
    file = ShardedFile("inference", FORMAT_VERSION, arrays, texts, attributes)
    write_sharded(path, file, comm, overwrite)
