"""The constrained M-step, and choices that rounding errors must not decide."""

import numpy as np

# Sums over ranks differ in their last bits. Values this close count as equal, and the lower
# column then wins, so that a support does not depend on the number of ranks.
TIE = 1e-10
NEGLIGIBLE = 1e-12


def largest(values: np.ndarray, k: int) -> np.ndarray:
    """A mask of the k largest values along the last axis. Near-ties go to the lower index."""
    size = values.shape[-1]
    if k >= size:
        return np.ones(values.shape, bool)
    edge = np.partition(values, size - k, axis=-1)[..., size - k, None]
    margin = TIE * np.abs(edge)
    kept = values >= edge - margin
    if np.count_nonzero(kept) == k * edge.size:
        return kept
    sure = values > edge + margin
    tied = kept & ~sure
    return sure | (tied & (np.cumsum(tied, axis=-1) <= k - sure.sum(axis=-1, keepdims=True)))


def first_best(values: np.ndarray) -> int:
    """The lowest index among the near-ties for the maximum."""
    top = values.max()
    return int(np.argmax(values >= top - TIE * abs(top)))


def unit(loadings: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1. A zero row stays zero."""
    length = np.sqrt(np.einsum("...d,...d->...", loadings, loadings))[..., None]
    return loadings * (1 / np.where(length > 0, length, 1.0))


def threshold(target: np.ndarray, k: int, nonneg: bool, soft: bool = False) -> np.ndarray:
    """Keep the k largest entries of each row: as they are, or less the next largest if `soft`."""
    size = np.maximum(target, 0) if nonneg else np.abs(target)
    top = size.max(axis=-1, keepdims=True)
    kept = largest(size, k) & (size > NEGLIGIBLE * top)
    if soft:
        shrink = (size * ~kept).max(axis=-1, keepdims=True)
        # A tie with the largest entry would zero the whole row: such a row is not shrunk.
        size = np.maximum(size - np.where(shrink < top * (1 - TIE), shrink, 0), 0)
        return np.copysign(size, target) * kept
    return target * kept


def tidy(loading: np.ndarray) -> np.ndarray:
    """A unit loading without entries that are only rounding error, its largest one positive."""
    size = np.abs(loading)
    loading = np.where(size > NEGLIGIBLE * size.max(), loading, 0.0)
    return unit(-loading if loading[first_best(size)] < 0 else loading) + 0.0  # no -0.0
