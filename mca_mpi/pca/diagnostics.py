"""Signs that components show a fault of the data, and not its structure."""

import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.files import counted, some
from mca_mpi.data.matrices import diagnostics
from mca_mpi.parallel import Comm
from mca_mpi.pca.prepare import Prepared
from mca_mpi.pca.settings import Settings


def listed(columns: np.ndarray, data: Dataset) -> str:
    names = data.description.feature_names
    return some([diagnostics.labelled("column", column, names) for column in columns.tolist()], 3)


def data_warnings(data: Dataset, prepared: Prepared, settings: Settings, comm: Comm) -> list[str]:
    """Collective."""
    variances, names = prepared.source.diagonal, data.description.feature_names
    found = [diagnostics.outlier(data, comm)]
    if not settings.scale:
        found[0] = found[0] or diagnostics.dominant_columns(variances, names, "use --scale")
    # A table, or a float64 copy, does not say that its values were once float32.
    faint = prepared.scale < 2 * np.finfo(np.float32).eps * np.abs(prepared.mean)
    if settings.scale and len(columns := np.flatnonzero(faint & (variances > 0))):
        found.append(
            f"--scale magnifies {counted(len(columns), 'column')} with changes only from the 7th "
            f"digit on, which may be rounding: {listed(columns, data)}. If so, leave that out"
        )
    return list(filter(None, found))
