"""The file that `mca-mpi infer` writes: a row for each point."""

from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.stored import Format, write_texts
from mca_mpi.mca.method import Posterior
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.sums import exact_sum
from mca_mpi.store.patches import origin_arrays
from mca_mpi.store.sharded import write_sharded

INFERENCE = Format("inference", (Settings,))


def write_inference(
    path: Path,
    found: Posterior,
    log_mass_held: np.ndarray | None,
    dataset: Dataset,
    config: dict[str, Any],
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
    row_names = [name for names in comm.gather(dataset.row_names or ()) for name in names]
    free_energy = exact_sum(found.evidence, comm) / dataset.n_total

    def header(file: Any) -> None:
        INFERENCE.write_header(file, config, None, free_energy=free_energy)
        write_texts(file, "image_names", dataset.origins.image_names if dataset.origins else None)
        write_texts(file, "row_names", row_names)

    write_sharded(path, header, arrays, comm, overwrite)
