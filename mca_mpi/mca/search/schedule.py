"""What changes from pass to pass: batches grow, and the last passes only settle."""

import math
from typing import NamedTuple

from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings

_SMALLEST_BATCH = 128
_LARGEST_BATCH = 1 << 24  # so that the sum of its squared errors on the grid stays within int64
_MANY_POINTS, _MANY_BATCHES = 200_000, 31
"""Once a pass has both, further points make larger batches. Ranks must meet after each."""
_POINTS_A_UNIT = (20, 40, 80)
"""In a batch of the first pass, of the second, and of the others."""
_FEWEST_BATCHES = (29, 13, 7)
_AMPLE_UNITS, _AMPLE_POINTS_A_UNIT = 256, 250
_CALM, _CALM_BATCHES = 0.005, 2
"""After a pass that gains less than so many nats a value, the next has so few batches."""
_PARTING_PASSES, _SOFT_PASSES = 6, 8
SOFT = 0.01


class Plan(NamedTuple):
    n_batches: int
    decay: float
    """What remains of the running sums after each batch."""
    prior_count: float
    """The points that the old weight counts for. Without it, the first point that takes a fresh
    unit would make it a copy of itself, which no other point wants."""
    is_late: bool = False
    """Whether a batch may update W only after the next one, while its sums travel."""


def stride_for(n_points: int, size: float) -> int:
    """The step between the points of a batch of about this size.

    It is a prime, so that rows that come in a cycle are still mixed.
    """
    step = max(1, round(n_points / size), -(-n_points // _LARGEST_BATCH))
    while any(step % factor == 0 for factor in range(2, math.isqrt(step) + 1)):
        step += 1
    return step


def _settling(settings: Settings) -> int:
    """The first of the passes that only settle."""
    return max(1, settings.n_iterations - max(2, settings.n_iterations // 5))


def _is_ample(model: Params | Settings, n_units: int, n_points: int) -> bool:
    """Whether the model learns as well from fewer updates, or later ones.

    That is known only of a large binary maximum with many rows a unit. Counts may all be small.
    """
    is_ample = _AMPLE_UNITS <= n_units <= n_points / _AMPLE_POINTS_A_UNIT
    is_known = model.rule.exclusive and model.noise.is_steady and not model.prior.is_graded
    return is_ample and is_known


def is_calm(iteration: int, params: Params, n_points: int, gain: float) -> bool:
    """Whether this pass, which gained so many nats a value, lets the next do with few updates."""
    return _is_ample(params, params.n_units, n_points) and iteration >= 2 and abs(gain) < _CALM


def may_be_late(params: Params, n_points: int, n_batches: int, is_first: bool) -> bool:
    """Whether all batches of a pass but the last are `is_late`.

    Units that start alike must part at once. And of two batches, neither would see an update.
    """
    is_due = not is_first and n_batches > _CALM_BATCHES
    return is_due and _is_ample(params, params.n_units, n_points)


def plan(
    iteration: int,
    settings: Settings,
    n_points: int,
    n_units: int,
    least: float = 0,
    is_calm: bool = False,
) -> Plan:
    """`least` is a further bound on the rows of a batch."""
    stage, is_ample = min(iteration, 2), iteration > 0 and _is_ample(settings, n_units, n_points)
    # Parts come out of wholes slowly. So little data, whose passes are cheap, has more updates.
    fewest = max(_FEWEST_BATCHES[-1 if is_ample else stage], min(30, 1e6 / n_points))
    usual = _POINTS_A_UNIT[stage] * n_units
    size = min(usual, n_points / fewest)
    size = max(size, n_points / max(_MANY_POINTS / usual, _MANY_BATCHES))
    size = max(n_points / fewest if is_ample else size, _SMALLEST_BATCH, 1.5 * n_units, least)
    size, decay = (n_points / _CALM_BATCHES, 0.25) if is_calm else (size, 0.5)
    n_batches, settled = stride_for(n_points, size), iteration + 1 - _settling(settings)
    decay = max(decay, 1 - 2 / (n_batches * settled)) if settled > 0 else decay
    return Plan(n_batches, decay, 2.0 if stage < 2 else 0.25)


def is_early(iteration: int, settings: Settings) -> bool:
    """Whether units that are moved after this pass have time to settle."""
    return _settling(settings) - iteration >= 2


def moves_units(iteration: int, settings: Settings) -> bool:
    """Whether units are moved after this pass. Their worth shows only in a second visit."""
    is_due = iteration > 0 and (_settling(settings) - iteration) % 2 == 0
    return settings.refine and is_due and is_early(iteration, settings)


def dispersion(iteration: int, settings: Settings) -> float:
    """That which counts are taken to have at least: SOFT at first, and then less and less."""
    passed = iteration + 1 - min(_SOFT_PASSES, settings.n_iterations // 4)
    return SOFT * 0.25 ** max(passed, 0) * is_early(iteration, settings)


def shortest(iteration: int) -> int:
    """The length of a schedule that moves no unit after this iteration, and then settles."""
    return max(iteration + 3, 5 * (iteration + 1) // 4)


def is_parting(iteration: int, settings: Settings) -> bool:
    """Whether the units may still be alike, as they all are at the start."""
    return iteration < max(min(_PARTING_PASSES, settings.n_iterations // 2), 1)


def thins(iteration: int, settings: Settings) -> bool:
    """Whether needless units go after this pass."""
    is_due = (_settling(settings) - iteration) % 2 == 0
    is_late = iteration + 1 >= settings.n_iterations
    return settings.thin and is_due and not (is_parting(iteration, settings) or is_late)


def review(iteration: int, settings: Settings) -> str | None:
    """How strictly the outliers are looked for after this pass, if at all."""
    n_passes, done = settings.n_iterations, iteration + 1
    if settings.outliers and done in (n_passes * 9 // 20, _settling(settings)):
        return "strict" if done > _PARTING_PASSES else "lenient"
    return "lenient" if settings.outliers and done == max(n_passes // 5, 3) else None


def may_be_last_review(iteration: int, settings: Settings) -> bool:
    """Under `--units auto` any may, since the schedule can be cut short."""
    has_later = any(review(it, settings) for it in range(iteration + 1, settings.n_iterations))
    return bool(review(iteration, settings)) and (settings.is_auto or not has_later)


def most_moves(n_units: int, is_growing: bool = False) -> int:
    """In one round."""
    return max(4, n_units // (3 if is_growing else 8))
