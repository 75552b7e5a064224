"""Each row's posterior and fit, a block of rows at a time."""

import numpy as np

from mca_mpi.data.rows import RowSource, as_rows
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import CODES, Posterior, Wanted
from mca_mpi.mca.outliers.marks import WHOLE, as_mask
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import spans
from mca_mpi.store.points import FIT, Points

WITH_MEANS = CODES._replace(means=True)
_STEP_VALUES = 1 << 23
"""Rows and results at a time; more for a large model, which is packed anew for each step."""
_FIT_VALUES = 1 << 17


def values_a_row(params: Params, settings: Settings, wanted: Wanted) -> int:
    states = wanted.n_states * (settings.max_active + 3)
    return 3 * params.n_units + params.n_features * (2 + wanted.means) + states


def rows_a_step(params: Params, settings: Settings, wanted: Wanted) -> int:
    return max(
        1, max(_STEP_VALUES, 4 * params.weights.size) // values_a_row(params, settings, wanted)
    )


def _fit(rows: np.ndarray, means: np.ndarray, params: Params) -> tuple[np.ndarray, ...]:
    noise, observed = params.noise, ~np.isnan(rows)
    # The best mean for a value is that value, but no loss is defined at a limit itself.
    best = np.clip(np.nan_to_num(rows), *np.add(noise.limits, (1e-12, -1e-12)), dtype=float)
    excess = noise.evaluate(rows, means).losses - noise.evaluate(rows, best).losses
    deviance = 2 * excess.sum(axis=1) / np.maximum(observed.sum(axis=1), 1)
    own, fitted = (
        np.where(observed, it - params.offsets, 0.0).astype(float) for it in (rows, means)
    )
    length, other = (np.sqrt((it * it).sum(axis=1)) for it in (own, fitted))
    cosine = (own * fitted).sum(axis=1) / np.where(length * other > 0, length * other, 1)
    return own.sum(axis=1) if noise.is_positive() else length, deviance, cosine


def row_fits(rows: np.ndarray, means: np.ndarray, params: Params) -> dict[str, np.ndarray]:
    """The arrays of `FIT`, as `Points` describes them."""
    found = np.empty((len(FIT), len(rows)))
    for part in spans(len(rows), rows.shape[1], _FIT_VALUES):
        found[:, part] = _fit(rows[part], means[part], params)
    return dict(zip(FIT, found, strict=True))


def stored_arrays(found: Posterior, params: Params, with_means: bool) -> dict[str, np.ndarray]:
    """Under their names in a file."""
    arrays = {"evidence": found.evidence, "marginals": found.marginals}
    if found.amplitudes.shape[1]:
        arrays |= {"amplitudes": found.amplitudes, "standard_errors": found.standard_errors}
    if with_means:
        arrays["means"] = found.means
    if params.outlier_limits is not None:
        rows, columns = found.outliers.T
        sizes = np.where(columns == WHOLE, params.n_features, 1)
        arrays["outliers"] = np.bincount(rows, sizes, len(found.evidence)).astype(np.int32)
        if with_means:
            arrays["is_outlier"] = as_mask(found.outliers, found.means.shape).astype(np.uint8)
    if found.states.shape[1]:
        arrays["states"] = found.states
        arrays["state_probabilities"] = np.exp(found.log_probabilities)
    return arrays


def points_of(
    rows: RowSource, names: tuple[str, ...] | None, params: Params, settings: Settings, threads: int
) -> Points:
    """Local."""
    rows = as_rows(rows)
    codes, fits = np.empty((len(rows), params.n_units), np.float32), np.empty((len(FIT), len(rows)))
    for part in spans(len(rows), 1, rows_a_step(params, settings, WITH_MEANS)):
        found = infer(block := rows[part], params, settings, WITH_MEANS, threads)
        codes[part], fits[:, part] = found.codes, [*row_fits(block, found.means, params).values()]
    return Points(codes, fits[0], fits[1], fits[2], names)
