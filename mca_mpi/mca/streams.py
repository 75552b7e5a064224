"""Random numbers that depend on the seed and on global indices, never on the rank."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    START = 101
    WEIGHT_NOISE = 102
    REFINEMENT = 103
    SAMPLES = 104
    VISITS = 105
    OVERHAULS = 106
    PATH = 107
    CHOICE = 108


def generator(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    sequence = np.random.SeedSequence(seed, spawn_key=(int(stream), *indices))
    return np.random.Generator(np.random.SFC64(sequence))
