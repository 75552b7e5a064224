"""The W update. Every rank repeats it, so it makes as few passes over W as it can."""

import numpy as np

from mca_mpi.compiled.jit import kernel

EPSILON = 1e-3
"""Leaves the fixed points alone, and keeps a weight that no point informs where it was."""


@kernel
def update_weights(
    old: np.ndarray,
    numerators: np.ndarray,
    denominators: np.ndarray,
    unscale: float,
    floor: float,
    new: np.ndarray,
) -> None:
    """Eq. 9, on flat arrays."""
    for i in range(len(new)):
        weight = (numerators[i] * unscale + EPSILON * old[i]) / (denominators[i] + EPSILON)
        new[i] = max(weight, floor)


@kernel
def add_noise(weights: np.ndarray, normals: np.ndarray, level: float, floor: float) -> None:
    """Add `normals` times `level` of the mean magnitude to `weights`, both (H, D)."""
    columns = np.zeros(weights.shape[1])
    for row in weights:
        for d in range(len(row)):
            columns[d] += abs(row[d])
    spread = level * columns.sum() / weights.size
    for h in range(len(weights)):
        for d in range(weights.shape[1]):
            weights[h, d] = max(weights[h, d] + spread * normals[h, d], floor)
