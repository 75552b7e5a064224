"""The sum rule's kernels. With G = W·Wᵀ, a state's error follows from those of its single units."""

import numpy as np

from mca_mpi.compiled.arithmetic import add_on_grid, fma, maximum, minimum, odd, total, widen
from mca_mpi.compiled.jit import kernel
from mca_mpi.compiled.vector import LANES, SLAB, WIDE, load, splat, store
from mca_mpi.mca.published.cpu.arrays import Limits, Points, Sums, Units
from mca_mpi.mca.published.cpu.posterior import list_states, state_rows

u64 = np.uint64


@kernel
def fill_overlaps(weights: np.ndarray, out: np.ndarray) -> None:
    """`out` (H, Hp) = 2·G: what two units' error has beyond their single errors, less ‖y‖²."""
    width = weights.shape[1]
    for first in range(0, len(out), 8):
        for k in range(min(first + 8, len(out))):
            for h in range(max(first, k), min(first + 8, len(out))):
                products = splat(0.0, WIDE)
                for d in range(0, width, SLAB):
                    one, other = (
                        load(weights, h * width + d, WIDE),
                        load(weights, k * width + d, WIDE),
                    )
                    products = fma(one, other, products)
                out[h, k] = out[k, h] = 2 * total(products)


@kernel
def state_errors(units: Units, points: Points, overlaps: np.ndarray) -> None:
    """Each multi-unit state's error, from that of the state which lacks its last slot."""
    (first, _), members, sizes = units.weights.shape, units.members, units.sizes
    n_candidates = points.candidates.shape[1]
    pairs, steps = np.empty((n_candidates, n_candidates)), np.empty(n_candidates)
    latest = np.empty(members.shape[1] + 1)
    for t in range(len(points.y)):
        chosen, errors = points.candidates[t], points.errors[t]
        empty = np.float64(errors[first + len(sizes)])
        for i in range(n_candidates):
            steps[i] = errors[chosen[i]] - empty
            for j in range(i):
                pairs[i, j] = overlaps[chosen[i], chosen[j]]
        for s in range(len(sizes)):
            size = np.int64(sizes[s])
            last = members[s, u64(size - 1)]
            error = steps[last] + (
                latest[u64(size - 1)] if size > 2 else empty + steps[members[s, 0]]
            )
            for i in range(size - 1):
                error += pairs[last, members[s, u64(i)]]
            latest[u64(size)] = errors[u64(first + s)] = error


@kernel
def add_pairs(units: Units, points: Points, signs: np.ndarray, limits: Limits, sums: Sums) -> None:
    """Add the multi-unit states whose q is at least its limit to Σ⟨s·sᵀ⟩.

    Their mass joins that of their units' own states in q, which then holds the marginals.
    """
    (first, _), members, sizes, q = units.weights.shape, units.members, units.sizes, points.q
    n_candidates, offset = points.candidates.shape[1], sums.offset
    both = np.empty((n_candidates, n_candidates))
    for t in range(len(signs)):
        if signs[t] == 0:
            continue
        both[:], chosen = 0, points.candidates[t]
        for listed in range(
            list_states(q, t, first, first + len(sizes), limits.multi, points.listed)
        ):
            place = points.listed[listed]
            slots = members[place - first, : sizes[place - first]]
            for i in range(len(slots)):
                for j in range(i + 1):
                    both[slots[i], slots[j]] += q[t, place]
        for i in range(n_candidates):
            q[t, chosen[i]] += both[i, i]
            for j in range(i if both[i, i] else 0):
                sums.denominators[chosen[i], chosen[j]] += signs[t] * (both[i, j] + offset - offset)


@kernel
def add_unobserved(
    units: Units, points: Points, signs: np.ndarray, limits: Limits, sums: Sums
) -> None:
    """Add ⟨s·y⟩ of the missing values, each of which is expected at its state's mean.

    That is EM over these values too, and leaves one system for all columns.
    """
    (first, width), weights, starts = units.weights.shape, units.weights, points.starts
    for t in range(len(signs)):
        stop = first + len(units.sizes) if signs[t] != 0 else 0
        for listed in range(list_states(points.q, t, 0, stop, limits.single, points.listed)):
            place = points.listed[listed]
            if place >= first and points.q[t, place] < np.float32(limits.multi):
                continue
            size = state_rows(place, units, points.candidates[t], starts)
            mass = odd(signs[t] * np.float64(points.q[t, place]))
            for d in range(0, width, 2 * LANES):
                mean = splat(0.0, 2)
                for i in range(size):
                    mean = mean + load(weights, starts[i] + d, 2)
                mean = maximum(minimum(mean, 2.0), -2.0)  # so that the sums stay on their grid
                values = widen(mean * (1.0 - load(points.observed, t * width + d, 2)))
                for i in range(size):
                    old = load(sums.numerators, starts[i] + d, 2)
                    store(
                        sums.numerators, starts[i] + d, add_on_grid(old, values, mass, sums.offset)
                    )
