"""Where graded causes start under a noise that has a baseline and either sign.

EM finds the space that summed causes span, but hardly turns them within it. So they start at the
sample's independent components.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.matrices import leading_directions, orthogonalised, products
from mca_mpi.mca.search.survey import modes

_CLEAR = 10
"""A baseline shows if it is this many times the variance of the strongest direction left over."""
_ONE_SIDED = 0.5  # Σ s³ / Σ |s|³
_RARELY = 0.02
_STEPS = 60


class Start(NamedTuple):
    weights: np.ndarray
    baseline: np.ndarray
    levels: np.ndarray
    negative_shares: np.ndarray


class Span(NamedTuple):
    """The rows' strongest directions, with each column in units of its own noise."""

    mean: np.ndarray
    levels: np.ndarray
    centred: np.ndarray
    directions: np.ndarray
    shows_baseline: bool


def rank(rows: np.ndarray, levels: np.ndarray, most: int, rng: np.random.Generator) -> int:
    """The directions along which the rows vary more than independent columns ever would."""
    centred = (rows - rows.mean(axis=0)) / levels
    directions = leading_directions(centred, min(most, *rows.shape), rng)
    edge = (1 + np.sqrt(rows.shape[1] / len(rows))) ** 2
    return int((np.square(products(centred, directions)).mean(axis=0) > edge).sum())


def span(rows: np.ndarray, n_units: int, levels: np.ndarray, rng: np.random.Generator) -> Span:
    """A few rounds of factor analysis, from the columns' standard deviations `levels`."""
    mean, least = rows.mean(axis=0), 1e-3 * levels
    for _ in range(3):
        centred = (rows - mean) / levels
        directions = leading_directions(centred, n_units + 1, rng)
        scores, used = products(centred, directions), levels
        left = np.square(centred - products(scores[:, :-1], directions[:-1].T)).mean(axis=0)
        # The directions take in some of a column's noise, and all of it where they follow it alone.
        taken = np.square(directions[:-1]).sum(axis=0) * left.mean()
        levels = np.maximum(levels * np.sqrt(left + taken), least)
    own, directions = mean[None] / used, directions[:-1]
    beyond = own - products(products(own, directions), directions.T)
    shows = np.square(beyond).sum() > _CLEAR * np.square(scores[:, -1]).mean()
    return Span(mean, used, centred, directions, bool(shows))


def _by_sparsity(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The contrast √(1 + s²): its slopes, its mean bends, and which sources are sparsest."""
    flat = 1 / np.sqrt(1 + sources * sources)
    return sources * flat, (flat * flat * flat).mean(axis=1, keepdims=True), (1 / flat).mean(axis=1)


def _by_skew(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for s³, which finds one-sided causes that are too common to be sparse."""
    squares = sources * sources
    return squares, np.zeros((len(sources), 1)), -np.abs((squares * sources).mean(axis=1))


def _negentropy(sources: np.ndarray) -> float:
    """By the third and fourth moments, of values clipped so that no few rows decide it."""
    squares = (clipped := sources.clip(-4, 4)) * clipped
    skews, excesses = (squares * clipped).mean(axis=1), (squares * squares).mean(axis=1) - 3
    return float((skews * skews / 12 + excesses * excesses / 48).sum())


def _skews(rows: np.ndarray) -> np.ndarray:
    cubes = rows * rows * rows
    return cubes.sum(axis=1) / (np.abs(cubes).sum(axis=1) + 1e-300)


def independent_components(found: Span, rng: np.random.Generator) -> Start:
    """By Hyvärinen's fixed point, under the better of two contrasts."""
    scores = products(found.directions, found.centred)
    n_units, n_rows = scores.shape
    white, tries = orthogonalised(scores) * np.sqrt(n_rows), []
    for contrast in (_by_sparsity, _by_skew):
        turn = orthogonalised(rng.standard_normal((n_units, n_units)))
        for _ in range(_STEPS):
            slopes, bends, ranks = contrast(products(turn, white.T))
            turn = bends * turn - products(slopes, white) / n_rows
            # The clearest go first, so that directions of mere noise do not disturb them.
            turn = orthogonalised(turn[np.argsort(ranks, kind="stable")])
        tries.append(products(turn, white.T))
    sources = max(tries, key=_negentropy)
    skews = _skews(sources)
    fields = products(sources, found.centred.T) / n_rows
    # Where the rows only rise from their rest, a source of either sign is a difference of causes.
    is_rising = _skews(found.centred.reshape(1, -1))[0] > _ONE_SIDED / 2
    is_clear = np.abs(skews) > _ONE_SIDED
    signs = np.where(np.where(is_rising & ~is_clear, _skews(fields), skews) < 0, -1, 1)[:, None]
    sources, fields = sources * signs, fields * signs * found.levels
    centres = modes(sources.T)
    sizes = np.quantile(np.abs(sources.T - centres), 0.9, axis=0)[:, None] + 0.1
    baseline = found.mean + products(centres[None], fields.T)[0]
    fields = np.maximum(fields, 0) if is_rising else fields
    shares = np.where(is_clear, _RARELY, 0.5) * (not is_rising)
    return Start(fields * sizes, baseline, found.levels, shares)
