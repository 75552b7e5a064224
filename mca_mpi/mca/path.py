"""The coarser models of a fit: one unit after another goes, and the others learn to do without."""

import numpy as np

from mca_mpi.mca.engines import is_held, open_learner
from mca_mpi.mca.method import Update
from mca_mpi.mca.params import FitState, Level, Params
from mca_mpi.mca.search.learner import Learner
from mca_mpi.mca.search.thinning import field_costs
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.streams import Stream, generator
from mca_mpi.parallel import Comm

_ROWS, _ROWS_A_UNIT = 1000, 10


def coarser_models(
    shard: Shard, params: Params, settings: Settings, hardware: Hardware, comm: Comm
) -> tuple[Level, ...]:
    """Collective. From one unit up to the model itself, learnt from a sample of the rows."""
    sample = shard.thinned(max(_ROWS, _ROWS_A_UNIT * params.n_units), comm)
    options = settings.for_units(params.n_units).all_options()
    state = FitState(params, (), np.zeros(params.n_units))
    learner = open_learner(sample, Settings.from_options(options), hardware, comm)
    if not is_held(learner, state):
        options["fast_paths"] = False
        learner = open_learner(sample, Settings.from_options(options), hardware, comm)
    assert isinstance(learner, Learner)
    learner.resume(state)
    update, levels = Update(params, 0, state.usage, sample.n_total), list[Level]()
    while True:
        rng = generator(settings.seed, Stream.PATH, len(levels))
        update, total = learner.settled(update, rng)
        now, uses = update.params, update.usage * (shard.n_total / sample.n_total)
        cost = field_costs(learner.e_step, now, now.weights, uses).sum() / shard.n_total
        evidence = total / sample.n_total
        levels.append(
            Level(learner.presented(now) if levels else params, evidence, evidence - cost)
        )
        if now.n_units <= max(learner.n_pinned, 1):
            return tuple(reversed(levels))
        kept = np.delete(np.arange(now.n_units), learner.worth.argmin())
        update = learner.resized(update, kept, now.weights[:0])
