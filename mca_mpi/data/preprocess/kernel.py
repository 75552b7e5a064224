"""The compiled steps from a window of an image to a row of data.

Every loop runs over one patch, without fast-math, so a patch's bits depend on nothing else.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import inlined, kernel, variant


class Steps(NamedTuple):
    height: int
    width: int
    n_clamped: int
    taps: np.ndarray  # (2, margin + 1): half of each Gaussian; with no margin there is no filter
    subtract_mean: bool
    target_peak: float  # if positive, each patch is scaled to it; otherwise all by `gain`
    gain: float


@inlined
def _clamp(window: np.ndarray, keys: np.ndarray, n_clamped: int) -> None:
    """Lower the `n_clamped` largest values to the next largest.

    Bisects over the floats' bit patterns: a few vectorised counts beat a branching selection.
    """
    bits = window.view(np.int32)
    low, high = np.int32(2**31 - 1), np.int32(-(2**31))
    for i in range(len(bits)):
        key = np.int32(bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF))  # ordered as the floats are
        keys[i] = key
        low, high = min(low, key), max(high, key)
    while low < high:
        middle = np.int32((np.int64(low) + np.int64(high)) >> 1)
        above = np.int32(0)
        for i in range(len(keys)):
            above = np.int32(above + np.int32(keys[i] > middle))
        if above > n_clamped:
            low = np.int32(middle + 1)
        else:
            high = middle
    for i in range(len(bits)):
        key = min(keys[i], low)
        bits[i] = key ^ ((key >> 31) & 0x7FFFFFFF)


@inlined
def _blur(source: np.ndarray, taps: np.ndarray, stride: int, out: np.ndarray) -> None:
    """A symmetric filter along one axis of a flattened window. `taps[0]` is its middle."""
    middle = (len(taps) - 1) * stride
    centre, tap = source[middle:], taps[0]
    for i in range(len(out)):
        out[i] = tap * centre[i]
    for distance in range(1, len(taps)):
        tap = taps[distance]
        if tap > 0:
            before = source[middle - distance * stride :]
            after = source[middle + distance * stride :]
            for i in range(len(out)):
                out[i] += tap * (before[i] + after[i])


@kernel
def make_patches(
    image: np.ndarray, corners: np.ndarray, steps: Steps, rows: np.ndarray, peaks: np.ndarray
) -> None:
    """Fill `rows` (n, area or 2·area), and `peaks` (n,) with each largest magnitude unscaled."""
    height, width, n_clamped, taps, subtract_mean, target_peak, gain = steps
    tops, lefts = corners[0], corners[1]
    margin = taps.shape[1] - 1
    down, across, area = height + 2 * margin, width + 2 * margin, height * width
    window = np.empty(down * across, np.float32)
    keys = np.empty(down * across, np.int32)
    columns = np.empty(height * across, np.float32)
    blurred = np.empty((2, height * across - 2 * margin), np.float32)
    patch = np.empty(area, np.float32)
    magnitude = np.empty(1, np.float32)
    zero = np.float32(0)
    for n in range(len(tops)):
        for y in range(down):
            source, line = image[tops[n] + y, lefts[n] :], window[y * across :]
            for x in range(across):
                line[x] = source[x]
        if n_clamped > 0:
            _clamp(window, keys, n_clamped)
        if margin > 0 or subtract_mean:
            # These steps ignore a constant. Without it, a flat window gives exact zeros.
            level = window[(down // 2) * across + across // 2]
            for i in range(len(window)):
                window[i] -= level
        if margin > 0:
            for which in range(2):
                _blur(window, taps[which], across, columns)
                _blur(columns, taps[which], 1, blurred[which])
            for y in range(height):
                narrow, wide = blurred[0, y * across :], blurred[1, y * across :]
                line = patch[y * width :]
                for x in range(width):
                    line[x] = narrow[x] - wide[x]
        else:
            for i in range(area):
                patch[i] = window[i]
        if subtract_mean:
            total = 0.0
            for i in range(area):
                total += patch[i]
            mean = np.float32(total / area)
            for i in range(area):
                patch[i] -= mean
        bits, largest = patch.view(np.int32), np.int32(0)
        for i in range(area):  # an integer maximum is vectorised; a float's is not
            largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
        magnitude.view(np.int32)[0] = largest
        peaks[n] = magnitude[0]
        divisor, factor = np.float32(1), np.float32(gain)
        if target_peak > 0 and largest > 0:
            divisor, factor = magnitude[0], np.float32(target_peak)
        row = rows[n]
        for i in range(area):
            row[i] = patch[i] / divisor * factor
        if len(row) > area:
            off = row[area:]
            for i in range(area):
                value = row[i]
                off[i] = -value if value < 0 else zero
                row[i] = value if value > 0 else zero


@cache
def splitter(dtype: str) -> Callable[..., None]:
    """The kernel that writes the ON and OFF halves of `signed[which]`. NaN stays, in both."""

    def split(signed: np.ndarray, which: np.ndarray, out: np.ndarray) -> None:
        width, zero = signed.shape[1], out.dtype.type(0)
        for n in range(len(which)):
            row, on, off = signed[which[n]], out[n, :width], out[n, width:]
            for d in range(width):
                on[d] = zero if row[d] <= 0 else row[d]
                off[d] = zero if row[d] >= 0 else -row[d]

    return variant(split, dtype)
