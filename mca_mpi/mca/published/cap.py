"""How many units are on under the prior, and the π update that corrects for the truncation.

The count is Poisson-binomial, which is binomial where all units share one π. Everything is in log
space: with πH far above γ, the mass of the small states underflows.
"""

import numpy as np


def _symmetric_sums(log_odds: np.ndarray, depth: int) -> np.ndarray:
    """[k, i]: the log of the summed odds of all k-sets among the first i units."""
    table = np.full((depth + 1, len(log_odds) + 1), -np.inf)
    table[0] = 0
    for k in range(1, depth + 1):
        table[k, 1:] = np.logaddexp.accumulate(log_odds + table[k - 1, :-1])
    return table


def tail(probabilities: np.ndarray, max_active: int) -> float:
    """P(|s| > γ) for priors (H,), summed over the unit that is the (γ + 1)-th to be on."""
    log_off = np.log1p(-probabilities)
    log_odds = np.log(probabilities) - log_off
    exactly_full = _symmetric_sums(log_odds, max_active)[-1, :-1]
    return min(1.0, float(np.exp(exactly_full + log_odds + np.cumsum(log_off)).sum()))


def truncation_factors(probabilities: np.ndarray, max_active: int) -> np.ndarray:
    """For each unit, P(|s| <= γ) / P(at most γ − 1 of the others are on)."""
    log_off = np.log1p(-probabilities)
    log_odds = np.log(probabilities) - log_off
    before = _symmetric_sums(log_odds, max_active)
    after = _symmetric_sums(log_odds[::-1], max_active - 1)[:, ::-1]
    after_at_most = np.logaddexp.accumulate(after, axis=0)
    others = np.logaddexp.reduce(before[:-1, :-1] + after_at_most[::-1, 1:], axis=0)
    return np.exp(np.logaddexp.reduce(before[:, -1]) - others + log_off)
