"""What changes over a run: the data cut comes in while the weight noise goes out."""

import math
from dataclasses import replace

import numpy as np

from mca_mpi.compiled.jit import kernel
from mca_mpi.mca.params import Params
from mca_mpi.mca.published import cap
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.streams import Stream, generator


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


def with_noise(params: Params, iteration: int, settings: Settings, shard: Shard) -> Params:
    """W after the update, plus this iteration's Gaussian noise."""
    level = (1 - ramp(iteration, settings)) * settings.weight_noise
    if level == 0 or "W" in settings.freeze:
        return params
    rng, weights = generator(settings.seed, Stream.WEIGHT_NOISE, iteration), params.weights.copy()
    floor = shard.floor if params.is_non_negative else -np.inf
    _add_noise(weights, rng.standard_normal(weights.shape, np.float32), level, floor)
    return replace(params, weights=weights)


@kernel
def _add_noise(weights: np.ndarray, normals: np.ndarray, level: float, floor: float) -> None:
    """Add `normals` times `level` of the mean magnitude to `weights`, both (H, D)."""
    columns = np.zeros(weights.shape[1])
    for row in weights:
        for d in range(len(row)):
            columns[d] += abs(row[d])
    spread = level * columns.sum() / weights.size
    for h in range(len(weights)):
        for d in range(weights.shape[1]):
            weights[h, d] = max(weights[h, d] + spread * normals[h, d], floor)
