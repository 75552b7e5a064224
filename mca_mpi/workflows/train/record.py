"""What a model file remembers of a fit's data."""

from typing import Any

import numpy as np

from mca_mpi.data.dataset import Description
from mca_mpi.data.fingerprint import fingerprint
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
    identity: str,
    comm: Comm,
) -> Model:
    """Collective. A model with an empty state, to be replaced by that of the fit."""
    nothing = Params(np.zeros((0, shard.n_features), np.float32), np.nan, np.asarray(np.nan))
    other = held_out and fingerprint(held_out.rows, held_out.start, comm)
    return Model(
        state=FitState(nothing, (), np.zeros(0)),
        config=config | {"validation_fingerprint": other},
        description=description,
        samples=shard.spaced(_SAMPLE_ROWS, comm),
        n_points=shard.n_total,
        fingerprint=identity,
        planned_iterations=config["iterations"],
        validation=held_out.spaced(_VALIDATION_ROWS, comm) if held_out else None,
    )
