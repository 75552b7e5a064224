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
    target: np.ndarray, normals: np.ndarray, nonneg: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest w with `normals @ w <= 0`, and w >= 0 if asked; and the Lagrange multipliers.

    Newton's method on the dual, which is piecewise quadratic with one variable a constraint.
    """

    def primal(multipliers: np.ndarray) -> np.ndarray:
        point = target - multipliers @ normals
        return np.maximum(point, 0) if nonneg else point

    multipliers, point = np.zeros(len(normals)), primal(np.zeros(len(normals)))
    for _ in range(50):
        free = point > 0 if nonneg else np.ones(len(point), bool)
        if not free.any():
            break
        step = nnls(normals[:, free].T, target[free], maxiter=100 * len(normals))[0] - multipliers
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
    normals = (others if nonneg else np.vstack([others, -others])) - alpha * current
    floor = NEGLIGIBLE * np.abs(target).max()

    def on(support: np.ndarray, aim: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loading, multipliers = np.zeros(len(aim)), np.zeros(len(normals))
        if len(support):
            part, multipliers = project_on_cone(aim[support], normals[:, support], nonneg)
            part *= np.abs(part) > floor
            if np.abs(others[:, support] @ unit(part)).max() <= alpha + _SLACK:
                loading[support] = part
        return loading, multipliers

    usable = target != 0
    if k >= np.count_nonzero(usable):
        return on(np.flatnonzero(usable), target)[0]
    held = np.flatnonzero(current)
    staying, duals = on(held if len(held) <= k else held[:0], target)  # a start may be dense
    if not staying.any():
        duals = on(np.flatnonzero(usable), target)[1]
    # The multipliers penalise the overlap, and so say which columns are worth their place.
    proposal = threshold((target - duals @ normals) * usable, k, nonneg, soft)
    moving = on(np.flatnonzero(proposal), proposal if soft else target)[0]
    if soft:
        return moving if moving.any() else staying
    return moving if moving @ moving > (staying @ staying) * (1 + _SLACK) else staying
