"""The parameters of an MCA model, and the state of a fit."""

import math
from dataclasses import dataclass

import numpy as np

from mca_mpi.parallel import Comm

DEAD_USAGE = 1.0
"""A unit is dead if Σ_n q(s_h = 1) is below this."""


@dataclass(frozen=True)
class Params:
    weights: np.ndarray
    """W, float32 (H, D): a unit a row."""
    sigma: float
    """NaN under Poisson noise."""
    pi: np.ndarray
    """float64, of shape () or, with a prior for each unit, (H,)."""
    background: np.ndarray | None = None
    """float32 (D,): under Poisson noise, each value's least rate."""

    @property
    def unit_pi(self) -> np.ndarray:
        """The prior of each unit, (H,)."""
        return np.broadcast_to(self.pi, len(self.weights))

    @property
    def log_odds(self) -> np.ndarray:
        """log π_h − log(1 − π_h), (H,)."""
        return np.log(self.unit_pi) - np.log1p(-self.unit_pi)

    @property
    def log_none_active(self) -> float:
        return math.fsum(np.log1p(-self.unit_pi))


def describe_noise(params: Params) -> str:
    if params.background is None:
        return f"σ {params.sigma:.4g}"
    return f"background {params.background.mean(dtype=float):.4g}"


@dataclass(frozen=True)
class Step:
    """The record of one iteration."""

    free_energy: float
    """Mean evidence of all points, at the parameters that entered the iteration."""
    sigma: float
    pi: float
    """After the update; the mean over units where each has its own."""
    n_used: int
    seconds: float
    validation_free_energy: float = float("nan")
    """Mean evidence of held-out points, after the update."""
    n_moves: int = 0
    """Units that refinement moved."""


@dataclass(frozen=True)
class Memory:
    """What a method carries from one pass to the next. During a fit, the next pass changes it."""

    shared: dict[str, np.ndarray]
    """The same on every rank."""
    states: np.ndarray
    """uint16 (n, k): each point's active units, padded with the largest uint16."""
    first: int = 0
    """The global index of the first of these points."""

    def gathered(self, comm: Comm) -> "Memory":
        """Collective. With the states of all points on rank 0."""
        used = (self.states != np.iinfo(np.uint16).max).any(axis=0).sum()
        parts = comm.gather(self.states[:, : max(comm.allgather(used))])
        return Memory(self.shared, np.concatenate(parts)) if comm.is_root else self


@dataclass(frozen=True)
class FitState:
    """All that is needed to go on from the end of an iteration."""

    params: Params
    history: tuple[Step, ...]
    usage: np.ndarray
    """(H,): Σ_n q(s_h = 1) over all points, in the last E-step."""
    memory: Memory | None = None
