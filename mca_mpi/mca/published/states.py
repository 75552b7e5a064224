"""The states of K_n that have two or more active units, as sets of candidate slots."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class States:
    """S states in depth-first order, so that a state follows the one that lacks its last slot."""

    members: np.ndarray
    """uint16 (S, γ): ascending slots; places beyond the state's size are 0."""
    sizes: np.ndarray
    """uint8 (S,)"""

    def __len__(self) -> int:
        return len(self.sizes)

    def complements(self, n_candidates: int) -> np.ndarray:
        """uint32 (S,): the bit mask of the slots that each state leaves out."""
        used = np.arange(self.members.shape[1]) < self.sizes[:, None]
        masks = np.where(used, 1 << self.members.astype(np.int64), 0).sum(axis=1)
        return ((1 << n_candidates) - 1 - masks).astype(np.uint32)

    def families(self) -> np.ndarray:
        """int32 (F, γ + 8): up to four states that differ only in their last slot.

        A row holds the slots that they share, the last repeated up to γ; their four last slots; and
        their four numbers, −1 where there are fewer.
        """
        depth, numbers = self.members.shape[1], np.arange(len(self))
        last = self.members[numbers, self.sizes - 1]
        shared = np.where(np.arange(depth) < self.sizes[:, None] - 1, self.members, 0)
        shared = np.maximum.accumulate(shared, axis=1)
        order = np.lexsort((last, *shared.T[::-1]))
        place = (last - shared[:, -1] - 1)[order] % 4
        family = np.cumsum(place == 0) - 1
        table = np.zeros((np.count_nonzero(place == 0), depth + 8), np.int32)
        table[:, -4:] = -1
        table[family, :depth] = shared[order]
        table[family, depth + place], table[family, depth + 4 + place] = last[order], order
        return table


def _extensions(state: tuple[int, ...], n_slots: int, room: int) -> Iterator[tuple[int, ...]]:
    for slot in range(state[-1] + 1 if state else 0, n_slots):
        if state:
            yield (len(state) + 1, *state, slot, *[0] * (room - 1))
        if room > 1:
            yield from _extensions((*state, slot), n_slots, room - 1)


@lru_cache(maxsize=4)
def multi_unit_states(n_candidates: int, max_active: int) -> States:
    rows = _extensions((), n_candidates, max_active)
    table = np.fromiter(rows, np.dtype((np.uint16, (max_active + 1,))))
    return States(table[:, 1:].copy(), table[:, 0].astype(np.uint8))
