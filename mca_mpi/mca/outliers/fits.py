"""How well their means fit sparse rows, at the cost of the non-zeros.

That needs a sum of graded causes, whose mean is linear in the amplitudes, and zeros that pool.
"""

import numpy as np

from mca_mpi.compiled.jit import long_kernel
from mca_mpi.compiled.matrices import products
from mca_mpi.data.rows import Rows
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.engine import CHUNK, read_chunk
from mca_mpi.mca.search.kernels.row import Chunk
from mca_mpi.parallel.threads import share_out
from mca_mpi.parts.loops import NoiseLoops, call_noise


def has_pooled_fits(params: Params) -> bool:
    return params.prior.is_graded and params.rule.additive and params.noise.poolable


@long_kernel
def _add_up(
    noise: NoiseLoops,
    of_noise: np.ndarray,
    fields: np.ndarray,
    chunk: Chunk,
    codes: np.ndarray,
    places: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    """`fields` have their totals in a last column. A row of `out` is as in `pooled_fits`."""
    y, mean, losses, least, last = room[0], room[1], room[2], room[3], fields.shape[1] - 1
    for n in range(len(codes)):
        start, length = chunk.starts[n], 0
        for j in range(chunk.starts[n + 1] - start):
            y[length] = chunk.values[start + j]
            places[length] = chunk.columns[start + j] if len(chunk.columns) else j
            length += y[length] != 0
        y[length], places[length] = 0, last
        mean[: length + 1] = 0
        for h in range(len(fields)):
            code, field = codes[n, h], fields[h]
            for j in range(length + 1 if code else 0):
                mean[j] += code * field[np.uint64(places[j])]
        for j in range(length):
            mean[length] -= mean[j]  # what is left belongs to the zeros
        call_noise(noise.losses, y, mean, of_noise, last + 1, losses, losses, length + 1)
        call_noise(noise.losses, y, y, of_noise, last + 1, least, least, length + 1)
        total = squares = product = n_missing = unseen = 0.0
        excess = losses[length] - least[length]
        for j in range(length):
            if y[j] == y[j]:
                total, excess = total + y[j], excess + losses[j] - least[j]
                squares, product = squares + y[j] * y[j], product + y[j] * mean[j]
            else:
                n_missing, unseen = n_missing + 1, unseen + mean[j] * mean[j]
        out[n, 0], out[n, 1] = total, 2 * excess / max(last - n_missing, 1)
        out[n, 2], out[n, 3], out[n, 4] = squares, product, unseen


def pooled_fits(rows: Rows, codes: np.ndarray, params: Params, threads: int) -> np.ndarray:
    """(3, n): each row's total, its deviance for each value, and its cosine with its mean."""
    fields, width = np.vstack([params.weights, params.resting], dtype=float), params.n_features
    codes, sums = np.column_stack([codes, np.ones(len(codes))]), np.empty((len(codes), 5))
    with_totals = np.column_stack([fields, fields.sum(axis=1)])
    of_noise = np.pad(params.noise.columns(width).astype(float), [(0, 0), (0, 1)], "edge")
    model = params.noise.loops, of_noise, with_totals

    def work(_: int, part: slice) -> None:
        buffer = np.empty((part.stop - part.start, width), np.float32)
        chunk, places = read_chunk(rows, part, buffer, True), np.empty(width + 1, int)
        _add_up(*model, chunk, codes[part], places, np.empty((4, width + 1)), sums[part])

    share_out(range(threads), len(rows), CHUNK, work)
    totals, deviances, squares, inner, unseen = sums.T
    of_means = (products(codes, products(fields, fields)) * codes).sum(axis=1) - unseen
    lengths = np.sqrt(squares * np.maximum(of_means, 0))
    return np.array([totals, deviances, inner / np.where(lengths > 0, lengths, 1)])
