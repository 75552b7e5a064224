"""Random numbers that depend on the seed and on global indices, never on the rank."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    START = 101
    WEIGHT_NOISE = 102
    REFINEMENT = 103
    SAMPLES = 104


def generator(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), *indices))
    return np.random.Generator(np.random.SFC64(sequence))


def uniforms(rng: np.random.Generator, indices: np.ndarray) -> np.ndarray:
    """A number in (0, 1) for each global index, from one draw of `rng` (the SplitMix64 mix)."""
    x = indices.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    x += rng.integers(1 << 63, dtype=np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return (((x ^ (x >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52
