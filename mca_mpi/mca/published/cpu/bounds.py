"""Errors of the few states that matter, for a maximum of non-negative weights.

At a pixel, a state's mean is the largest candidate's weight if it holds that one, else the second
largest's if it holds that, and else lies between the least and the third largest. Summed over the
pixels, this gives a lower bound on its error that is quadratic in the state, and so costs one
addition a state. States whose bound leaves them a chance are evaluated in `coarse` values, and
those that still have one in float32.

A state's cost is its error less its log odds, in units of the error.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled import quads
from mca_mpi.compiled.arithmetic import fma, larger, least, minimum, to_floats, total
from mca_mpi.compiled.jit import inlined, kernel, unwrapped
from mca_mpi.compiled.vector import (
    LANES,
    SLAB,
    WIDE,
    Vector,
    aligned_zeros,
    load,
    padded,
    prefetch,
    splat,
    store,
)
from mca_mpi.mca.published.cpu import coarse
from mca_mpi.mca.published.cpu.arrays import SLOTS, UNUSED, Odds, Points, Units
from mca_mpi.mca.published.cpu.choice import list_up_to, lowest_of
from mca_mpi.mca.published.cpu.posterior import state_rows
from mca_mpi.mca.published.states import multi_unit_states

NEGLIGIBLE = 18.0
"""Nats below the likeliest state, from where on a state counts as impossible: q < 2e-8."""
_ROW = SLOTS // LANES


class Tree(NamedTuple):
    """The states as children of their P parents, with a row of `SLOTS` for each parent."""

    parents: np.ndarray  # (P, 3): offsets into `additions`, `couplings` and `costs`
    children: np.ndarray  # (P · SLOTS,): the state with that slot added
    closed: np.ndarray  # (SLOTS, SLOTS): infinite up to the last slot, and beyond the candidates


class Room(NamedTuple):
    """At a pixel, s is the miss of the second largest candidate, and r the least of the rest."""

    sums: np.ndarray  # (Q,): s + r
    differences: np.ndarray  # (Q / LANES, slots, LANES): s − r, for the slots of the two largest
    alone: np.ndarray  # (SLOTS, LANES): each slot's bound without the others
    table: np.ndarray  # (SLOTS + 1, SLOTS): Σ s² − r² where two slots are the largest; `alone`
    couplings: np.ndarray  # (SLOTS, SLOTS): what a pair adds to a cost
    additions: np.ndarray  # (γ, SLOTS): what each slot adds to the parent at each depth
    costs: np.ndarray  # (P + 1) · SLOTS, of which the last row is for single slots
    singles: np.ndarray  # (Hp,): their costs
    penalties: np.ndarray  # (SLOTS,): each slot's share of a cost
    starts: np.ndarray  # (H′,): where its coarse row begins


@lru_cache(maxsize=4)
def make_tree(n_candidates: int, max_active: int) -> Tree:
    states = multi_unit_states(n_candidates, max_active)
    sets = [
        tuple(row[:size]) for row, size in zip(states.members.tolist(), states.sizes, strict=True)
    ]
    number = {parent: row for row, parent in enumerate(sorted({state[:-1] for state in sets}))}
    children = np.zeros(len(number) * SLOTS, np.uint32)
    children[[number[state[:-1]] * SLOTS + state[-1] for state in sets]] = range(len(sets))
    parents = SLOTS * np.array(
        [(len(it) - 1, it[-1], number.get(it[:-1], len(number))) for it in number]
    )
    parents[:, 2] += [it[-1] for it in number]
    slots = np.arange(SLOTS)
    closed = np.where((slots <= slots[:, None]) | (slots >= n_candidates), np.inf, 0)
    return Tree(parents.astype(np.uint32), children, closed.astype(np.float32))


def make_room(tree: Tree, units: Units, n_candidates: int) -> Room:
    (n_units, width), slots = units.weights.shape, -(-n_candidates // 4) * 4
    costs = aligned_zeros(padded(len(tree.children) + SLOTS))
    costs[:] = np.inf
    return Room(
        aligned_zeros(width // 4, np.int32),
        aligned_zeros((width // SLAB, slots, LANES), np.int32),
        aligned_zeros((SLOTS, LANES), np.int32),
        aligned_zeros((SLOTS + 1, SLOTS), np.int32),
        aligned_zeros((SLOTS, SLOTS)),
        aligned_zeros((units.members.shape[1], SLOTS)),
        costs,
        aligned_zeros(n_units),
        aligned_zeros(SLOTS),
        np.zeros(n_candidates, np.int64),
    )


@inlined
def _miss(weights: Vector, values: Vector) -> Vector:
    return quads.magnitude(quads.subtract(weights, values))


@inlined
def _tabulate(
    rows: np.ndarray, y: np.ndarray, room: Room, soon: tuple[np.ndarray, np.ndarray]
) -> int:
    """Fill the table, and return Σ r². The two float32 rows `soon` are fetched meanwhile."""
    sums, differences, alone, table, starts = *room[:4], room.starts
    slots, base = differences.shape[1], splat(0, 1)
    for slot in range(0, slots, 4):
        store(alone, slot * LANES, splat(0, 4))
    for d in range(0, len(y), LANES):
        first = second = third = splat(0x80808080, 1)
        lowest = splat(0x7F7F7F7F, 1)
        for start in starts:
            w = load(rows, start + d, 1)
            lowest = quads.minimum(lowest, w)
            third = quads.maximum(third, quads.minimum(second, w))
            second = quads.maximum(second, quads.minimum(first, w))
            first = quads.maximum(first, w)
        values = load(y, d, 1)
        nearest = quads.minimum(quads.maximum(values, lowest), third)
        s, r = _miss(second, values), _miss(nearest, values)
        base, step = quads.add_products(base, r, r), quads.subtract(s, r)
        store(sums, d, quads.add(s, r))
        for slot in range(len(starts)):
            w = load(rows, starts[slot] + d, 1)
            store(differences, d * slots + slot * LANES, quads.where_above(w, third, step, 0))
            miss = quads.where_above(w, third, _miss(w, values), r)
            store(alone, slot * LANES, quads.add_products(load(alone, slot * LANES, 1), miss, miss))
    fetched = 0
    for others in range(0, slots, 4):
        quads.store_totals(table, SLOTS * SLOTS + others, load(alone, others * LANES, 4))
        for slot in range(min(others + 3, len(starts) - 1)):
            if fetched < 4 * len(y):
                prefetch(soon[0], fetched, 5)
                prefetch(soon[1], fetched, 5)
                fetched += 5 * LANES
            both = splat(0, 4)
            for d in range(0, len(y), LANES):
                at = d * slots
                own = quads.where_set(load(differences, at + slot * LANES, 1), load(sums, d, 1))
                both = quads.add_products(both, own, load(differences, at + others * LANES, 4))
            quads.store_totals(table, slot * SLOTS + others, both)
    return total(base)


@inlined
def _bound(tree: Tree, room: Room, unit: float, base: int, hidden: float) -> float:
    """Fill `costs` with the bounds, from a table in multiples of `unit`. Returns the least."""
    table, additions, costs, singles = room.table, room.additions, room.costs, len(tree.children)
    alone = to_floats(load(table, SLOTS * SLOTS, _ROW) - base)
    adds, lowest = fma(alone, unit, load(room.penalties, 0, _ROW)), splat(np.inf, _ROW)
    store(additions, 0, adds)
    store(costs, singles, adds + (base * unit + hidden))
    for last in range(len(room.starts)):
        shared = to_floats(load(table, last * SLOTS, _ROW))
        store(
            room.couplings, last * SLOTS, fma(shared, -unit, load(tree.closed, last * SLOTS, _ROW))
        )
    for row in range(len(tree.parents)):
        above, last, place = tree.parents[row, 0], tree.parents[row, 1], tree.parents[row, 2]
        adds = load(additions, above, _ROW) + load(room.couplings, last, _ROW)
        store(additions, above + SLOTS, adds)
        bounds = adds + costs[place]
        store(costs, row * SLOTS, bounds)
        lowest = minimum(lowest, bounds)
    store(costs, singles, splat(np.inf, _ROW))
    return least(lowest)


@inlined
def _penalty(slots: np.ndarray, room: Room) -> np.float32:
    penalty = np.float32(0)
    for slot in slots:
        penalty += room.penalties[slot]
    return penalty


@inlined
def _coarse_error(rows: np.ndarray, y: np.ndarray, slots: np.ndarray, starts: np.ndarray) -> int:
    last, error = len(slots) - 1, splat(0, 1)
    a, b, c, e = (
        starts[slots[0]],
        starts[slots[1]],
        starts[slots[min(2, last)]],
        starts[slots[last]],
    )
    for d in range(0, len(y), LANES):
        mean = quads.maximum(load(rows, a + d, 1), load(rows, b + d, 1))
        mean = quads.maximum(mean, quads.maximum(load(rows, c + d, 1), load(rows, e + d, 1)))
        for i in range(3, last):
            mean = quads.maximum(mean, load(rows, starts[slots[i]] + d, 1))
        miss = _miss(mean, load(y, d, 1))
        error = quads.add_products(error, miss, miss)
    return total(error)


@unwrapped
def _cost(units: Units, points: Points, t: int, place: int, prior: np.ndarray, nat: float) -> float:
    """Write the error of the state at `place`, and return its cost."""
    weights, y, starts = units.weights, points.y[t], points.starts
    size = state_rows(place, units, points.candidates[t], starts)
    error = splat(0.0, WIDE)
    for d in range(0, len(y), SLAB):
        mean = load(weights, starts[0] + d, WIDE)
        for i in range(1, size):
            mean = larger(mean, load(weights, starts[i] + d, WIDE))
        miss = mean - load(y, d, WIDE)
        error = fma(miss, miss, error)
    cost = points.errors[t, place] = total(error)
    for i in range(size):
        cost -= prior[np.uint32(starts[i]) // np.uint32(len(y))] * nat
    return cost


@inlined
def _reach(
    cost: float, nat: float, step: float, width: int, bonus: float, rounding: float
) -> float:
    """The coarse cost beyond which a state is negligible beside one of this true cost."""
    limit = cost + NEGLIGIBLE * nat
    return min(limit + coarse.error_margin(limit + bonus, step, width) + rounding, UNUSED)


class Bounding(NamedTuple):
    model: coarse.Model
    data: coarse.Data
    tree: Tree
    room: Room
    most: int


@kernel
def likely_errors(
    units: Units, points: Points, odds: Odds, step: float, work: Bounding
) -> np.ndarray:
    """Write the errors of the states that may matter, and `UNUSED` for the others.

    The single-unit errors are given, exact or estimated. Returns the points at which more than
    `most` states matter, and which are left undone.
    """
    (prior, _, precision, magnitudes), (model, data, tree, room, most) = odds, work
    candidates, errors, listed = points.candidates, points.errors, points.listed
    (first, width), n_states, costs = units.weights.shape, len(units.sizes), room.costs
    nat, unit = np.float32(min(1 / precision, 1e30)), np.float32(step * step)
    bonus = max(0.0, prior[:first].max()) * nat * units.members.shape[1]
    settled, undone, n_undone = np.full(len(costs), -1), np.empty(len(errors), np.int64), 0
    for t in range(len(magnitudes)):
        y, hidden, row, rounding = data.rows[t], data.facts[t, 0], t * errors.shape[1], 0.0
        for slot, h in enumerate(candidates[t]):
            room.starts[slot], room.penalties[slot] = h * len(y), -prior[h] * nat
            rounding += 1e-5 * (abs(room.penalties[slot]) + magnitudes[t])
        for h in range(0, first, SLAB):
            store(room.singles, h, fma(load(prior, h, WIDE), -nat, load(errors, row + h, WIDE)))
        leader, lowest = lowest_of(room.singles)
        base = _tabulate(model.rows, y, room, (points.y[t], units.weights[leader]))
        limit, empty = _bound(tree, room, unit, base, hidden), errors[t, first + n_states]
        for k in range(0, first + n_states, SLAB):
            store(errors, row + k, splat(UNUSED, WIDE))
        errors[t, first + n_states] = empty
        # Three rounds: the state of the lowest bound; all that could beat the leader, which is
        # then evaluated; and all that could come near it. One list mostly serves the last two.
        count, listed_to, spent = 0, -np.inf, 0
        for round_ in range(3):
            if round_ == 0:
                count = list_up_to(costs, limit, 0, listed) if limit < lowest else 0
            elif round_ == 1:
                limit, listed_to = lowest, _reach(lowest, 1.2 * nat, step, width, bonus, rounding)
                count = list_up_to(costs, listed_to, n_states, listed)
            else:
                best = min(empty, _cost(units, points, t, leader, prior, nat))
                limit = _reach(best, nat, step, width, bonus, rounding)
                if limit > listed_to:
                    count = list_up_to(costs, limit, n_states, listed)
            for place in listed[:count]:
                if costs[place] > limit or settled[place] == t or spent > 2 * most:
                    continue
                state, settled[place], spent = tree.children[place], t, spent + 1
                slots = units.members[state, : units.sizes[state]]
                error = _coarse_error(model.rows, y, slots, room.starts) * unit + hidden
                costs[place] = error + _penalty(slots, room)
                if round_ < 2 and costs[place] < lowest:
                    leader, lowest, limit = first + state, costs[place], costs[place]
        n_open = 0
        for place in listed[:count]:
            listed[n_open] = first + tree.children[place]
            n_open += costs[place] <= limit
        n_open += list_up_to(room.singles, limit, first, listed[n_open:])
        if spent > 2 * most or n_open > most or not limit < UNUSED:
            undone[n_undone], n_undone = t, n_undone + 1
            continue
        for place in listed[:n_open]:
            if place != leader:
                _cost(units, points, t, place, prior, nat)
    return undone[:n_undone]
