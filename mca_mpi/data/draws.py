"""Random draws that depend on a seed and on global indices, never on the rank or on N."""

from collections.abc import Callable

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
BLOCK = 256


def _mix(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 output function: a bijection of uint64 arrays whose results look random."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def scramble(values: np.ndarray) -> np.ndarray:
    return _mix((values + np.uint64(1)) * _GOLDEN)


def draw(seed: int, indices: np.ndarray, attempt: int, choices: int) -> np.ndarray:
    """For each index, a uniform choice from `range(choices)`."""
    key = np.random.SeedSequence([seed, attempt]).generate_state(1, np.uint64)
    return (scramble(scramble(indices.astype(np.uint64)) ^ key) % np.uint64(choices)).astype(int)


def uniforms(rng: np.random.Generator, indices: np.ndarray) -> np.ndarray:
    """For each index, a number in (0, 1), from one draw of `rng`."""
    mixed = _mix(indices.astype(np.uint64) * _GOLDEN + rng.integers(1 << 63, dtype=np.uint64))
    return ((mixed >> np.uint64(12)) + 0.5) / 2.0**52


def fill_by_blocks(
    indices: range, make: Callable[[int], tuple[np.ndarray, ...]], *outs: np.ndarray
) -> None:
    """Fill a row of each of `outs` for each index. `make(k)` draws the k-th `BLOCK` of indices."""
    for first in range(indices.start - indices.start % BLOCK, indices.stop, BLOCK):
        low, high = max(first, indices.start), min(first + BLOCK, indices.stop)
        for out, block in zip(outs, make(first // BLOCK), strict=True):
            out[low - indices.start : high - indices.start] = block[low - first : high - first]
