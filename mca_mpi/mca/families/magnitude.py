"""Weights of either sign: each value is the active weight of largest magnitude, with its sign."""

import math

import numpy as np

from mca_mpi.compiled.arithmetic import stronger
from mca_mpi.mca.families.maximum import (
    add_responsibilities,
    governs,
    lacking,
    mean,
    sum_shapes,
    update,
)

__all__ = ["add_responsibilities", "governs", "lacking", "mean", "sum_shapes", "update"]
NON_NEGATIVE = False
join = stronger


def start_spread(mean: np.ndarray, variance: float) -> float:
    """The mean of signed data is often 0, and a fraction of it would not tell the units apart."""
    return 0.25 * math.sqrt(variance)
