"""The features that tell most about each cause."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.analysis.comparison.recovery import dead_units
from mca_mpi.analysis.features import strongest
from mca_mpi.store.causes import own_fields
from mca_mpi.store.model import Model

_ADDED_SHARE = 0.1
"""Of the mean share of a feature. It is added to both sides, so that none leads by being absent."""


class Ranking(NamedTuple):
    columns: list[np.ndarray]
    """Each unit's features, the most telling first. An unused unit has none."""
    ratios: np.ndarray | None
    errors: np.ndarray | None
    """(H, D), for counts: log2 of a feature's share in the cause over its share in all the rest."""


def _contrasts(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The errors come from the noise's curvature in a mean row, with the amplitudes as known."""
    params, usage, count = model.params, model.state.usage[:, None], model.params.n_units
    means = params.prior.amplitudes(count) * np.exp(params.prior.variances(count) / 2)
    added = means[:, None] * own_fields(params)
    in_a_row = usage / model.n_points * added
    rest = params.resting + np.maximum(in_a_row.sum(axis=0) - in_a_row, 0)
    own = added if params.rule.additive else added + params.resting
    logs, variances = [], 0
    for rates, whole, n_rows in ((own, added + rest, usage), (rest, rest, model.n_points)):
        totals = np.maximum(rates.sum(axis=1, keepdims=True), 1e-30)
        floor = _ADDED_SHARE * totals / params.n_features
        curvatures = params.noise.evaluate(whole, whole + floor).curvatures
        logs.append(np.log2((rates + floor) / totals))
        variances += 1 / (np.maximum(n_rows, 1) * curvatures * (rates + floor) ** 2)
    return logs[0] - logs[1], np.sqrt(variances) / math.log(2)


def rank_features(model: Model, count: int | None) -> Ranking:
    """By the magnitude of the weight; for counts, by the ratio less two standard errors.

    By their rates alone, the genes that are common in every cell would lead every unit.
    """
    weights, ratios, errors = model.params.weights, None, None
    count = count or weights.shape[1]
    if model.params.noise.is_positive():
        ratios, errors = _contrasts(model)
        orders = [np.argsort(-bounds, stable=True)[:count] for bounds in ratios - 2 * errors]
    else:
        orders = [strongest(field, count) for field in weights]
    unused = dead_units(model) | ~weights.any(axis=1)
    return Ranking(
        [it[:0] if no else it for it, no in zip(orders, unused, strict=True)], ratios, errors
    )


def feature_columns(model: Model, count: int | None) -> dict[str, np.ndarray]:
    """A tidy table, with a row for each unit and rank."""
    columns, ratios, errors = rank_features(model, count)
    units = np.repeat(np.arange(len(columns)), list(map(len, columns)))
    features, names = np.concatenate(columns), model.description.feature_names
    table = {"unit": units, "rank": np.concatenate([np.arange(len(it)) + 1 for it in columns])}
    table["feature"] = np.array(names, object)[features] if names else features
    measures = {"weight": model.params.weights, "log2_ratio": ratios, "standard_error": errors}
    return table | {name: it[units, features] for name, it in measures.items() if it is not None}
