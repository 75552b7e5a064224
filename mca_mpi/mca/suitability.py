"""Whether rows suit the model that is asked for."""

import numpy as np

from mca_mpi.data.rows import blocks
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm, spans


def refuse_unsuited(rows: np.ndarray, settings: Settings, name: str, start: int = 0) -> None:
    """Local. `start` is the global index of the first row."""
    for part in spans(*rows.shape) if settings.counts else ():
        for row, column in np.argwhere(rows[part] < 0)[:1].tolist():
            raise InputError(
                f"Negative values in data: {name} has {rows[part][row, column]:g} as value "
                f"{column + 1} of point {start + part.start + row + 1} (counting from 1), but "
                "--noise-model poisson is for counts"
            )


def data_doubts(shard: Shard, settings: Settings, comm: Comm) -> list[str]:
    """Collective. Warnings."""
    if not (settings.counts or shard.missing):
        return []
    observed, fractional = tallies = np.zeros((2, shard.n_features), np.int64)
    for _, block in blocks(shard.rows):
        observed += (block == block).sum(axis=0)
        fractional += (block > np.floor(block)).sum(axis=0) if settings.counts else 0
    comm.allreduce(tallies)
    found = []
    if fractional.any():
        found.append(
            f"{fractional.sum() / observed.sum():.1%} of the values are not whole numbers. "
            "--noise-model poisson takes the noise from the scale of the counts, and its evidence "
            "is a probability only for whole ones: give it raw counts"
        )
    if len(unseen := np.flatnonzero(observed == 0)):
        found.append(
            f"{len(unseen)} column(s), the first being column {unseen[0] + 1} (counting from 1), "
            "are missing in every row: their weights and reconstructions mean nothing"
        )
    return found
