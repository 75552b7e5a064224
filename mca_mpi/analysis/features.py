"""Which features a unit stands for."""

import numpy as np

from mca_mpi.mca.params import Params


def strengths(params: Params) -> np.ndarray:
    """The weights; or under a positive noise, the nats that each adds when its unit is on.

    By their rates alone, the genes that are common in every cell would lead every unit.
    """
    return (
        params.gains(means := params.alone(), means)
        if params.noise.is_positive()
        else params.weights
    )


def strongest(sizes: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` features by one unit's strengths, and none that it leaves alone."""
    order = np.argsort(-np.abs(sizes), stable=True)[:count]
    return order[sizes[order] != 0]
