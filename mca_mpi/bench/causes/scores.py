"""How near learnt fields (K, D) and amplitudes (N, K) come to the truth."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mca_mpi.analysis.comparison.recovery import cosines

_TINY = 1e-12


def assigned(table: np.ndarray) -> np.ndarray:
    """For each row, its entry under the best one-to-one assignment of columns; 0 if left over."""
    chosen = np.zeros_like(table)
    places = linear_sum_assignment(table, maximize=True)
    chosen[places] = table[places]
    return chosen.sum(axis=1)


def pearson(true: np.ndarray, learnt: np.ndarray) -> np.ndarray:
    """Between the columns of two arrays; 0 for a constant one."""
    if not true.size:
        return np.zeros((0, learnt.shape[1]))
    return cosines((true - true.mean(axis=0)).T, (learnt - learnt.mean(axis=0, dtype=float)).T)


def proportions(fields: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """(N, K): the part of a row's sum that each cause makes."""
    made = _TINY + fields.sum(axis=1) * amplitudes
    return made / made.sum(axis=1)[:, None]


def proportion_error(true: np.ndarray, learnt: np.ndarray) -> float:
    """The mean absolute error, with causes assigned by their correlation."""
    own, theirs = linear_sum_assignment(pearson(true, learnt), maximize=True)
    return float(np.mean(abs(true[:, own] - learnt[:, theirs])))


def held_out_gain(
    held: sparse.coo_array, usual: np.ndarray, fields: np.ndarray, amplitudes: np.ndarray
) -> float:
    """Nats a `held` count, over the columns' `usual` frequencies. Those make 1% of the forecast."""
    profiles = (fields / (_TINY + fields.sum(axis=1)[:, None])).T
    forecast = (proportions(fields, amplitudes)[held.row] * profiles[held.col]).sum(axis=1)
    return float(np.average(np.log(0.01 + 0.99 * forecast / usual[held.col]), weights=held.data))


def accuracy(codes: np.ndarray, classes: np.ndarray, of_proportions: bool = False) -> float:
    """Of a logistic regression, in three folds. Codes of any scale are standardised first."""
    if of_proportions:
        classifier, codes = LogisticRegression(C=100, max_iter=1000), np.sqrt(codes)
    else:
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return float(cross_val_score(classifier, codes, classes, cv=3).mean())
