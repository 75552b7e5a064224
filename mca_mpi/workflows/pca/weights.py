"""The file of row weights that `mca-mpi pca --weights` names."""

import numpy as np

from mca_mpi.data.files import split_name
from mca_mpi.data.limits import shape_text
from mca_mpi.data.load import is_matrix, load
from mca_mpi.data.matrices.containers import read_whole
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, on_root


def _values(text: str) -> np.ndarray:
    path, name = split_name(text)
    if path.suffix.lower() == ".npy":  # NumPy users keep weights in one dimension
        return np.atleast_2d(read_whole(path, name, least_axes=1).squeeze()).astype(float)
    if not is_matrix([text], DataOptions(), Comm()):
        raise InputError(f"--weights {text}: give a table or an array, not images")
    return load([text], DataOptions(), Comm(), dtype=np.float64).rows


def read_weights(text: str, n_total: int, comm: Comm) -> np.ndarray:
    """Collective. The weights of this rank's rows, from one column or one row of numbers."""

    def read() -> np.ndarray:
        values = _values(text)
        if sorted(values.shape) != [1, n_total]:
            raise InputError(
                f"--weights {text} holds {shape_text(values.shape)} values, but must "
                f"hold one column of {n_total:,}: a weight for each row"
            )
        if not (np.isfinite(values) & (values >= 0)).all():
            raise InputError(f"--weights {text} holds a weight that is negative or not finite")
        return values.ravel()

    span = comm.share(n_total)
    return on_root(comm, read)[span.start : span.stop].copy()
