"""Adding, removing and swapping a row's units. Each gain is first foreseen, and then settled."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, unwrapped
from mca_mpi.compiled.portable import dot, exp, log
from mca_mpi.mca.search.graded import contest, projected, screen
from mca_mpi.mca.search.graded.settle import (
    Fit,
    Slabs,
    direction,
    log_odds,
    log_size,
    multiply,
    settle,
)
from mca_mpi.mca.search.kernels.draws import NONE
from mca_mpi.mca.search.kernels.moves import leave_each_out
from mca_mpi.mca.search.kernels.row import Row, apply, field, join, loss
from mca_mpi.parts.loops import call_join

_MOST_MOVES = 200
_NEAR, _NEAR_IF_HOPELESS = 0.05, 0.2
"""The change in an amplitude below which a contest is not held again."""


class Effort(NamedTuple):
    shortlist: int
    """Of the screen."""
    margin: float
    """A move is tried unless it is foreseen to lose this many nats."""
    tries: int
    """The failures after which a state is taken to be the best."""
    is_exact: bool
    """Whether the screen of many projected units takes more than a glance."""
    finds_worth: bool = True
    """Whether each active unit's best stand-in is looked for, even if it is too poor to try."""


@unwrapped
def _with_slab(
    row: Row, slabs: Slabs, fit: Fit, unit: int, slope: float, curvature: float, bar: float
) -> tuple[float, float]:
    """A unit's gain and amplitude t, if the likelihood rises by slope·t − curvature·t²/2.

    Where the gain cannot reach the `bar`, a bound will do for it, and a guess for t.
    """
    centre, of_size, typical = fit.size[0], fit.size[1], fit.size[2]
    free = slope * slope / (2 * curvature + 1e-300)
    for_plus = slabs.log_odds[unit, 0] + free * (slope > 0)
    sign = 1.0 if for_plus >= slabs.log_odds[unit, 1] + free * (slope < 0) else -1.0
    slope, odds = slope * sign, log_odds(row, slabs, unit, sign)
    t = min(1 / math.sqrt(curvature + 1e-300), typical)
    t = min(max(t, slope / (curvature + 1e-9 / (typical * typical))), 1e6 * typical)
    if odds + free * (slope > 0) < bar:
        return odds + free * (slope > 0), sign * t
    precision, off = 1 / (1 / slabs.precisions[unit] + 1 / of_size), log(t) - centre
    for _ in range(2):
        bend = curvature * t * t + precision + max(-slope * t, 0.0)
        t *= max(1 + (t * (slope - curvature * t) - precision * off) / bend, 0.2)
        off = log(t) - centre
    occam = log(1 + curvature * t * t / precision)
    return t * (slope - curvature * t / 2) - (precision * off * off + occam) / 2 + odds, sign * t


@inlined
def _note(fit: Fit, count: int, leaves: int, comes: int, gain: float, amplitude: float) -> int:
    move = fit.moves[count]
    move.leaves, move.comes, move.gain, move.amplitude = leaves, comes, gain, amplitude
    move.is_tried = False
    return count + 1


@unwrapped
def _list_removals(row: Row, slabs: Slabs, fit: Fit) -> int:
    """Wald's test of each active unit. Returns the place of the weakest.

    The first three `vectors` get the slope and the curvature of the likelihood in each amplitude at
    0, and what the unit's prior adds to the evidence.
    """
    (units, amplitudes, _, now), weakest = row.state, 0
    size, of_size = log_size(row, slabs, fit)
    fit.size[0], fit.size[1], fit.size[2] = size, of_size, exp(size)
    if not (slabs.additive or now.is_projected):
        leave_each_out(row)
    for i in range(now.count):
        own, variance, t = slabs.precisions[units[i]], fit.covariance[i, i], amplitudes[i]
        precision, pull = own - own * own / of_size, own * (fit.logs[i] - size)
        curvature = max(1 / variance - precision, 0.0)
        of_prior = log_odds(row, slabs, units[i], t) - pull * pull / (2 * precision)
        of_prior += log(variance * precision) / 2
        worth = curvature / 2 + pull
        if not slabs.additive and now.is_projected:
            worth = slabs.projection.tallies[2, i]
        elif not slabs.additive:
            worth = loss(row, row.room.without[i]) - now.loss
        fit.vectors[0, i], fit.vectors[1, i] = (pull + curvature) / t, curvature / (t * t)
        fit.vectors[2, i] = of_prior
        _note(fit, i, i, NONE, -worth - of_prior, 0.0)
        weakest = i if fit.moves[i].gain > fit.moves[weakest].gain else weakest
    return weakest


@unwrapped
def _overlaps(row: Row, slabs: Slabs, fit: Fit, unit: int) -> float:
    """The curvature in the unit's amplitude. `vectors[3]` gets that shared with each active log."""
    (units, amplitudes, _, now), weights, weighted = row.state, field(row, unit), fit.values[0]
    if now.is_projected:
        for i in range(now.count):
            it = slabs.projection
            shown = 1.0 if slabs.additive else it.tallies[1, i] / (it.norms[units[i]] + 1e-300)
            fit.vectors[3, i] = amplitudes[i] * shown * it.gram[units[i], unit]
        return np.float64(slabs.projection.norms[unit])
    multiply(fit.curvatures, weights, weighted, row.width)
    for i in range(now.count):
        shared = dot(weighted, direction(row, slabs, fit, i), row.width)
        fit.vectors[3, i] = amplitudes[i] * shared
    return dot(weighted, weights, row.width)


@unwrapped
def _list_summed(
    row: Row, slabs: Slabs, fit: Fit, unit: int, count: int, bar: float
) -> tuple[int, float]:
    """The score test of an idle unit, with the active ones projected out; and its best swap."""
    (_, amplitudes, _, now), weights, shared = row.state, field(row, unit), fit.vectors[3]
    whole = curvature = _overlaps(row, slabs, fit, unit)
    if now.is_projected:
        slope = projected.slope(row, slabs.projection, unit)
    else:
        slope = dot(fit.slopes, weights, row.width)
    partner, handed, most = NONE, 0.0, 0.0
    for i in range(now.count):
        share = 0.0  # of amplitude i that each unit of the new one takes over
        for j in range(now.count):
            share += fit.covariance[i, j] * shared[j]
        curvature, share = curvature - share * shared[i], share * amplitudes[i]
        slope_there, curvature_there = fit.vectors[0, i] * share, fit.vectors[1, i] * share * share
        if curvature_there > most and (slope_there > 0 or slabs.log_odds[unit, 1] > -1e9):
            partner, handed, most = i, share, curvature_there
    curvature = max(curvature, 1e-9 * whole)
    if partner != NONE:
        about = slope + handed * fit.vectors[0, partner], curvature + most
        gain, amplitude = _with_slab(
            row, slabs, fit, unit, *about, fit.bars[partner] - fit.moves[partner].gain
        )
        count = _note(fit, count, partner, unit, gain + fit.moves[partner].gain, amplitude)
    rise = slope / row.model.totals[unit] if row.model.pools_zeros else 0.0
    if rise > 0.1:  # The likelihood of counts is a log, which a parabola at 0 would cut short.
        bent = 2 * (log(1 + rise) - rise / (1 + rise)) / (rise * rise)
        slope, curvature = slope * bent * (1 + rise), curvature * bent
    gain, amplitude = _with_slab(row, slabs, fit, unit, slope, curvature, bar)
    return _note(fit, count, NONE, unit, gain, amplitude), gain


@unwrapped
def _challenge(row: Row, fit: Fit, unit: int, t: float, leaves: int) -> tuple[float, float]:
    """The slope and the curvature in an idle unit's amplitude. `values[0]` gets the mean."""
    trial, slopes, curvatures, own = fit.values[0], fit.values[1], fit.values[2], fit.values[3]
    join(row, row.state.mean if leaves == NONE else row.room.without[leaves], unit, t, trial)
    apply(row, row.model.noise.derivatives, trial, slopes, curvatures)
    call_join(row.model.rule.slope, trial, field(row, unit), t, own, 0, row.width)
    slope = dot(slopes, own, row.width)
    multiply(curvatures, own, slopes, row.width)
    return slope, dot(slopes, own, row.width)


@unwrapped
def _tuned(
    row: Row, slabs: Slabs, fit: Fit, leaves: int, unit: int, t: float, bar: float
) -> tuple[float, float]:
    """The gain of an idle unit taking this place, or NONE, and its amplitude, from `t`.

    It lacks what the prior of the unit that leaves had added.
    """
    it, is_projected, gain, saved = slabs.projection, row.state.now.is_projected, 0.0, 0.0
    for _ in range(2):
        if is_projected:
            slope, curvature, saved = contest.challenge(it.contest, it.fields[unit], t, leaves)
            saved -= 0.0 if leaves == NONE else it.tallies[2, leaves]
        else:
            slope, curvature = _challenge(row, fit, unit, t, leaves)
        at_zero, before = saved - t * (slope + curvature * t / 2), t
        least = bar - at_zero if is_projected else -np.inf
        gain, t = _with_slab(row, slabs, fit, unit, slope + curvature * t, curvature, least)
        is_near = abs(t - before) < (_NEAR_IF_HOPELESS if gain < least else _NEAR) * abs(t)
        gain += at_zero
        if is_near and is_projected:
            break
    return gain if is_projected else gain + (row.state.now.loss - loss(row, fit.values[0])), t


@unwrapped
def _list_joined(
    row: Row, slabs: Slabs, fit: Fit, unit: int, count: int, bar: float, may_swap: bool
) -> tuple[int, float]:
    """Under other rules: an idle unit beside the active ones, and for the one it overlaps."""
    whole, weights, mean = _overlaps(row, slabs, fit, unit), field(row, unit), row.state.mean
    if row.state.now.is_projected:
        first = _with_slab(
            row, slabs, fit, unit, projected.product(slabs.projection, unit), whole, np.inf
        )[1]
    else:
        alone = dot(fit.slopes, weights, row.width) + dot(fit.values[0], mean, row.width)
        first = _with_slab(row, slabs, fit, unit, alone, whole, -np.inf)[1]
    partner, most = NONE, screen.OVERLAP * whole
    for i in range(row.state.now.count if may_swap else 0):
        overlap = fit.vectors[3, i] * fit.vectors[3, i] * fit.covariance[i, i]
        partner, most = (i, overlap) if overlap > most else (partner, most)
    if partner != NONE:
        paid = fit.vectors[2, partner]
        gain, amplitude = _tuned(row, slabs, fit, partner, unit, first, fit.bars[partner] + paid)
        count = _note(fit, count, partner, unit, gain - paid, amplitude)
    if bar == np.inf:
        return _note(fit, count, NONE, unit, -np.inf, first), -np.inf
    gain, amplitude = _tuned(row, slabs, fit, NONE, unit, first, bar)
    return _note(fit, count, NONE, unit, gain, amplitude), gain


@unwrapped
def _list_moves(row: Row, slabs: Slabs, fit: Fit, effort: Effort) -> int:
    """A move matters if it may be tried, or if it tells best what an active unit is worth."""
    n_candidates = screen.shortlist(row, slabs, fit, effort.shortlist, effort.is_exact)
    weakest, count = _list_removals(row, slabs, fit), row.state.now.count
    is_full = count == row.model.cap
    is_rough = row.state.now.is_projected and projected.is_rough(slabs.projection, effort.is_exact)
    for i in range(count):
        fit.bars[i] = (
            min(fit.moves[i].gain, -effort.margin) if effort.finds_worth else -effort.margin
        )
    for i in range(n_candidates):
        unit, first = row.room.candidates[i].unit, count
        bar = fit.bars[weakest] - fit.moves[weakest].gain if is_full else -effort.margin
        may_join = may_swap = True
        if is_rough:
            may_join, may_swap = screen.chances(row, slabs, fit, unit, bar)
        if not (may_join or may_swap):
            continue
        if slabs.additive:
            count, gain = _list_summed(row, slabs, fit, unit, count, bar)
        else:
            bar = bar if may_join else np.inf
            count, gain = _list_joined(row, slabs, fit, unit, count, bar, may_swap)
        if is_full:  # it can only take a place
            last = fit.moves[count - 1]
            last.leaves, last.gain = weakest, gain + fit.moves[weakest].gain
            count -= count - first == 2 and fit.moves[first].leaves == weakest
        for move in fit.moves[first:count]:
            fit.bars[move.leaves] = min(max(fit.bars[move.leaves], move.gain), -effort.margin)
    return count


@unwrapped
def _try(row: Row, slabs: Slabs, fit: Fit, n_kept: int, number: int) -> float:
    """Settle the kept state after this move, or as it is for NONE."""
    (units, amplitudes, _, now), move = row.state, fit.moves[max(number, 0)]
    leaves, comes = (NONE, NONE) if number == NONE else (move.leaves, move.comes)
    now.count = 0
    for i in range(n_kept):
        units[now.count], amplitudes[now.count] = fit.kept_units[i], fit.kept_amplitudes[i]
        now.count += i != leaves
    units[now.count], amplitudes[now.count] = comes, move.amplitude
    now.count += comes != NONE
    evidence = settle(row, slabs, fit)
    if number != NONE:
        for i in range(n_kept):
            fit.outcomes[number, i] = 0.0 if i == leaves else amplitudes[i - (NONE < leaves < i)]
        last, move.is_tried = max(now.count - 1, 0), True
        move.amplitude, move.variance = amplitudes[last], fit.covariance[last, last]
    return evidence


@unwrapped
def improve(row: Row, slabs: Slabs, fit: Fit, effort: Effort) -> tuple[float, int]:
    """Make moves until none gains. Returns the evidence, and the number of the state's `moves`."""
    best, (units, amplitudes, _, now) = settle(row, slabs, fit), row.state
    for _ in range(_MOST_MOVES):
        n_kept, n_moves, failures = now.count, _list_moves(row, slabs, fit, effort), 0
        for i in range(n_kept):
            fit.kept_units[i], fit.kept_amplitudes[i] = units[i], amplitudes[i]
        while True:
            leader, highest = NONE, -effort.margin
            for i in range(n_moves if failures < effort.tries else 0):
                if fit.moves[i].gain > highest and not fit.moves[i].is_tried:
                    leader, highest = i, fit.moves[i].gain
            if leader == NONE:
                return _try(row, slabs, fit, n_kept, NONE) if failures else best, n_moves
            found = _try(row, slabs, fit, n_kept, leader)
            if found > best + slabs.tolerance:
                best = found
                break
            fit.moves[leader].gain, failures = min(found - best, 0.0), failures + 1
    return best, 0
