"""What changes over a run: the data cut comes in while the weight noise goes out."""

import math

import numpy as np

from mca_mpi.mca.params import Params
from mca_mpi.mca.published import cap
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.streams import Stream, generator
from mca_mpi.parallel import spans
from mca_mpi.parallel.shares import Shares

_VALUES_A_STREAM = 1 << 16
"""Of the weight noise, so that a rank need not draw that of all units."""


def ramp(iteration: int, settings: Settings) -> float:
    """u: 0 in the first third of the schedule, 1 in the last third and beyond."""
    return min(1.0, max(0.0, 3 * (iteration + 1) / settings.n_iterations - 1))


def cut_share(iteration: int, settings: Settings) -> float:
    """r: how much of the cut applies."""
    return {"ramp": ramp(iteration, settings), "none": 0.0, "full": 1.0}[settings.cut]


def points_to_keep(share: float, settings: Settings, params: Params, n_points: int) -> int:
    """N^cut (Eq. 12)."""
    tail = cap.tail(params.probabilities, settings.max_active) if share else 0.0
    return max(1, n_points - math.floor(n_points * share * tail))


def add_noise(
    weights: np.ndarray, iteration: int, settings: Settings, floor: float, shares: Shares
) -> None:
    """Collective. Add this iteration's Gaussian noise to this rank's units, in place."""
    if not (level := (1 - ramp(iteration, settings)) * settings.weight_noise):
        return
    sizes, mine = np.empty(len(weights)), range(len(weights))[shares.mine]
    sizes[shares.mine] = np.abs(weights[shares.mine]).sum(axis=1, dtype=float)
    shares.join(sizes)
    spread = level * math.fsum(sizes) / weights.size
    for part in spans(len(weights), weights.shape[1], _VALUES_A_STREAM):
        start, stop = max(part.start, mine.start), min(part.stop, mine.stop)
        if start < stop:
            key = (iteration, part.start) if part.start else (iteration,)
            rng = generator(settings.seed, Stream.WEIGHT_NOISE, *key)
            normals = rng.standard_normal((stop - part.start, weights.shape[1]), np.float32)
            noisy = weights[start:stop] + np.float64(spread) * normals[start - stop :]
            weights[start:stop] = np.maximum(noisy, floor)
