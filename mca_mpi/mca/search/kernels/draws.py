"""The random choices of a visit. Each follows from a key, and so not from ranks or threads."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import unwrapped

NONE = -1
"""In the place of a unit."""
_LOGISTIC = np.array([round(256 * math.log((i + 0.5) / (4095.5 - i))) for i in range(4096)], "i2")


class Visit(NamedTuple):
    """The same for all rows of a pass."""

    key: int
    rounds: int
    """Of adding units. A row's first visit has several."""
    turn: int
    """For an engine that screens only some of the units at a time."""
    twins: np.ndarray
    """(H,): the unit that was just split off each, or NONE."""


@unwrapped
def mixed(key: int, number: int) -> int:
    """A key that looks unrelated to both."""
    x = np.uint64(key) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(x >> np.uint64(20)) + 1  # type: ignore[return-value]


@unwrapped
def perturbation(key: int, unit: int) -> int:
    """Logistic noise on a unit's log odds, in 256ths of a nat; none for a key of 0.

    The best state under that noise is a draw from the posterior where units do not overlap.
    """
    return _LOGISTIC[mixed(key, unit) >> 32 & 4095] if key else 0


@unwrapped
def place_to_remove(units: np.ndarray, count: int, key: int, twins: np.ndarray) -> int:
    """That of an active unit with a new twin, or else any.

    `count` stands for none: some units help only once all the others are there.
    """
    place = mixed(key, -2) % (count + 1)
    for i in range(count):
        if twins[units[(place + i) % count]] != NONE:
            return (place + i) % count
    return place
