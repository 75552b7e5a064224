"""Which idle units are worth a closer look."""

import numpy as np

from mca_mpi.compiled.columns import weighted_sums
from mca_mpi.compiled.jit import unwrapped
from mca_mpi.compiled.lines import INTS, fill, greatest, load, maximum, where_above
from mca_mpi.mca.search.graded import projected
from mca_mpi.mca.search.graded.settle import MOST_CANDIDATES, Fit, Slabs, log_odds
from mca_mpi.mca.search.kernels.found import enlist
from mca_mpi.mca.search.kernels.moves import active
from mca_mpi.mca.search.kernels.row import Row

OVERLAP = 0.1
"""The squared cosine from which a unit that hides others may stand in for one."""
_BARRED = -(2**31)
_BENEFIT, _LEAST_OWN = 1.2, 0.02
"""Of the doubt, as a factor on a rough gain; and the share of a field that no others have."""


@unwrapped
def _likenesses(row: Row, slabs: Slabs, fit: Fit, is_exact: bool) -> None:
    """Into the first `scores`: how like the residual each unit's field is."""
    model, room, scores, squares = row.model, row.room, row.room.scores[0], row.room.scores[1]
    if row.state.now.is_projected:
        projected.slopes(row, slabs.projection, is_exact, room.scores)
    else:
        slopes, curvatures, last = fit.singles[0], fit.singles[1], row.length - 1
        of_zeros = fit.slopes[last] if model.pools_zeros else 0.0
        for d in range(row.length):
            slopes[d], curvatures[d] = fit.slopes[d] - of_zeros, fit.curvatures[d]
        slopes[last] = fit.slopes[last]  # there stands each unit's total for the pooled zeros
        weighted_sums(model.by_column, room.places, fit.singles, row.length, room.scores)
    for h in range(len(slabs.precisions)):
        score = scores[h] * model.screened[h] / np.sqrt(squares[h] + np.float32(1e-30))
        scores[h] = abs(score) if slabs.either_sign[h] else score


@unwrapped
def shortlist(row: Row, slabs: Slabs, fit: Fit, length: int, is_exact: bool) -> int:
    """List the idle units whose fields are most like the residual, and some like active ones."""
    room, keys, n_units = row.room, row.room.scores[0].view(np.int32), len(slabs.precisions)
    _likenesses(row, slabs, fit, is_exact)
    of_unit, count, last = np.int32(1023 if n_units < 1024 else 65535), 0, -_BARRED - 1
    for h in range(len(keys)):  # a score's leading bits, in its order, and then the unit
        key = np.int32(keys[h] ^ (keys[h] >> 31) & 0x7FFFFFFF)
        keys[h] = key & ~of_unit | np.int32(h) if h < n_units else _BARRED
    for unit in active(row):
        keys[unit] = _BARRED
    while count < min(length, n_units - row.state.now.count):
        below = fill(_BARRED)
        for h in range(0, n_units, INTS):
            below = maximum(below, where_above(last, load(keys, h), load(keys, h), _BARRED))
        last = greatest(below)
        room.candidates[count].unit, count = last & of_unit, count + 1
    for i in range(min(row.state.now.count, length // 2, MOST_CANDIDATES - length)):
        unit = row.state.units[(row.key + i) % row.state.now.count]
        count = enlist(room.candidates, count, active(row), slabs.alike[unit])
    return count


@unwrapped
def chances(row: Row, slabs: Slabs, fit: Fit, unit: int, bar: float) -> tuple[bool, bool]:
    """Whether at a glance an idle unit may gain the `bar` beside the others, and replace one."""
    it, (units, amplitudes, _, now) = slabs.projection, row.state
    slope, inverse, own = np.float64(it.rough[unit]), 1 / (it.norms[unit] + 1e-300), 1.0
    for i in range(now.count):
        slope -= amplitudes[i] * it.gram[units[i], unit]
    likelier_sign = 1.0 if slabs.log_odds[unit, 0] > slabs.log_odds[unit, 1] else -1.0
    odds, may_swap = log_odds(row, slabs, unit, likelier_sign), False
    for i in range(now.count):
        shared = it.gram[units[i], unit]
        along = shared / (it.norms[units[i]] + 1e-300)
        freed, overlap = slope + amplitudes[i] * along * it.tallies[1, i], along * shared * inverse
        gain = _BENEFIT * freed * freed * inverse / 2 + odds + fit.moves[i].gain
        may_swap, own = may_swap | ((overlap > OVERLAP) & (gain >= fit.bars[i])), own - overlap
    own = max(own, _LEAST_OWN) if slabs.additive else 1.0
    return _BENEFIT * slope * slope * inverse / 2 >= (bar - odds) * own, may_swap
