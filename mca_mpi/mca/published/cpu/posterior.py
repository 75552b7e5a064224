"""From the errors of a point's states to its posterior."""

from functools import cache

import numpy as np

from mca_mpi.compiled.arithmetic import (
    EXP_FLOOR,
    at_least,
    exp,
    fma,
    greatest,
    least,
    lowest_bit,
    maximum,
    minimum,
    to_floats,
    total,
    zero_unless_above,
)
from mca_mpi.compiled.jit import Function, inlined, kernel, unwrapped, variant
from mca_mpi.compiled.vector import LANES, SLAB, WIDE, Vector, load, prefetch, splat, store
from mca_mpi.mca.published.cpu.arrays import Odds, Points, Units
from mca_mpi.mca.published.cpu.rules import join

u64 = np.uint64
_ROUNDING = 2e-7
"""Of the fast errors, relative to the squared norms whose difference they are."""


@unwrapped
def list_states(q: np.ndarray, t: int, begin: int, end: int, limit: float, out: np.ndarray) -> int:
    """List the places from `begin` (a multiple of SLAB) to `end` where `q[t] >= limit`."""
    count = 0
    for k in range(begin, end, SLAB):
        found = at_least(load(q, t * q.shape[1] + k, WIDE), splat(limit, WIDE))
        while found:
            place = k + lowest_bit(found)
            out[count] = place
            count += place < end
            found &= found - 1
    return count


@unwrapped
def state_rows(place: int, units: Units, candidates: np.ndarray, starts: np.ndarray) -> int:
    """Write where the rows of a state's units start in W, and return how many it has."""
    (first, width), members, sizes = units.weights.shape, units.members, units.sizes
    if place < first:
        starts[0] = place * width
        return 1
    s = place - first
    size = int(sizes[s]) if s < len(sizes) else 0
    for i in range(size):
        starts[i] = candidates[members[s, i]] * width
    return size


@inlined
def _state_mean(rule: int, weights: np.ndarray, starts: np.ndarray, size: int, d: int) -> Vector:
    mean = splat(0.0, WIDE)
    for i in range(size):
        mean = join(rule, mean, load(weights, starts[i] + d, WIDE))
    return mean


@unwrapped
def _log_odds(
    errors: np.ndarray, t: int, prior: np.ndarray, precision: float, out: np.ndarray
) -> tuple[float, float]:
    """`out[t]` = prior − precision·(error − least error). Returns that error and the largest."""
    row = t * len(prior)
    lowest = splat(np.inf, WIDE)
    for k in range(0, len(prior), SLAB):
        prefetch(errors, row + len(prior) + k, WIDE)
        prefetch(out, row + len(prior) + k, WIDE)
        lowest = minimum(lowest, load(errors, row + k, WIDE))
    reference = least(lowest)
    highest = splat(-np.inf, WIDE)
    for k in range(0, len(prior), SLAB):
        excess = load(errors, row + k, WIDE) - reference
        odds = fma(excess, -min(precision, 1e30), load(prior, k, WIDE))
        store(out, row + k, odds)
        highest = maximum(highest, odds)
    return np.float64(reference), np.float64(greatest(highest))


@cache
def normalise(rule: int) -> Function:
    """The kernel that fills q, and `summary` (2, n): log Σ exp(prior − precision·error), ⟨error⟩.

    Where the noise is so small that the rounding of the fast errors would show, likely states are
    evaluated anew.
    """

    def normalise(units: Units, points: Points, model: Odds, summary: np.ndarray) -> None:
        (weights, _, members, sizes), (prior, differ, precision, magnitudes) = units, model
        y, observed, candidates, errors, q, listed, starts = points
        first, width = weights.shape
        n_places = len(prior)
        for t in range(len(q)):
            if differ:
                for s in range(len(sizes)):
                    odds = np.float32(0)
                    for i in range(sizes[s]):
                        odds += prior[np.uint32(candidates[t, members[s, i]])]
                    prior[u64(first + s)] = odds
            reference, top = _log_odds(errors, t, prior, precision, q)
            rounding = _ROUNDING * magnitudes[t]
            if rounding * precision > 2e-3 or rounding > 2e-5 * reference:
                limit = top - 16 - 40 * rounding * precision
                for i in range(list_states(q, t, 0, first + len(sizes), limit, listed)):
                    size = state_rows(listed[i], units, candidates[t], starts)
                    error = splat(0.0, WIDE)
                    for d in range(0, width, SLAB):
                        miss = _state_mean(rule, weights, starts, size, d) - load(
                            y, t * width + d, WIDE
                        )
                        if len(observed):
                            miss = miss * load(observed, t * width + d, WIDE)
                        error = fma(miss, miss, error)
                    errors[t, listed[i]] = total(error)
                reference, top = _log_odds(errors, t, prior, precision, q)
            row = t * n_places
            mass, weighted = splat(0.0, 2), splat(0.0, 2)
            for k in range(row, row + n_places, 2 * LANES):
                odds_ = load(q, k, 2) - top
                if not at_least(odds_, splat(EXP_FLOOR, 2)):
                    store(q, k, splat(0.0, 2))
                    continue
                p = exp(odds_)
                store(q, k, p)
                mass = mass + p
                weighted = fma(p, load(errors, k, 2), weighted)
            norm = np.float64(total(mass))
            for k in range(row, row + n_places, SLAB):
                store(q, k, load(q, k, WIDE) * (1 / norm))
            summary[0, t] = top + np.log(norm) - precision * reference
            summary[1, t] = total(weighted) / norm

    return variant(normalise, rule)


@inlined
def _are_many(q: np.ndarray, begin: int, count: int, limit: float) -> bool:
    found = splat(0.0, WIDE)
    for s in range(begin, begin + count, SLAB):
        found = found + zero_unless_above(1.0, load(q, s, WIDE), limit)
    return total(found) > count / 8


@kernel
def marginalise(units: Units, points: Points, masks: np.ndarray, marginals: np.ndarray) -> None:
    """`marginals` (n, Hp): q(s_h = 1), to within 1e-6.

    `masks` has a bit for each slot of a state, and is empty if the slots are too many for that.
    """
    members, sizes = units.members, units.sizes
    candidates, q, listed = points.candidates, points.q, points.listed
    first = marginals.shape[1]
    negligible = 1e-7 / (1 + len(sizes))
    shares = np.empty(candidates.shape[1])
    for t in range(len(q)):
        for h in range(0, first, SLAB):
            store(marginals, t * first + h, load(q, t * q.shape[1] + h, WIDE))
        row = t * q.shape[1] + first
        if _are_many(q, row, len(masks), negligible):
            for slot in range(len(shares)):
                share = splat(0.0, WIDE)
                for k in range(0, len(masks), SLAB):
                    held = to_floats(load(masks, k, WIDE) & (1 << slot))
                    share = fma(held, load(q, row + k, WIDE), share)
                shares[slot] = total(share) / (1 << slot)
        else:
            shares[:] = 0
            for i in range(list_states(q, t, first, first + len(sizes), negligible, listed)):
                s, mass = u64(listed[i] - first), q[t, u64(listed[i])]
                for j in range(sizes[s]):
                    shares[members[s, j]] += mass
        for slot in range(len(shares)):
            h = candidates[t, slot]
            marginals[t, h] = min(1.0, marginals[t, h] + shares[slot])


@cache
def means(rule: int) -> Function:
    """The kernel that writes the posterior mean of each noise-free point, (n, Dp)."""

    def means(units: Units, points: Points, means: np.ndarray) -> None:
        weights, sizes = units.weights, units.sizes
        candidates, q, listed, starts = points.candidates, points.q, points.listed, points.starts
        first, width = weights.shape
        negligible = 1e-5 / q.shape[1]
        for t in range(len(q)):
            means[t] = 0
            for i in range(list_states(q, t, 0, first + len(sizes), negligible, listed)):
                size = state_rows(listed[i], units, candidates[t], starts)
                for d in range(0, width, SLAB):
                    mean = _state_mean(rule, weights, starts, size, d)
                    at = t * width + d
                    store(means, at, fma(mean, q[t, listed[i]], load(means, at, WIDE)))

    return variant(means, rule)
