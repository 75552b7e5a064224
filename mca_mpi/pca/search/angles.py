"""The M-step under quasi-orthogonality: |v·w| <= α|w| for every other component v.

That set is not convex. With u the current unit loading, |w| >= u·w, so the cone
(±v - αu)·w <= 0 lies inside it and holds u. Projecting on the cone therefore keeps the constraint
after normalising, and never does worse than u.
"""

import numpy as np
from scipy.optimize import nnls

from mca_mpi.pca.search.threshold import NEGLIGIBLE, threshold, unit

_SLACK = 1e-10


def project_on_cone(
    target: np.ndarray, walls: np.ndarray, nonneg: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest w with `walls @ w <= 0`, and w >= 0 if asked; and the walls' multipliers.

    Newton's method on the dual, which is piecewise quadratic with one variable a wall.
    """

    def primal(multipliers: np.ndarray) -> np.ndarray:
        point = target - multipliers @ walls
        return np.maximum(point, 0) if nonneg else point

    multipliers, point = np.zeros(len(walls)), primal(np.zeros(len(walls)))
    for _ in range(50):
        free = point > 0 if nonneg else np.ones(len(point), bool)
        if not free.any():
            break
        step = nnls(walls[:, free].T, target[free], maxiter=100 * len(walls))[0] - multipliers
        trial = primal(multipliers + step)
        if not nonneg or np.array_equal(trial > 0, free):
            return trial, multipliers + step
        for _ in range(30):
            if trial @ trial < point @ point:
                break
            step /= 2
            trial = primal(multipliers + step)
        else:
            break
        multipliers, point = multipliers + step, trial
    return point, multipliers


def angled_step(
    target: np.ndarray,
    current: np.ndarray,
    others: np.ndarray,
    alpha: float,
    k: int,
    nonneg: bool,
    soft: bool = False,
) -> np.ndarray:
    """A loading near `target` with at most k entries, within α of `others`; or else zero."""
    walls = (others if nonneg else np.vstack([others, -others])) - alpha * current
    floor = NEGLIGIBLE * np.abs(target).max()

    def on(support: np.ndarray, aim: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loading, multipliers = np.zeros(len(aim)), np.zeros(len(walls))
        if len(support):
            part, multipliers = project_on_cone(aim[support], walls[:, support], nonneg)
            part *= np.abs(part) > floor
            if np.abs(others[:, support] @ unit(part)).max() <= alpha + _SLACK:
                loading[support] = part
        return loading, multipliers

    usable = target != 0
    if k >= np.count_nonzero(usable):
        return on(np.flatnonzero(usable), target)[0]
    held = np.flatnonzero(current)
    staying, prices = on(held if len(held) <= k else held[:0], target)  # a start may be dense
    if not staying.any():
        prices = on(np.flatnonzero(usable), target)[1]
    # The multipliers price the overlap, and so say which columns are worth their place.
    proposal = threshold((target - prices @ walls) * usable, k, nonneg, soft)
    moving = on(np.flatnonzero(proposal), proposal if soft else target)[0]
    if soft:
        return moving if moving.any() else staying
    return moving if moving @ moving > (staying @ staying) * (1 + _SLACK) else staying
