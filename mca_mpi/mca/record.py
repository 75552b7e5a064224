"""What a model file remembers of a fit's data."""

from typing import Any

import numpy as np

from mca_mpi.compiled.target import platform_record
from mca_mpi.data.dataset import Description
from mca_mpi.mca.params import FitState, Params
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel.comm import Comm
from mca_mpi.store.model import Model

_SAMPLE_ROWS = 100
_VALIDATION_ROWS = 1_000


def new_model(
    config: dict[str, Any],
    shard: Shard,
    held_out: Shard | None,
    description: Description,
    fingerprint: str,
    comm: Comm,
) -> Model:
    """Collective. A model with an empty state, to be replaced by that of the fit."""
    nothing = Params(np.zeros((0, shard.rows.shape[1]), np.float32), np.nan, np.asarray(np.nan))
    return Model(
        state=FitState(nothing, (), np.zeros(0)),
        config=config,
        description=description,
        samples=shard.spaced(_SAMPLE_ROWS, comm),
        n_points=shard.n_total,
        fingerprint=fingerprint,
        planned_iterations=config["iterations"],
        platform=platform_record(),
        validation=held_out.spaced(_VALIDATION_ROWS, comm) if held_out else None,
    )
