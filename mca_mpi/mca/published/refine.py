"""Refinement: try moving units, and keep the moves that raise the free energy.

A round begins and ends within one iteration and keeps no state, so a resumed run repeats it
exactly.
"""

from typing import Protocol

import numpy as np

from mca_mpi.data.draws import uniforms
from mca_mpi.mca.method import EStep, Update
from mca_mpi.mca.params import DEAD_USAGE, Params
from mca_mpi.mca.published.moves import propose
from mca_mpi.mca.published.threshold import top_k
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.streams import Stream, generator
from mca_mpi.parallel import Comm, on_root
from mca_mpi.parallel.sums import exact_sum

_TRIAL_STEPS = 3
_LEAST_GAIN = 1e-3  # nats a point
_POINTS_A_MOVE = 6
_SMALL_PROBLEM = 1e8  # N·H·D below which trials are cheap


class Learner(Protocol):
    comm: Comm

    @property
    def e_step(self) -> EStep: ...

    def iterate(self, params: Params) -> Update:
        """One plain iteration on all points."""


def _is_regular(iteration: int, settings: Settings) -> bool:
    """About ten rounds a run: after the units have taken shape, and before the last iteration."""
    done, spacing = iteration + 1, max(4, settings.n_iterations // 12)
    return 2 * spacing <= done < settings.n_iterations and done % spacing == 0


def is_due(iteration: int, settings: Settings, usage: np.ndarray) -> bool:
    """A regular round, or a last one for units that have died since, in time for σ to settle."""
    last_call = 8 <= iteration + 1 == settings.n_iterations - 2 and usage.min() < DEAD_USAGE
    return settings.refine and len(usage) > 1 and (_is_regular(iteration, settings) or last_call)


def refine(learner: Learner, params: Params, iteration: int) -> tuple[Params, np.ndarray, int]:
    """Collective. The parameters after one round, their usage, and how many units moved.

    A trial moves some units and takes a few EM steps. It is kept if its free energy is above any
    that the same steps reach without the moves. These steps use all points: under the cut, σ
    shrinks until the points left out ruin the free energy, and any disturbance would raise it.
    """
    settings, shard = learner.e_step.settings, learner.e_step.shard

    def settle(update: Update) -> tuple[Params, Update, float]:
        highest = update.free_energy
        for _ in range(_TRIAL_STEPS):
            reached, update = update.params, learner.iterate(update.params)
            highest = max(highest, update.free_energy)
        return reached, update, highest

    present = learner.iterate(params)
    to_beat, n_moved, n_refused = None, 0, 0
    is_large = shard.n_total * params.weights.size >= _SMALL_PROBLEM
    for attempt in range(6):
        n_dead = int(np.count_nonzero(present.usage < DEAD_USAGE))
        if is_large and attempt >= 2 and (not n_dead or n_refused >= 2):
            break
        wanted = max(1, n_dead or (settings.n_units // 16) >> n_refused)
        rng = generator(settings.seed, Stream.REFINEMENT, iteration, attempt)
        trial, count = _proposal(learner, params, present, wanted, rng)
        if not count:
            continue
        if to_beat is None:
            to_beat = settle(present)[2]
        trial = trial.bounded(shard.floor, settings.unit_priors)
        trial, outcome, _ = settle(learner.iterate(trial))
        if outcome.free_energy > to_beat + _LEAST_GAIN:
            params, present, to_beat, n_moved = trial, outcome, None, n_moved + count
        else:
            n_refused += 1
    return params, present.usage, n_moved


def _proposal(
    learner: Learner, params: Params, present: Update, n_moves: int, rng: np.random.Generator
) -> tuple[Params, int]:
    """Draw badly explained points, in proportion to their excess error, and move units to them."""
    assert present.posterior is not None
    shard, comm, errors = learner.e_step.shard, learner.comm, present.posterior.errors
    excess = np.maximum(errors - exact_sum(errors, comm) / shard.n_total, 0)
    indices = shard.start + np.arange(len(errors))
    priority = excess / uniforms(rng, indices)
    drawn = top_k(priority, _POINTS_A_MOVE * n_moves, shard.n_total, comm)
    points = shard.pick(rng.permutation(np.concatenate(comm.allgather(indices[drawn]))), comm)
    settings, usage = learner.e_step.settings, present.usage
    return on_root(comm, lambda: propose(params, usage, points, n_moves, settings, rng))
