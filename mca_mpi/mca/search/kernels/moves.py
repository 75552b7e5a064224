"""Changes to the state of a row: adding units, and removing them. Gains are in nats."""

import numpy as np

from mca_mpi.compiled.jit import inlined, unwrapped, viewing
from mca_mpi.mca.search.kernels.draws import NONE, perturbation
from mca_mpi.mca.search.kernels.found import enlist, leading
from mca_mpi.mca.search.kernels.row import Row, apply, at_usual_size, join, loss, resized, rest
from mca_mpi.parts.loops import call_join, call_screen


@viewing
def active(row: Row) -> np.ndarray:
    return row.state.units[: row.state.now.count]


@inlined
def _log_odds(row: Row, unit: int) -> float:
    return row.model.log_odds[unit] - perturbation(row.key, unit) / 256


@unwrapped
def refresh(row: Row) -> None:
    """Set the mean and its loss from the active units."""
    state = row.state
    rest(row, state.mean)
    for i in range(state.now.count):
        join(row, state.mean, state.units[i], state.amplitudes[i], state.mean)
    state.now.loss = loss(row, state.mean)


@viewing
def at_best_size(row: Row) -> Row:
    if row.model.size_variance:
        row = resized(row)
        refresh(row)
    return row


@inlined
def gain(row: Row, unit: int) -> float:
    """By how much the log of the joint probability would rise with this unit."""
    trial = row.room.scratch[1]
    join(row, row.state.mean, unit, row.model.amplitudes[unit], trial)
    return row.state.now.loss - loss(row, trial) + _log_odds(row, unit)


@inlined
def _add(row: Row, unit: int, found_gain: float) -> None:
    (units, amplitudes, mean, now), place = row.state, row.state.now.count
    while place and units[place - 1] > unit:
        units[place], amplitudes[place] = units[place - 1], amplitudes[place - 1]
        place -= 1
    units[place], amplitudes[place] = unit, row.model.amplitudes[unit]
    join(row, mean, unit, amplitudes[place], mean)
    now.count += 1
    now.loss -= found_gain - _log_odds(row, unit)


@unwrapped
def remove(row: Row, place: int) -> int:
    """Remove the unit at this place of the state, if there is one. Returns it, or NONE."""
    units, amplitudes, _, now = row.state
    unit = units[place] if 0 <= place < now.count else NONE
    if unit != NONE:
        now.count -= 1
        for i in range(place, now.count):
            units[i], amplitudes[i] = units[i + 1], amplitudes[i + 1]
    refresh(row)
    return unit


@unwrapped
def screen(row: Row, first: int, count: int, length: int) -> int:
    """Add the `length` most promising units from `first` on to `count` candidates. The new count.

    Each is judged by the loss's slope and curvature at the present mean, which is exact for
    Gaussian noise. A positive noise's curvature changes on the way to the new mean, so half as many
    again are added that are best over a part of that way.
    """
    model, room, n_units = row.model, row.room, len(row.model.log_odds)
    more = length // 2 * model.is_positive
    if n_units - first <= length + more + row.state.now.count:
        for unit in range(first, n_units):
            count = enlist(room.candidates, count, active(row), unit)
        return count
    slopes, curvatures = room.scratch[0], room.scratch[1]
    whole, part = room.scores[0], room.scores[1]
    apply(row, model.noise.derivatives, row.state.mean, slopes, curvatures)
    if model.pools_zeros:  # the screen has each unit's total for them, which counts the others too
        curvatures[row.length - 1] = 0
        for j in range(row.length - 1):
            slopes[j] -= slopes[row.length - 1]
    room.scores[:] = 0
    about = row.state.mean, slopes, curvatures, row.size
    of_fields = model.by_column, model.screened, room.places
    call_screen(model.rule.screen, *of_fields, *about, whole, part, len(part), row.length)
    for h in range(first, n_units):
        slope, curvature = whole[h], part[h]
        step = min(max(slope, 0) / (curvature + 1e-30), 1)
        whole[h] = slope - curvature / 2 + model.log_odds[h]
        part[h] = step * (slope - step * curvature / 2) + model.log_odds[h]
    for unit in active(row):
        whole[unit] = part[unit] = -np.inf
    for i in range(length + more):
        best, scores = first, whole if i < length else part
        for h in range(first, n_units):
            best = h if scores[h] > scores[best] else best
        whole[best] = part[best] = -np.inf
        count = enlist(room.candidates, count, active(row), best)
    return count


@unwrapped
def _add_best(row: Row, candidates: np.ndarray) -> float:
    """Add the candidates that gain, best first, up to one past the cap. Returns the whole gain.

    A gain seldom grows as others join, so it is worked out again only when it leads.
    """
    now, gained = row.state.now, 0.0
    for candidate in candidates:
        candidate.latest, candidate.count = candidate.gain, now.count
    while now.count <= row.model.cap:
        best = leading(candidates)
        if best == NONE:
            break
        leader = candidates[best]
        if leader.count == now.count:
            _add(row, leader.unit, leader.latest)
            gained, leader.latest = gained + leader.latest, 0.0
        else:
            leader.latest, leader.count = gain(row, leader.unit), now.count
    return gained


@inlined
def _keep(row: Row, draft: np.ndarray) -> int:
    for i in range(row.state.now.count):
        draft[0, i], draft[1, i] = row.state.units[i], row.state.amplitudes[i]
    return row.state.now.count


@inlined
def _restore(row: Row, draft: np.ndarray, count: int) -> None:
    for i in range(count):
        row.state.units[i], row.state.amplitudes[i] = draft[0, i], draft[1, i]
    row.state.now.count = count
    refresh(row)


@unwrapped
def grow(row: Row, count: int, removed: int) -> float:
    """Add the candidates that help. A `removed` unit is the first of them.

    Returns what that one is worth beyond its best stand-ins. Where the cap allows, the others are
    also tried without it: two of them may replace it together.
    """
    candidates, drafts, rival = row.room.candidates[:count], row.room.drafts, 0.0
    for i in range(count):
        candidates[i].gain = gain(row, candidates[i].unit)
        rival = max(rival, candidates[i].gain if i else 0.0)
    own = candidates[0].gain if removed != NONE else 0.0
    if not 0 < rival <= own or row.state.now.count + 2 > row.model.cap:
        _add_best(row, candidates)
        return max(own - rival, 0.0)
    before = _keep(row, drafts[0])
    without = _add_best(row, candidates[1:])
    other = _keep(row, drafts[1])
    _restore(row, drafts[0], before)
    worth = _add_best(row, candidates) - without
    if worth < 0 and other <= row.model.cap:
        _restore(row, drafts[1], other)
    return max(worth, 0.0)


@unwrapped
def weigh_against_none(row: Row, shortlist: int) -> None:
    """Take the better of no cause, and the state or else one grown at the usual size.

    Where rows have sizes no single move joins the two: a large row without causes may fit better
    than one with only some of its own. The mean must then be set again.
    """
    now = row.state.now
    if row.model.size_variance:
        row, count, now.count = at_usual_size(row), now.count, 0
        refresh(row)
        to_beat, now.count = now.loss, count
        if not count:
            now.holds_size = True
            refresh(row)
            grow(row, screen(row, 0, 0, shortlist), NONE)
            prune(row)
            now.holds_size = False
        refresh(row)
        for unit in active(row):
            to_beat += _log_odds(row, unit)
        now.count *= now.loss < to_beat


@unwrapped
def leave_each_out(row: Row) -> None:
    """Fill `without`: the units after each are joined first, and then those before it."""
    (units, amplitudes, _, now), without, before = row.state, row.room.without, row.room.scratch[1]
    if now.count:
        rest(row, without[now.count - 1])
    for i in range(now.count - 1, 0, -1):
        join(row, without[i], units[i], amplitudes[i], without[i - 1])
    before[: row.width] = 0
    for i in range(1, now.count):
        join(row, before, units[i - 1], amplitudes[i - 1], before)
        call_join(row.model.rule.join, without[i], before, 1.0, without[i], True, row.width)


@unwrapped
def prune(row: Row) -> None:
    """Remove the least useful unit while that raises the joint probability, or past the cap."""
    now = row.state.now
    while now.count:
        leave_each_out(row)
        worst, least = 0, np.inf
        for i in range(now.count):
            worth = loss(row, row.room.without[i]) - now.loss + _log_odds(row, row.state.units[i])
            if worth < least:
                worst, least = i, worth
        if least >= 0 and now.count <= row.model.cap:
            return
        remove(row, worst)
