"""The pictures of a movie's or a cube's causes, be they of MCA or of PCA."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mca_mpi.data.dataset import Description
from mca_mpi.store.causes import write_maps
from mca_mpi.store.files import write_bytes

CUBE_FILES = _MAPS, _FIGURE = "maps.tif", "causes.png"


def write_cube_files(
    folder: Path,
    fields: np.ndarray,
    codes: np.ndarray,
    names: Sequence[str],
    about: Description,
    row_names: Sequence[str] | None,
    usage: np.ndarray,
) -> None:
    """On rank 0. Nothing for other data. The figure has the causes of most `usage`."""
    if not about.layout.rows:
        return
    from mca_mpi.report.points import cubes
    from mca_mpi.report.rendering import house_style

    factors, content = cubes.factors_of(fields, codes, about, row_names), io.BytesIO()
    write_maps(folder / _MAPS, factors.maps, names)
    with house_style():
        units = np.argsort(-usage, stable=True)[: max(1, np.count_nonzero(usage))]
        cubes.maps_and_curves(factors, units.tolist(), names).savefig(
            content, format="png", dpi=110
        )
    write_bytes(folder / _FIGURE, content.getbuffer())
