"""A method decides which states a point has, and what it remembers of them between passes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mca_mpi.mca.families.statistics import Statistics
from mca_mpi.mca.params import Params, Step
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.stopwatch import Stopwatch
from mca_mpi.parallel import Comm

Keep = Callable[[np.ndarray], np.ndarray]
"""From each point's evidence to a mask of the points to learn from."""


class Wanted(NamedTuple):
    """What a `Posterior` should hold beside each point's evidence and loss."""

    marginals: bool = False
    means: bool = False
    candidates: bool = False
    n_states: int = 0


EVIDENCE = Wanted()


@dataclass(frozen=True)
class Posterior:
    """What was not wanted has no columns."""

    evidence: np.ndarray
    """(n,): L_n."""
    errors: np.ndarray
    """(n,): the posterior mean of the loss."""
    marginals: np.ndarray
    """(n, H): q(s_h = 1)."""
    means: np.ndarray
    """(n, D): the posterior mean of the noise-free point."""
    candidates: np.ndarray
    """(n, H′): the units that could combine, ascending."""
    states: np.ndarray
    """(n, K, γ): the units of the K most probable states, padded with −1."""
    log_probabilities: np.ndarray
    """(n, K): their log q."""

    @classmethod
    def empty(cls, n: int, n_features: int, settings: Settings, wanted: Wanted) -> "Posterior":
        return cls(
            *(np.empty(n), np.empty(n)),
            np.empty((n, settings.n_units * wanted.marginals), np.float32),
            np.empty((n, n_features * wanted.means), np.float32),
            np.empty((n, settings.n_candidates * wanted.candidates), np.int32),
            np.empty((n, wanted.n_states, settings.max_active), np.int32),
            np.empty((n, wanted.n_states)),
        )


class EStep(Protocol):
    """The one way to a shard's posterior, for training, validation and inference. Local work.

    It lasts as long as a fit, and whatever it remembers between passes is its own affair.
    """

    shard: Shard
    settings: Settings
    clock: Stopwatch

    def evaluate(self, params: Params, wanted: Wanted = EVIDENCE) -> Posterior:
        """Leaves its memory as it is. A row's result does not depend on the other rows."""

    def accumulate(self, params: Params, keep: Keep) -> tuple[Posterior, Statistics]:
        """A pass that learns. The statistics are this rank's, and valid until the next call."""


@dataclass(frozen=True)
class Update:
    params: Params
    free_energy: float
    """At the parameters that entered the iteration, like `posterior` and `usage`."""
    posterior: Posterior
    usage: np.ndarray
    n_used: int


class Learner(Protocol):
    """An E-step and the ranks that it works with. Every function is collective."""

    e_step: EStep
    comm: Comm

    def iterate(self, params: Params) -> Update:
        """One plain iteration on all points."""

    def scheduled(self, params: Params, iteration: int) -> Update:
        """That iteration of the method's own schedule."""

    def agreed(self, params: Params) -> Params:
        """The same parameters on all ranks, even where their processors round differently."""


class Method(Protocol):
    def e_step(self, shard: Shard, settings: Settings, hardware: Hardware, slot: int = 0) -> EStep:
        """`slot` is this rank's number on its host, by which the ranks take its GPUs in turn."""

    def learner(self, e_step: EStep, comm: Comm) -> Learner: ...

    def device_name(self, settings: Settings, hardware: Hardware) -> str:
        """InputError if the device is not there, or does not support these settings."""

    def warning(self, last: Step, n_points: int) -> str | None:
        """If a finished fit shows that the method was out of its depth."""
