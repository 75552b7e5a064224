"""The fast path of a graded sum under Gaussian noise: a visit that never reads the row.

With b = W·y and G = W·Wᵀ, both weighted by the noise's precision, amplitudes z lose ½·zᵀGz − zᵀb
beside no cause. A row with a missing value, or with next to no noise, takes the general way.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.columns import TILE, multiply
from mca_mpi.compiled.jit import inlined, unwrapped
from mca_mpi.mca.search.kernels.moves import refresh
from mca_mpi.mca.search.kernels.row import Chunk, Row
from mca_mpi.mca.search.kernels.sums import SMALL, Scales, Sums, add_statistics, on_grid

_CLEAREST = 1e6
"""The squared signal over the noise, up to which float32 keeps a loss within a tenth of a nat."""
_AT_ONCE = 8 * TILE  # rows, which stay in the cache while the fields pass


class Projection(NamedTuple):
    """Without panels no row is projected. The arrays after the first three are one thread's."""

    panels: np.ndarray
    gram: np.ndarray
    norms: np.ndarray
    """(H,): its diagonal."""
    rows: np.ndarray
    products: np.ndarray
    """Of some rows, less the baseline, with the panels."""
    own: np.ndarray
    """(H,): b of the row at hand."""

    @classmethod
    def of(cls, panels: np.ndarray, gram: np.ndarray) -> "Projection":
        n_panels, n_features, across = panels.shape
        rows, products = (np.zeros((_AT_ONCE, it), "f4") for it in (n_features, n_panels * across))
        return cls(panels, gram, gram.diagonal().copy(), rows, products, np.zeros(len(gram)))


@unwrapped
def project(row: Row, chunk: Chunk, n: int, it: Projection) -> None:
    """For each of the chunk's rows in turn, once it is loaded."""
    if not len(it.panels):
        return
    if n % _AT_ONCE == 0:
        count, offsets = min(_AT_ONCE, len(chunk.starts) - 1 - n), row.model.offsets
        for i in range(count):
            values, centred = chunk.values[chunk.starts[n + i] :], it.rows[i]
            for d in range(len(centred)):
                centred[d] = values[d] - offsets[d]
        multiply(it.rows, count, it.panels, it.products)
    own, norms, products, is_fine = it.own, it.norms, it.products[n % _AT_ONCE], True
    for h in range(len(own)):
        own[h] = products[h]
        is_fine &= own[h] * own[h] <= _CLEAREST * norms[h]
    row.state.now.is_projected = is_fine


@inlined
def slope(row: Row, it: Projection, unit: int) -> float:
    """Of the log likelihood, by the unit's amplitude."""
    found = it.own[unit]
    for i in range(row.state.now.count):
        found -= row.state.amplitudes[i] * it.gram[row.state.units[i], unit]
    return found


@unwrapped
def slopes(row: Row, it: Projection, out: np.ndarray) -> None:
    """That of every unit into `out[0]`, and the curvatures into `out[1]`."""
    own, norms, found, curvatures = it.own, it.norms, out[0], out[1]
    for h in range(len(own)):
        found[h], curvatures[h] = own[h], norms[h]
    for i in range(row.state.now.count):
        shared, amplitude = it.gram[row.state.units[i]], row.state.amplitudes[i]
        for h in range(len(own)):
            found[h] -= amplitude * shared[h]


@unwrapped
def loss(row: Row, it: Projection) -> float:
    """Beside that of no cause."""
    found = 0.0
    for i in range(row.state.now.count):
        unit = row.state.units[i]
        found -= row.state.amplitudes[i] * (it.own[unit] + slope(row, it, unit)) / 2
    return found


@inlined
def restore(row: Row, it: Projection) -> float:
    """Set the mean and its true loss. Returns what the evidence of a projected row still lacks."""
    refresh(row)
    return loss(row, it) - row.state.now.loss if row.state.now.is_projected else 0.0


@unwrapped
def add_row(row: Row, covariance: np.ndarray, weight: float, scales: Scales, sums: Sums) -> None:
    """The sums for the fields and the noise. The engine brings in the covariances, all at once.

    A field's count is the same for all columns, and stands after the last.
    """
    (units, amplitudes, mean, now), y, offset = row.state, row.room.y, scales.small_offset
    add_statistics(row, mean, scales, sums)
    residuals, factors = row.room.scratch[0], scales.of_residuals
    for d in range(row.length):
        residuals[d] = (y[d] - mean[d]) * factors[d]
    units[now.count], amplitudes[now.count] = len(row.model.log_odds), 1.0  # the baseline
    for i in range(now.count + 1):
        amplitude, out = weight * amplitudes[i], sums.fields[units[i], 0]
        for d in range(row.length):
            out[d] += on_grid(amplitude * residuals[d], SMALL, offset)
        sums.fields[units[i], 1, row.length] += on_grid(amplitude * amplitudes[i], SMALL, offset)
        for j in range(now.count if i < now.count else 0):
            shared = amplitude * amplitudes[j] * covariance[i, j]
            sums.covariances[units[i], units[j]] += on_grid(shared, SMALL, offset)
