"""A method decides which states a point has, and what it remembers of them between passes."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from mca_mpi.mca.params import FitState, Memory, Params, no_marks
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.stopwatch import Stopwatch
from mca_mpi.parallel import Comm


class Wanted(NamedTuple):
    """What a `Posterior` should hold beside each point's evidence and loss."""

    marginals: bool = False
    means: bool = False
    candidates: bool = False
    n_states: int = 0
    amplitudes: bool = False
    """Only where the prior is graded."""


EVIDENCE = Wanted()
CODES = Wanted(marginals=True, amplitudes=True)


@dataclass(frozen=True)
class Posterior:
    """What was not wanted has no columns."""

    evidence: np.ndarray
    """(n,): L_n."""
    errors: np.ndarray
    """(n,): the posterior mean of the loss; under the published method, of the squared error."""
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
    amplitudes: np.ndarray
    standard_errors: np.ndarray
    """(n, H): the posterior mean of each graded amplitude, and its standard deviation."""
    outliers: np.ndarray = field(default_factory=no_marks)
    """(k, 2): the row and the column of each; −1 for a whole row."""

    @property
    def codes(self) -> np.ndarray:
        """(n, H): the posterior mean of each amplitude, which for binary causes is q(s_h = 1)."""
        return self.amplitudes if self.amplitudes.shape[1] else self.marginals

    @classmethod
    def empty(cls, n: int, n_features: int, settings: Settings, wanted: Wanted) -> "Posterior":
        is_graded = wanted.amplitudes and settings.prior.is_graded
        return cls(
            *(np.empty(n), np.empty(n)),
            np.empty((n, settings.n_units * wanted.marginals), np.float32),
            np.empty((n, n_features * wanted.means), np.float32),
            np.empty((n, settings.n_candidates * wanted.candidates), np.int32),
            np.empty((n, wanted.n_states, settings.max_active), np.int32),
            np.empty((n, wanted.n_states)),
            *np.empty((2, n, settings.n_units * is_graded), np.float32),
        )


class EStep(Protocol):
    """The one way to a shard's posterior, for training, validation and inference. Local work.

    It lasts as long as a fit, and whatever it remembers between passes is its own affair. So is
    the form of its `accumulate`, the pass that learns, which only the method's `Learner` calls.
    """

    shard: Shard
    settings: Settings
    clock: Stopwatch

    def evaluate(self, params: Params, wanted: Wanted = EVIDENCE) -> Posterior:
        """Leaves its memory as it is. A row's result does not depend on the other rows."""


@dataclass(frozen=True)
class Update:
    params: Params
    free_energy: float
    """At the parameters that entered the iteration or its batches, like `usage`."""
    usage: np.ndarray
    n_used: int
    posterior: Posterior | None = None
    memory: Memory | None = None
    n_moves: int = 0
    is_last: bool = False
    """Whether a fit that finds its own length has ended."""


def held_out_fall(state: FitState) -> str | None:
    """In words, if the fit of held-out data has ended well below its best."""
    scores = [step.validation_free_energy for step in state.history]
    best = max(scores)
    noise = max(0.05 * (best - scores[0]), 0.002 * state.params.n_features, 0.1)
    if not best - scores[-1] > noise:
        return None
    when = f"after iteration {scores.index(best) + 1}"
    return f"the held-out free energy fell from {best:.2f}, {when}, to {scores[-1]:.2f}"


class Learner(Protocol):
    """An E-step and the ranks that it works with. Every function is collective."""

    comm: Comm

    @property
    def e_step(self) -> EStep: ...

    def start(self, given: Params | None) -> Params:
        """The parameters that a schedule begins with: the `given` ones, or the method's own."""

    def resume(self, state: FitState) -> None:
        """Take up what an earlier fit remembered."""

    def scheduled(self, params: Params, iteration: int) -> Update:
        """That iteration of the method's own schedule."""

    def refined(self, update: Update, iteration: int) -> Update:
        """After it, with any units moved that are due to be."""

    def warm_up(self, params: Params) -> None:
        """Call every kernel that a fit will."""

    def warnings(self, state: FitState) -> list[str]:
        """Local. Warnings, if a finished fit shows that the method was out of its depth."""
