"""Inference with graded causes: a new row's best state, and those that are one move from it."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import long_kernel, unwrapped
from mca_mpi.compiled.references import shared
from mca_mpi.mca.search.graded import projected
from mca_mpi.mca.search.graded.moments import mean_over_mode, spread
from mca_mpi.mca.search.graded.moves import Effort, improve
from mca_mpi.mca.search.graded.settle import Fit, Slabs
from mca_mpi.mca.search.kernels.draws import NONE
from mca_mpi.mca.search.kernels.moves import refresh
from mca_mpi.mca.search.kernels.row import Chunk, Model, Room, Row, State, constant, load

_QUICK, _THOROUGH = Effort(8, 0.0, 1, False), Effort(20, 6.0, 64, True)
_ROUNDS = 5


class Results(NamedTuple):
    """As in a `Posterior`, with each amplitude over its unit's typical one.

    The evidence lacks the log probability of no cause.
    """

    evidence: np.ndarray
    errors: np.ndarray
    marginals: np.ndarray
    amplitudes: np.ndarray
    standard_errors: np.ndarray
    states: np.ndarray
    log_probabilities: np.ndarray


@long_kernel
def infer_rows(
    model: Model,
    room: Room,
    state: State,
    chunk: Chunk,
    slabs: Slabs,
    fit: Fit,
    out: Results,
    none: tuple[np.ndarray, np.ndarray],
) -> None:
    """`none` is what the rows remember: no units and no amplitudes."""
    model, room, slabs, fit = shared(model), shared(room), shared(slabs), shared(fit)
    out = shared(out)
    for n in range(len(out.evidence)):
        state.now.is_projected = False  # the true loss needs the values
        row, n_moves, best = load(model, room, state, chunk, n, 0), 0, 0.0
        state.now.is_projected = projected.project(slabs.projection, chunk, n, *none, state.units)
        for effort in (_QUICK, _THOROUGH):
            best, n_moves = improve(row, slabs, fit, effort)
        refresh(row)
        if state.now.is_projected:
            best += projected.loss(row, slabs.projection) - state.now.loss
        moves, mass = fit.moves[:n_moves], 1.0
        for move in moves:
            move.gain = move.gain if move.is_tried else -np.inf
            mass += math.exp(move.gain)
        out.evidence[n], out.errors[n] = best + math.log(mass) - constant(row), state.now.loss
        _weigh_moves(moves, fit.messages)
        if model.is_positive:
            spread(row, slabs, fit)
        mean_over_mode(row, slabs, fit)
        _moments(row, fit, moves, out, n)
        _list_states(row, moves, math.log(mass), out.states[n], out.log_probabilities[n])


@unwrapped
def _rivals(moves: np.ndarray, messages: np.ndarray, number: int, side: int) -> float:
    """1, plus the odds of other moves that take its place (0) or bring its unit (1)."""
    own, odds = moves[number], 1.0
    for i in range(len(moves) if (own.comes if side else own.leaves) != NONE else 0):
        same = moves[i].comes == own.comes if side else moves[i].leaves == own.leaves
        odds += messages[side, i] if same and i != number else 0.0
    return odds


@unwrapped
def _weigh_moves(moves: np.ndarray, messages: np.ndarray) -> None:
    """The probability of each move, into `messages[2]`, by belief propagation.

    Moves that share no unit are taken to be independent, so a row may be in doubt of many at once.
    """
    messages[:] = 0
    for _ in range(_ROUNDS):
        for i in range(len(moves)):
            odds = math.exp(moves[i].gain)
            if odds:
                leaving, coming = _rivals(moves, messages, i, 0), _rivals(moves, messages, i, 1)
                messages[0, i], messages[1, i] = odds / coming, odds / leaving
                messages[2, i] = odds / (odds + leaving * coming)


@unwrapped
def _moments(row: Row, fit: Fit, moves: np.ndarray, out: Results, n: int) -> None:
    (units, amplitudes, _, now), chances = row.state, fit.messages[2]
    present, means, variances = out.marginals[n], out.amplitudes[n], out.standard_errors[n]
    present[:], means[:], variances[:] = 0, 0, 0
    for number, move in enumerate(moves):
        if move.comes != NONE and chances[number]:
            present[move.comes] += chances[number]
            means[move.comes] += chances[number] * move.amplitude
            variances[move.comes] += chances[number] * move.amplitude**2 * (1 + move.variance)
    for h in range(len(means)):
        present[h], variances[h] = min(present[h], 1), variances[h] - means[h] * means[h]
    for i in range(now.count):
        stays, shift, variance = 1.0, 0.0, 0.0
        for number, move in enumerate(moves):
            chance = chances[number]
            if move.leaves == i:
                stays -= chance
            elif chance:
                change = fit.outcomes[number, i] - amplitudes[i]
                shift, variance = (
                    shift + chance * change,
                    variance + chance * (1 - chance) * change**2,
                )
        stays = max(stays, 0.0)
        # What the other moves do to an amplitude cannot change its sign.
        mean = amplitudes[i] * max(fit.vectors[1, i] + shift / amplitudes[i], 0.1)
        variance += amplitudes[i] ** 2 * fit.covariance[i, i] + (1 - stays) * mean * mean
        present[units[i]], means[units[i]], variances[units[i]] = (
            stays,
            stays * mean,
            stays * variance,
        )
    for h in range(len(means)):
        variances[h] = math.sqrt(max(variances[h], 0))


@unwrapped
def _list_states(
    row: Row, moves: np.ndarray, log_mass: float, states: np.ndarray, log_probabilities: np.ndarray
) -> None:
    """The likeliest first. The moves' gains are used up."""
    leaves, comes, gain = NONE, NONE, 0.0
    for place in range(len(states)):
        state, size = states[place], 0
        for i in range(row.state.now.count + 1):
            unit = (
                comes if i == row.state.now.count else NONE if i == leaves else row.state.units[i]
            )
            if unit != NONE:
                j, size = size, size + 1
                while j and state[j - 1] > unit:
                    state[j], j = state[j - 1], j - 1
                state[j] = unit
        log_probabilities[place], leader, gain = gain - log_mass, NONE, -np.inf
        for i in range(len(moves)):
            leader, gain = (i, moves[i].gain) if moves[i].gain > gain else (leader, gain)
        if leader == NONE:
            break
        leaves, comes, moves[leader].gain = moves[leader].leaves, moves[leader].comes, -np.inf
