"""Which features a unit stands for."""

import numpy as np


def strongest(sizes: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` features by one unit's weights, and none that it leaves alone."""
    order = np.argsort(-np.abs(sizes), stable=True)[:count]
    return order[sizes[order] != 0]
