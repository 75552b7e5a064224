"""The fast path of graded causes under Gaussian noise: rows in float32, screened many at once.

Rows and fields are in units of the noise. With b = W·y and G = W·Wᵀ, summed amplitudes z lose
½·zᵀGz − zᵀb beside no cause, so their search needs little else of the row. A maximum holds a
`contest` instead. A row with a missing value, or with next to no noise, takes the general way.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, unwrapped
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.params import VACANT
from mca_mpi.mca.search.graded import contest, glance
from mca_mpi.mca.search.graded.contest import Contest
from mca_mpi.mca.search.graded.glance import AT_ONCE, Glance
from mca_mpi.mca.search.kernels.row import Chunk, Row

_CLEAREST = 1e6
"""The squared signal over the noise, up to which float32 keeps a loss within a tenth of a nat."""
_FEW_UNITS = 64
"""So many are screened exactly."""


class Projection(NamedTuple):
    """Without fields no row is projected. The arrays from `glance` on are one thread's."""

    is_additive: bool
    fields: np.ndarray
    gram: np.ndarray
    norms: np.ndarray
    """Its diagonal."""
    columns: np.ndarray
    """(2, D): a value is in units of the noise at (value − first) · second."""
    glance: Glance
    """At the residuals that rows have with their remembered states. It may have no fields."""
    rough: np.ndarray
    """From that: b of the row at hand. Under a maximum, that of a sum with the same residuals."""
    exact: np.ndarray
    """b, or NaN until it is needed."""
    amplitudes: np.ndarray
    tallies: np.ndarray
    """(3, cap + 1): a `tally` of each active unit."""
    residuals: np.ndarray
    contest: Contest

    @classmethod
    def of(
        cls,
        is_additive: bool,
        fields: np.ndarray,
        gram: np.ndarray,
        columns: np.ndarray,
        cap: int,
        n_threads: int,
    ) -> list["Projection"]:
        (n_units, width), found = fields.shape, []
        shared = is_additive, fields, gram, gram.diagonal().copy(), columns
        is_glanced = n_units > _FEW_UNITS and width <= glance.MOST_VALUES
        for glanced in Glance.of(fields[: n_units * is_glanced], n_threads):
            of_units = aligned_zeros(n_units), aligned_zeros(n_units)
            of_places = aligned_zeros(cap + 1), np.zeros((3, cap + 1))
            of_values = aligned_zeros(width), Contest(*aligned_zeros((4, width)))
            found.append(cls(*shared, glanced, *of_units, *of_places, *of_values))
        return found


@unwrapped
def _read(it: Projection, chunk: Chunk, n: int) -> None:
    values, y = chunk.values[chunk.starts[n] :], it.contest.y
    offsets, factors = it.columns[0], it.columns[1]
    for d in range(len(offsets)):
        y[d] = (values[d] - offsets[d]) * factors[d]


@unwrapped
def _add(values: np.ndarray, factor: np.float32, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] += factor * values[i]


@unwrapped
def _set_residuals(it: Projection, units: np.ndarray, amplitudes: np.ndarray) -> None:
    y, mean, residuals = it.contest.y, it.contest.mean, it.residuals
    if not it.is_additive:
        contest.decide(it.contest, it.fields, units, amplitudes)
    for d in range(len(y)):
        residuals[d] = y[d] if it.is_additive else y[d] - mean[d]
    for i in range(len(units) if it.is_additive else 0):
        _add(it.fields[units[i]], -amplitudes[i], residuals)


@unwrapped
def project(
    it: Projection,
    chunk: Chunk,
    n: int,
    units: np.ndarray,
    amplitudes: np.ndarray,
    spare: np.ndarray,
) -> bool:
    """Whether row n is projected. Call it for each in turn, with what they all remember."""
    if not len(it.fields):
        return False
    count = min(AT_ONCE, len(units) - n) if n % AT_ONCE == 0 and len(it.glance.steps) else 0
    for m in range(n, n + count):
        size = 0
        while size < units.shape[1] and units[m, size] != VACANT:
            spare[size], size = units[m, size], size + 1
        _read(it, chunk, m)
        _set_residuals(it, spare[:size], amplitudes[m])
        glance.put(it.glance, m - n, it.residuals)
    glance.take(it.glance, count)
    glance.read(it.glance, n % AT_ONCE, it.rough)
    for i in range(units.shape[1] if len(it.glance.steps) else 0):
        if units[n, i] != VACANT:
            _add(it.gram[units[n, i]], amplitudes[n, i], it.rough)
    _read(it, chunk, n)
    it.exact[:] = np.nan
    return contest.dot(it.contest.y, it.contest.y) <= _CLEAREST


@inlined
def product(it: Projection, unit: int) -> float:
    """Of the row with the unit's field."""
    if it.exact[unit] != it.exact[unit]:
        it.exact[unit] = contest.dot(it.contest.y, it.fields[unit])
    return np.float64(it.exact[unit])


@unwrapped
def slope(row: Row, it: Projection, unit: int) -> float:
    """Of a sum's log likelihood, by the unit's amplitude."""
    found = product(it, unit)
    for i in range(row.state.now.count):
        found -= row.state.amplitudes[i] * it.gram[row.state.units[i], unit]
    return found


@inlined
def is_rough(it: Projection, is_exact: bool) -> bool:
    return len(it.glance.steps) > 0 and not is_exact


@unwrapped
def slopes(row: Row, it: Projection, is_exact: bool, out: np.ndarray) -> None:
    """Each field's product with the residual into `out[0]`, and with itself into `out[1]`."""
    rough, norms, found, squares = it.rough, it.norms, out[0, : len(it.norms)], out[1]
    y, mean, residuals = it.contest.y, it.contest.mean, it.residuals
    by_gram = it.is_additive or is_rough(it, is_exact)
    for d in range(0 if by_gram else len(y)):
        residuals[d] = y[d] - mean[d]
    for h in range(len(norms)):
        found[h], squares[h] = rough[h], norms[h]
    for h in range(0 if is_rough(it, is_exact) else len(norms)):
        found[h] = product(it, h) if by_gram else contest.dot(residuals, it.fields[h])
    for i in range(row.state.now.count if by_gram else 0):
        _add(it.gram[row.state.units[i]], np.float32(-row.state.amplitudes[i]), found)


@unwrapped
def loss(row: Row, it: Projection) -> float:
    """That of a sum is beside no cause's."""
    (units, amplitudes, _, now), found = row.state, 0.0
    for i in range(now.count):
        it.amplitudes[i] = amplitudes[i]
        if it.is_additive:
            found -= amplitudes[i] * (product(it, units[i]) + slope(row, it, units[i])) / 2
    if it.is_additive:
        return found
    return contest.decide(it.contest, it.fields, units[: now.count], it.amplitudes)


@unwrapped
def tally(row: Row, it: Projection, place: int) -> None:
    """After `loss`: fill in the `tallies` of an active unit. A sum needs only the first two."""
    unit, out = row.state.units[place], it.tallies
    if it.is_additive:
        out[0, place], out[1, place] = slope(row, it, unit), it.norms[unit]
    else:
        found = contest.tally(it.contest, it.fields[unit], place)
        out[0, place], out[1, place], out[2, place] = found


@unwrapped
def set_residuals(row: Row, it: Projection) -> float:
    """Those of the present amplitudes. Returns what the evidence lacks, but for the constants."""
    (units, amplitudes, _, now), foreseen = row.state, loss(row, it) if it.is_additive else 0.0
    for i in range(now.count):
        it.amplitudes[i] = amplitudes[i]
    _set_residuals(it, units[: now.count], it.amplitudes)
    return foreseen - contest.dot(it.residuals, it.residuals) / 2 if it.is_additive else 0.0
