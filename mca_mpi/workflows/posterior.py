"""Each row's posterior and fit, a block of rows at a time."""

import numpy as np

from mca_mpi.data.rows import Block, RowSource, as_rows, dense, n_stored
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import CODES, Posterior, Wanted
from mca_mpi.mca.outliers.fits import has_pooled_fits, pooled_fits
from mca_mpi.mca.outliers.marks import WHOLE, as_mask
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import Comm, spans
from mca_mpi.store.points import FIT, Points

_STEP_VALUES = 1 << 23
"""Rows and results at a time; more for a large model, which is packed anew for each step."""
_FIT_VALUES = 1 << 17


def for_fits(params: Params, wanted: Wanted = CODES) -> Wanted:
    """With all that `row_fits` needs."""
    return wanted._replace(means=wanted.means or not has_pooled_fits(params))


def values_a_row(params: Params, settings: Settings, wanted: Wanted, filled: float = 1) -> int:
    """`filled` is the share of the values that are stored."""
    states = wanted.n_states * (settings.max_active + 3)
    return (
        3 * params.n_units + int(params.n_features * (3 if wanted.means else 2 * filled)) + states
    )


def rows_a_step(params: Params, settings: Settings, wanted: Wanted, filled: float = 1) -> int:
    most = max(_STEP_VALUES, 4 * params.weights.size)
    return max(1, most // values_a_row(params, settings, wanted, filled))


def filled_share(rows: RowSource, comm: Comm) -> float:
    """Collective. Of all ranks' values, those that are stored."""
    size, count = rows.shape[0] * rows.shape[1], n_stored(rows)
    counts, sizes = zip(*comm.allgather((size if count is None else count, size)), strict=True)
    return sum(counts) / max(sum(sizes), 1)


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


def row_fits(rows: Block, found: Posterior, params: Params, threads: int) -> dict[str, np.ndarray]:
    """The arrays of `FIT`, as `Points` describes them."""
    fits = np.empty((len(FIT), rows.shape[0]))
    if has_pooled_fits(params):
        fits[:] = pooled_fits(as_rows(rows), found.codes, params, threads)
    else:
        for part in spans(rows.shape[0], params.n_features, _FIT_VALUES):
            fits[:, part] = _fit(dense(rows[part]), found.means[part], params)
    return dict(zip(FIT, fits, strict=True))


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
    rows, wanted = as_rows(rows), for_fits(params)
    codes, fits = np.empty((len(rows), params.n_units), np.float32), np.empty((len(FIT), len(rows)))
    step = rows_a_step(params, settings, wanted, filled_share(rows, Comm()))
    for part in spans(len(rows), 1, step):
        found = infer(block := rows.block(part), params, settings, wanted, threads)
        codes[part] = found.codes
        fits[:, part] = [*row_fits(block, found, params, threads).values()]
    return Points(codes, fits[0], fits[1], fits[2], names)
