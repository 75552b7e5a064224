"""A Wiener filter across similar patches, with its weights taken from a first estimate.

A group is the patches near a place that are most like the one at that place. With P their first
estimates and Y their noisy values, a row each and both less their level, the filter takes
r·(P·Pᵀ + r·I)⁻¹·Y away from them, where r is the noise in a row. What remains are weighted sums of
measured patches, on the image's own scale.
"""

import threading
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled import cholesky
from mca_mpi.compiled.jit import kernel, subroutine, unwrapped
from mca_mpi.compiled.vector import LANES, SLAB, WIDE, aligned_zeros, load, splat, store
from mca_mpi.denoising.channels import Channels
from mca_mpi.denoising.patches import lattice
from mca_mpi.parallel import Comm
from mca_mpi.parallel.threads import share_out

SIDE = 8
STEP = 4
MEMBERS = SIDE * SIDE
"""So many patches make a group a square matrix."""
WINDOW = 32
"""A group's corners lie in a square of this side."""
_ON_STRUCTURE = 0.75  # how far from the level towards its bright parts the noise is taken
_QUANTUM = 2.0**-32  # of a channel's range: the sums are integers, and so exact


class Planes(NamedTuple):
    noisy: np.ndarray
    """(channels, height, width), like `first`."""
    first: np.ndarray
    guide: np.ndarray
    """float32 (height, width + WINDOW): where likeness is judged, padded on the right."""
    laws: np.ndarray
    """(channels, 3): each one's gain, base and least variance."""
    mixing: np.ndarray
    unmixing: np.ndarray
    quanta: np.ndarray


class Workspace(NamedTuple):
    """One thread's arrays."""

    noisy: np.ndarray
    """(channels, MEMBERS, MEMBERS), like the next two."""
    first: np.ndarray
    removed: np.ndarray
    rows: np.ndarray
    """(MEMBERS, MEMBERS), like the next three."""
    across: np.ndarray
    gram: np.ndarray
    ones: np.ndarray
    slab: np.ndarray


@unwrapped
def _measure(guide: np.ndarray, y: int, x: int, top: int, left: int, out: np.ndarray) -> None:
    """The squared distances of the window's patches, two registers of them at a time."""
    for row in range(len(out)):
        for t in range(0, WINDOW, 2 * LANES):
            summed = splat(0.0, 2)
            for i in range(SIDE):
                at, own = (top + row + i) * guide.shape[1] + left + t, guide[y + i, x:]
                for j in range(SIDE):
                    step = load(guide, at + j, 2) - own[j]
                    summed = summed + step * step
            store(out, row * WINDOW + t, summed)


@subroutine
def _members(planes: Planes, y: int, x: int) -> np.ndarray:
    """The corners of the group at (y, x). Of equally like patches, the earlier ones are taken."""
    down, across = planes.noisy.shape[1] - SIDE + 1, planes.noisy.shape[2] - SIDE + 1
    top = max(0, min(y - WINDOW // 2, down - WINDOW))
    left = max(0, min(x - WINDOW // 2, across - WINDOW))
    distances = np.empty((min(WINDOW, down), WINDOW), np.float32)
    _measure(planes.guide, y, x, top, left, distances)
    distances[:, across:], distances[y - top, x - left] = np.inf, -1
    corners = np.empty((min(MEMBERS, len(distances) * min(WINDOW, across)), 2), np.int64)
    flat, count = distances.ravel(), 0
    limit = np.partition(flat, len(corners) - 1)[len(corners) - 1]
    for tied in (False, True):
        for at in range(len(flat)):
            if (flat[at] == limit if tied else flat[at] < limit) and count < len(corners):
                corners[count, 0], corners[count, 1] = top + at // WINDOW, left + at % WINDOW
                count += 1
    return corners


@unwrapped
def _collect(image: np.ndarray, corners: np.ndarray, rows: np.ndarray, mean: np.ndarray) -> float:
    """The patches less their level, and then rows of zeros. Returns that level."""
    for d in range(MEMBERS):
        mean[d] = 0
    for m in range(len(corners)):
        for i in range(SIDE):
            line, out = image[corners[m, 0] + i, corners[m, 1] :], rows[m, i * SIDE :]
            for j in range(SIDE):
                out[j] = line[j]
        for d in range(MEMBERS):
            mean[d] += rows[m, d]
    level = 0.0
    for d in range(MEMBERS):
        level += mean[d] / (len(corners) * MEMBERS)
    for m in range(MEMBERS):
        for d in range(MEMBERS):
            rows[m, d] = rows[m, d] - level if m < len(corners) else 0.0
    return level


@unwrapped
def _skew(rows: np.ndarray) -> float:
    """How far the structure lies above the level. Shot noise is stronger on a bright spot."""
    squares = cubes = 0.0
    for m in range(MEMBERS):
        for d in range(MEMBERS):
            squares += rows[m, d] * rows[m, d]
            cubes += rows[m, d] * rows[m, d] * rows[m, d]
    return max(cubes, 0.0) / squares if squares else 0.0


@unwrapped
def _mix(shares: np.ndarray, channels: np.ndarray, out: np.ndarray) -> None:
    for d in range(0, out.size, SLAB):
        summed = load(channels, d, WIDE) * shares[0]
        for c in range(1, len(shares)):
            summed = summed + load(channels, c * out.size + d, WIDE) * shares[c]
        store(out, d, summed)


@unwrapped
def _gram(rows: np.ndarray, across: np.ndarray, out: np.ndarray) -> None:
    for m in range(MEMBERS):
        for d in range(MEMBERS):
            across[d, m] = rows[m, d]
    for m in range(MEMBERS):
        _mix(rows[m], across, out[m])


@unwrapped
def _add(values: np.ndarray, corners: np.ndarray, top: int, totals: np.ndarray) -> None:
    for m in range(len(corners)):
        for i in range(SIDE):
            line, part = totals[corners[m, 0] - top + i, corners[m, 1] :], values[m, i * SIDE :]
            for j in range(SIDE):
                line[j] += np.int64(part[j])


@kernel
def _filter_row(
    planes: Planes, y: int, xs: np.ndarray, top: int, space: Workspace, totals: np.ndarray
) -> None:
    """Add what the groups at (y, xs) remove, and their count, to `totals`, which begin at `top`."""
    noisy, first, removed, rows, across, gram, ones, slab = space
    channels = len(noisy)
    sigmas, shares, mean = np.empty(channels), np.empty(channels), np.empty(MEMBERS)
    for x in xs:
        corners = _members(planes, y, x)
        for c in range(channels):
            level = _collect(planes.noisy[c], corners, noisy[c], mean)
            _collect(planes.first[c], corners, first[c], mean)
            law = planes.laws[c]
            level += _ON_STRUCTURE * _skew(first[c]) if law[0] else 0.0
            sigmas[c] = np.sqrt(max(law[0] * level + law[1], law[2]))
        for mixture in range(channels):
            for c in range(channels):
                shares[c] = planes.mixing[mixture, c] / sigmas[c]
            _mix(shares, first, rows)
            _mix(shares, noisy, removed[mixture])
            _gram(rows, across, gram)
            cholesky.factorise(gram, np.float64(MEMBERS))
            cholesky.substitute(gram, removed[mixture], slab)
        for c in range(channels):
            _mix(planes.unmixing[c] * (MEMBERS * sigmas[c] / planes.quanta[c]), removed, rows)
            _add(rows, corners, top, totals[c])
        _add(ones, corners, top, totals[channels])


def _workspace(channels: int) -> Workspace:
    stacks = [aligned_zeros((channels, MEMBERS, MEMBERS), float) for _ in range(3)]
    squares = [aligned_zeros((MEMBERS, MEMBERS), float) for _ in range(4)]
    space = Workspace._make([*stacks, *squares, aligned_zeros((MEMBERS, SLAB), float)])
    space.ones[:] = 1
    return space


def filter_groups(
    noisy: np.ndarray,
    first: np.ndarray,
    channels: Channels,
    comm: Comm,
    threads: int,
    wanted: np.ndarray | None = None,
) -> np.ndarray:
    """Collective. The filtered image, or at least its `wanted` pixels.

    Images are (height, width, channels).
    """
    height, width, count = noisy.shape
    if min(height, width) < SIDE:
        return first
    guide = channels.whitened(first)[..., 0]
    planes = Planes(
        np.array(np.moveaxis(noisy, 2, 0), float, order="C"),
        np.array(np.moveaxis(first, 2, 0), float, order="C"),
        np.ascontiguousarray(np.pad(guide - guide.mean(), ((0, 0), (0, WINDOW))), np.float32),
        np.array([(noise.gain, noise.base, noise.least) for noise in channels.noises], float),
        np.array(channels.mixing, float, order="C"),
        np.array(channels.unmixing, float, order="C"),
        np.array([_QUANTUM * (span or 1) for span in np.ptp(noisy, axis=(0, 1))]),
    )
    ys, xs = lattice(height, SIDE, STEP)[comm.rank :: comm.size], lattice(width, SIDE, STEP)
    totals, lock = np.zeros((count + 1, height, width), np.int64), threading.Lock()

    def work(space: Workspace, part: slice) -> None:
        y = int(ys[part.start])
        band = totals[:, (top := max(0, y - WINDOW)) : y + WINDOW + SIDE]
        mine = np.zeros(band.shape, np.int64)
        near = xs if wanted is None else xs[[wanted[y : y + SIDE, x : x + SIDE].any() for x in xs]]
        _filter_row(planes, y, near, top, space, mine)
        with lock:
            band += mine

    share_out([_workspace(count) for _ in range(threads)], len(ys), 1, work)
    comm.allreduce(totals)
    return noisy - np.moveaxis(totals[:-1] / np.maximum(totals[-1], 1), 0, 2) * planes.quanta
