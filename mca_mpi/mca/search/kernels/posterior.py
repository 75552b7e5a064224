"""Inference: the search for a new row's states, and the posterior over them.

The evidence is a sum of true joint probabilities of distinct states, and so a lower bound.
"""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import long_kernel, unwrapped, viewing
from mca_mpi.compiled.portable import exp
from mca_mpi.compiled.references import shared
from mca_mpi.mca.search.kernels import moves
from mca_mpi.mca.search.kernels.draws import NONE
from mca_mpi.mca.search.kernels.found import (
    MOST_TURNS,
    NEGLIGIBLE,
    Found,
    enlist,
    note_turn,
)
from mca_mpi.mca.search.kernels.row import (
    Chunk,
    Model,
    Room,
    Row,
    State,
    best_log_size,
    constant,
    join,
    load,
    loss,
)

SHORTLIST = 20


class Results(NamedTuple):
    """As in a `Posterior`, but the evidence lacks the log probability of no cause."""

    evidence: np.ndarray
    errors: np.ndarray
    marginals: np.ndarray
    means: np.ndarray
    states: np.ndarray
    log_probabilities: np.ndarray


@long_kernel
def explore(model: Model, room: Room, state: State, chunk: Chunk, found: Found) -> None:
    """Each row removes no unit and then each of its units, in turn, until none of that helps.

    Between two changes no turn comes twice, so no state is listed twice.
    """
    model, room = shared(model), shared(room)
    for n in range(len(found.best)):
        row, turn, quiet = load(model, room, state, chunk, n, 0), 0, 0
        moves.weigh_against_none(row, SHORTLIST)
        for _ in range(MOST_TURNS):
            before, removed = state.now.count, moves.remove(row, turn - 1)
            row = moves.at_best_size(row)
            count = enlist(room.candidates, 0, moves.active(row), removed)
            count = moves.screen(row, 0, count, SHORTLIST)
            moves.grow(row, count, removed)
            moves.prune(row)
            changed = note_turn(found, n, moves.active(row), removed, room.candidates[:count])
            quiet = 0 if changed else quiet + 1
            turn = 0 if state.now.count > before else (turn + 1) % (state.now.count + 1)
            if quiet > state.now.count:
                break
        found.n_likely[n] = 0
        for move in found.moves[n, : found.n_listed[n]]:
            found.n_likely[n] += move.loss <= NEGLIGIBLE


@viewing
def _mean_after(row: Row, leaves: int, comes: int) -> np.ndarray:
    mean = row.state.mean
    for i in range(row.state.now.count):
        mean = row.room.without[i] if row.state.units[i] == leaves else mean
    if comes == NONE:
        return mean
    join(row, mean, comes, row.model.amplitudes[comes], row.room.scratch[1])
    return row.room.scratch[1]


@long_kernel
def weigh(model: Model, room: Room, state: State, chunk: Chunk, found: Found, out: Results) -> None:
    joints, losses, q = room.by_state[0], room.by_state[1], room.by_state[2]
    model, room, odds = shared(model), shared(room), model.log_odds
    for n in range(len(found.best)):
        row, listed, n_likely = (
            load(model, room, state, chunk, n, 0),
            found.moves[n],
            found.n_likely[n],
        )
        n_weighed, prior = max(n_likely, min(found.n_listed[n], out.states.shape[1])), 0.0
        for i, unit in enumerate(found.best[n]):
            if unit != NONE:
                state.units[i], state.amplitudes[i] = unit, model.amplitudes[unit]
                state.now.count, prior = i + 1, prior + odds[unit]
        moves.refresh(row)
        row = moves.at_best_size(row)
        if n_weighed > 1:
            moves.leave_each_out(row)
        top, mass, mean_loss = -np.inf, 0.0, 0.0
        for i in range(n_weighed):
            losses[i] = loss(row, _mean_after(row, listed[i].leaves, listed[i].comes))
            joints[i] = prior - losses[i]
            joints[i] -= odds[listed[i].leaves] if listed[i].leaves != NONE else 0.0
            joints[i] += odds[listed[i].comes] if listed[i].comes != NONE else 0.0
            top = max(top, joints[i]) if i < n_likely else top
        for i in range(n_likely):
            q[i] = math.exp(joints[i] - top)
            mass, mean_loss = mass + q[i], mean_loss + q[i] * losses[i]
        for i in range(n_likely):
            q[i] /= mass
        out.evidence[n] = top + math.log(mass) - constant(row)
        out.errors[n] = mean_loss / mass
        if out.marginals.shape[1]:
            _marginals(moves.active(row), listed, q[:n_likely], out.marginals[n])
        if out.means.shape[1]:
            _posterior_mean(row, listed, q[:n_likely], out.means[n])
        for place in range(min(n_weighed, out.states.shape[1])):
            likeliest = 0
            for i in range(n_weighed):
                likeliest = i if joints[i] > joints[likeliest] else likeliest
            move = listed[likeliest]
            _list_state(moves.active(row), move.leaves, move.comes, out.states[n, place])
            out.log_probabilities[n, place] = min(joints[likeliest] - top - math.log(mass), 0.0)
            joints[likeliest] = -np.inf


@unwrapped
def _marginals(best: np.ndarray, listed: np.ndarray, q: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for i in range(len(q)):
        if listed[i].comes != NONE:
            out[listed[i].comes] = min(out[listed[i].comes] + q[i], 1.0)
    for unit in best:
        held = 0.0
        for i in range(len(q)):
            held += q[i] if listed[i].leaves != unit else 0.0
        out[unit] = held


@unwrapped
def _posterior_mean(row: Row, listed: np.ndarray, q: np.ndarray, out: np.ndarray) -> None:
    summed = row.room.scratch[2]
    summed[:] = 0
    for i in range(len(q)):
        mean = _mean_after(row, listed[i].leaves, listed[i].comes)
        share = q[i] * exp(best_log_size(row, mean)) / row.size if row.model.size_variance else q[i]
        for d in range(len(out)):
            summed[d] += share * mean[d]
    for d in range(len(out)):
        out[d] = summed[d] + row.model.offsets[d]


@unwrapped
def _list_state(best: np.ndarray, leaves: int, comes: int, out: np.ndarray) -> None:
    size = 0
    for unit in best:
        if comes != NONE and unit > comes:
            out[size], size, comes = comes, size + 1, NONE
        if unit != leaves:
            out[size], size = unit, size + 1
    if comes != NONE:
        out[size] = comes
