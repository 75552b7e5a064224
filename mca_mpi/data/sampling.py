"""Which image and which place each patch comes from: a function of the seed and its index."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np


def scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 output function: a bijection of uint64 arrays whose results look random."""
    mixed = (values + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def draw(seed: int, indices: np.ndarray, attempt: int, choices: int) -> np.ndarray:
    """For each global index, a uniform choice from `range(choices)`."""
    key = np.random.SeedSequence([seed, attempt]).generate_state(1, np.uint64)
    return (scramble(scramble(indices.astype(np.uint64)) ^ key) % np.uint64(choices)).astype(int)


def deal(n_patches: int, places: Sequence[int], seed: int) -> list[int]:
    """Bounds such that image i gives the patches from `bounds[i]` up to `bounds[i + 1]`.

    Each image's share follows its number of `places`, so every place is as likely as any other.
    """
    total = sum(places)
    offset = int(np.random.default_rng(seed).integers(total))
    return [(before * n_patches + offset) // total for before in accumulate(places, initial=0)]
