"""Which units are freed, and for which proposals. The same on every rank."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mca_mpi.mca.params import VACANT
from mca_mpi.mca.search.kernels.draws import NONE
from mca_mpi.mca.search.proposals import LEAST_SUPPORT, Proposals
from mca_mpi.parallel.shares import Shares

_ALIKE = 0.5  # a cosine


class Move(NamedTuple):
    freed: int
    partner: int
    """The unit that the freed one is merged into, or NONE."""
    proposal: int
    """The unit to split, or H plus the birth."""


def _together(states: np.ndarray, n_units: int, some: slice = slice(None)) -> sparse.coo_array:
    """(some, H): the points in which both units are on."""
    places = np.flatnonzero(states != VACANT)
    starts = np.bincount(places // states.shape[1] + 1, minlength=len(states) + 1).cumsum()
    entries = np.ones(len(places), int), states.ravel()[places], starts
    on = sparse.csr_array(entries, (len(states), n_units))
    return sparse.coo_array(on[:, some].T.tocsr() @ on)


def inseparable(states: np.ndarray, n_units: int) -> list[tuple[int, int]]:
    """Pairs of units of which neither is ever on without the other. No unit is in two."""
    both, pairs, taken = _together(states, n_units), [], set[int]()
    either = np.maximum(both.diagonal()[both.row], both.diagonal()[both.col])
    is_so = (both.row < both.col) & (both.data == either) & (either >= LEAST_SUPPORT)
    for one, other in sorted(np.transpose(both.coords)[is_so].tolist()):
        if not taken & {one, other}:
            taken |= {one, other}
            pairs.append((one, other))
    return pairs


def costs_of_freeing(
    worth: np.ndarray, usage: np.ndarray, found: Proposals, shares: Shares
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. What the loss of each unit would cost, and the partner to merge it into.

    Two parts of one cause are both worth much, but are on together. Merging them costs only the
    points that have one without the other.
    """
    both, each = _together(found.states, len(worth), shares.mine), worth / np.maximum(usage, 1)
    counts = np.bincount(found.states[found.states != VACANT], minlength=len(worth))
    often = np.flatnonzero(2 * both.data > counts[both.col])
    one, other, shared = both.row[often] + shares.mine.start, both.col[often], both.data[often]
    apart = (counts[other] - shared + 1) * each[one] + (counts[one] - shared + 1) * each[other]
    merged, costs, partners = apart * found.stride, worth.copy(), np.full(len(worth), NONE)
    cheaper = np.flatnonzero((one != other) & (merged < worth[one]))
    for i in cheaper[np.lexsort((other[cheaper], -merged[cheaper]))]:
        costs[one[i]], partners[one[i]] = merged[i], other[i]
    shares.join(costs)
    shares.join(partners)
    return costs, partners


class Unlike:
    """Admits rows of integers, each unlike those before it. These multiply and add exactly."""

    def __init__(self, rows: np.ndarray, most: int) -> None:
        self._rows, self._count = rows, 0
        self._held, self._norms = np.empty((most, rows.shape[1])), np.empty(most)

    def admits(self, index: int) -> bool:
        row, count = self._rows[index].astype(float), self._count
        limits = _ALIKE * np.sqrt(self._norms[:count] * (row @ row))
        if count == len(self._held) or (self._held[:count] @ row > limits).any():
            return False
        self._held[count], self._norms[count], self._count = row, row @ row, count + 1
        return True


def choose(
    weights: np.ndarray,
    births: np.ndarray,
    gains: np.ndarray,
    costs: np.ndarray,
    partners: np.ndarray,
) -> list[Move]:
    """The cheapest units go to the best proposals, as long as more is gained than lost.

    Of two units that are alike, each is cheap because of the other, so only one is freed.
    `weights` and `births` are their profiles.
    """
    n_units, most, moves, taken = len(weights), len(births), list[Move](), set[int]()
    unlike_freed, unlike_born = (Unlike(rows, most) for rows in (weights, births))
    proposals = iter(np.argsort(-gains, kind="stable").tolist())
    for unit in np.argsort(costs, kind="stable").tolist():
        involved = {unit, int(partners[unit])} - {NONE}
        if involved & taken or (costs[unit] > 0 and not unlike_freed.admits(unit)):
            continue
        taken |= involved
        fit = (
            it
            for it in proposals
            if (it not in taken if it < n_units else unlike_born.admits(it - n_units))
        )
        best = next(fit, None)
        if best is None or gains[best] <= costs[unit] or len(moves) == most:
            break
        taken.add(best)
        moves.append(Move(unit, int(partners[unit]), best))
    return moves
