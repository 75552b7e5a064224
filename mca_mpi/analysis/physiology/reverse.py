"""Receptive fields by reverse correlation: the control for the convolved fields."""

import threading
from dataclasses import dataclass

import numpy as np

from mca_mpi.analysis.physiology.stimuli import Screen
from mca_mpi.parallel.workers import Workers

MIN_RESPONSES = 20
_BLOCK = 500
_STREAM = 0x726576
# On these grids every sum is exact, so the order of the blocks and the ranks cannot matter.
_NOISE_GRID, _RESPONSE_GRID = 2.0**-6, 2.0**-10


@dataclass(frozen=True)
class ReverseCorrelation:
    fields: np.ndarray
    """(H, height, width): the mean stimulus, weighted by q(s_h = 1)."""
    responses: np.ndarray
    """(H,): Σ q(s_h = 1) over the stimuli."""
    cosine: np.ndarray
    """With the convolved field. NaN for a unit with fewer than MIN_RESPONSES."""
    corrected_cosine: np.ndarray
    """The same, with the expected energy of the sampling noise taken out of the field's norm."""
    n_stimuli: int


def reverse_correlate(
    screen: Screen, convolved: np.ndarray, n_stimuli: int, workers: Workers
) -> ReverseCorrelation:
    """Show white noise to the model, and compare the result with `convolved`. A collective."""
    n_units, n_pixels = len(convolved), convolved[0].size
    sums, lock = np.zeros((n_units, n_pixels + 2)), threading.Lock()

    def show(block: int) -> None:
        count = min(_BLOCK, n_stimuli - block * _BLOCK)
        noise = np.random.default_rng([_STREAM, block]).standard_normal((count, *screen.shape))
        noise = np.rint(noise / _NOISE_GRID) * _NOISE_GRID
        q = screen.respond(screen.rows(noise)).astype(np.float64)
        q = np.rint(q / _RESPONSE_GRID) * _RESPONSE_GRID
        weighted = q.T @ screen.crop(noise).reshape(count, -1)
        with lock:
            sums[:] += np.column_stack([weighted, q.sum(axis=0), np.square(q).sum(axis=0)])

    workers.local(show, -(-n_stimuli // _BLOCK))
    workers.comm.allreduce(sums)
    weighted, responses, squares = sums[:, :-2], sums[:, -2], sums[:, -1]
    reference = convolved.reshape(n_units, -1).astype(np.float64)
    energy = np.square(weighted).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        overlap = (weighted * reference).sum(axis=1) / np.linalg.norm(reference, axis=1)
        overlap[responses < MIN_RESPONSES] = np.nan
        cosine = overlap / np.sqrt(energy)
        corrected = overlap / np.sqrt(np.maximum(energy - n_pixels * squares, overlap**2))
    fields = weighted / np.maximum(responses, _RESPONSE_GRID)[:, None]
    return ReverseCorrelation(
        fields.reshape(convolved.shape), responses, cosine, corrected, n_stimuli
    )
