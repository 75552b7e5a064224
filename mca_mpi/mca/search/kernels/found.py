"""The states of a new row: its best one, and those that are one move away from that."""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, unwrapped
from mca_mpi.mca.search.kernels.draws import NONE

N_STATES = 64
"""The most states that a row keeps."""
NEGLIGIBLE = 30
"""Nats below the best state."""
MOST_TURNS = 400
CANDIDATE = np.dtype([("unit", int), ("gain", float), ("latest", float), ("count", int)])
"""A unit that may join a state. Its gain, net of its prior, is that before any other joined; the
latest one was found when the state had `count` units."""
_MOVE = np.dtype([("leaves", int), ("comes", int), ("loss", float)])


class Found(NamedTuple):
    """K_n for n rows. State 0 is the best one; the others follow by their probability."""

    best: np.ndarray
    """(n, cap): its units, ascending, and then NONE."""
    moves: np.ndarray
    """(n, N_STATES): the unit that leaves it and the one that comes, or NONE; and the loss."""
    n_listed: np.ndarray
    n_likely: np.ndarray
    """(n,): how many of those listed are not negligible."""

    @classmethod
    def empty(cls, n: int, cap: int) -> "Found":
        moves = np.full((n, N_STATES), np.array((NONE, NONE, 0), _MOVE))
        return cls(np.full((n, cap), NONE), moves, np.ones(n, int), np.ones(n, int))


@unwrapped
def _note(found: Found, n: int, leaves: int, comes: int, loss: float) -> None:
    moves, place = found.moves[n], found.n_listed[n]
    found.n_listed[n] = min(place + 1, N_STATES)
    while place > 1 and moves[place - 1].loss > loss:
        if place < N_STATES:
            moves[place] = moves[place - 1]
        place -= 1
    if place < N_STATES:
        moves[place].leaves, moves[place].comes, moves[place].loss = leaves, comes, loss


@unwrapped
def note_turn(found: Found, n: int, state: np.ndarray, removed: int, tried: np.ndarray) -> bool:
    """Whether a turn changed row n's state. If not, the states that it tried are noted.

    The unit that it `removed`, if any, is the first of the candidates that it `tried`.
    """
    best, changed = found.best[n], False
    for i in range(len(best)):
        unit = state[i] if i < len(state) else NONE
        changed, best[i] = changed or unit != best[i], unit
    if changed:
        found.n_listed[n] = 1
    elif removed != NONE:
        _note(found, n, removed, NONE, tried[0].gain)
        for i in range(1, len(tried)):
            _note(found, n, removed, tried[i].unit, tried[0].gain - tried[i].gain)
    elif len(state) < len(best):
        for i in range(len(tried)):
            _note(found, n, NONE, tried[i].unit, -tried[i].gain)
    return changed


@inlined
def leading(candidates: np.ndarray) -> int:
    """The place of the one whose latest gain is the highest, or NONE if none gains."""
    best, highest = NONE, 0.0
    for i in range(len(candidates)):
        if candidates[i].latest > highest:
            best, highest = i, candidates[i].latest
    return best


@inlined
def enlist(candidates: np.ndarray, count: int, state: np.ndarray, unit: int) -> int:
    """Add a unit to `count` candidates, unless it is among them or active. The new count."""
    known = unit == NONE
    for i in range(count):
        known |= candidates[i].unit == unit
    for i in range(len(state)):
        known |= state[i] == unit
    candidates[count].unit = unit
    return count + (not known)
