"""The linear contrast (Eq. 4): ICA and sparse coding of the same patches, by scikit-learn."""

import warnings
from dataclasses import dataclass

import numpy as np

from mca_mpi.errors import InputError
from mca_mpi.parallel import spans

_ICA_ITERATIONS = 200
_ICA_TOLERANCE = 1e-3
_ICA_VARIANCE = 0.99
_ICA_MOST_FEATURES = 8192  # their covariance is decomposed whole
_LARGEST_BATCH, _BATCHES_A_STAGE = 1024, 10
_BLOCK = 10_000


@dataclass(frozen=True)
class LinearBasis:
    fields: np.ndarray
    """(components, D): the generating fields, which play the part of W."""
    usage: np.ndarray
    """The patches in which each component is not zero, of up to 5,000 for sparse coding."""
    iterations: int
    converged: bool | None
    """None for sparse coding, which makes a fixed number of passes."""


def standardise(patches: np.ndarray) -> np.ndarray:
    """Patches (N, D) about their mean, with a mean variance of 1 a pixel."""
    if (patches.min(axis=0) == patches.max(axis=0)).all():
        raise InputError("--linear needs patches that differ, and these are all alike")
    centred = np.asarray(patches, np.float32) - patches.mean(0, np.float64).astype(np.float32)
    centred /= np.sqrt(np.einsum("nd,nd->", centred, centred, dtype=np.float64) / centred.size)
    return centred


def default_passes(n_patches: int) -> int:
    """Enough passes for sparse coding to see about 200,000 patches, within reason."""
    return min(max(2, round(200_000 / n_patches)), 20)


def ica(patches: np.ndarray, n_components: int, seed: int, trim: bool = False) -> LinearBasis:
    """FastICA of standardised patches, with at most as many components as their rank.

    `trim` keeps no more than hold 99% of the variance. The filter leaves little but noise in the
    other directions, and whitening would make a component of each.
    """
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    if patches.shape[1] > _ICA_MOST_FEATURES:
        raise InputError(
            f"--linear: ICA takes up to {_ICA_MOST_FEATURES:,} features, and the data has "
            f"{patches.shape[1]:,}. Use --linear-models sparse"
        )
    # Whitened here, since FastICA would blow up the directions that hold only rounding errors.
    scatter = np.zeros((patches.shape[1],) * 2)
    for part in spans(len(patches), 1, _BLOCK):
        wide = patches[part].astype(np.float64)
        scatter += wide.T @ wide
    variances, axes = np.linalg.eigh(scatter / len(patches))
    count = min(n_components, int((variances > 1e-8 * variances[-1]).sum()))
    if trim:
        held = np.cumsum(variances[::-1]) / variances.sum()
        count = min(count, int(np.searchsorted(held, _ICA_VARIANCE)) + 1)
    widths, axes = np.sqrt(variances[-count:]), axes[:, -count:]
    model = FastICA(whiten=False, max_iter=_ICA_ITERATIONS, tol=_ICA_TOLERANCE, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # reported in the result
        model.fit(patches @ (axes / widths).astype(np.float32))
    fields = ((axes * widths) @ model.mixing_).T
    usage = np.full(count, float(len(patches)))
    return LinearBasis(fields, usage, int(model.n_iter_), model.n_iter_ < _ICA_ITERATIONS)


def sparse_coding(
    patches: np.ndarray, n_components: int, seed: int, penalty: float, passes: int
) -> LinearBasis:
    """A dictionary of unit-length fields for standardised patches, with an L1 penalty."""
    from sklearn.decomposition import MiniBatchDictionaryLearning
    from sklearn.exceptions import ConvergenceWarning

    rng = np.random.default_rng(seed)
    start = rng.standard_normal((n_components, patches.shape[1]))
    start /= np.linalg.norm(start, axis=1, keepdims=True)
    batch = min(max(len(patches) // 20, 32), _LARGEST_BATCH)
    n_stages = -(-len(patches) // (batch * _BATCHES_A_STAGE))
    model = MiniBatchDictionaryLearning(
        n_components,
        alpha=penalty,
        batch_size=batch,
        max_iter=1,
        tol=0,
        max_no_improvement=None,
        dict_init=start.astype(np.float32),
        fit_algorithm="cd",
        transform_algorithm="lasso_cd",
        transform_max_iter=20,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a rough code serves an online update
        # The online update never forgets its first, poor codes. Until the last pass, then, it
        # starts afresh from its own dictionary every few batches.
        for _ in range(passes - 1):
            for stage in np.array_split(rng.permutation(len(patches)), n_stages):
                model.set_params(dict_init=model.fit(patches[stage]).components_)
        model.fit(patches)
        usage = np.count_nonzero(model.transform(patches[:: -(-len(patches) // 5000)]), axis=0)
    return LinearBasis(model.components_.astype(np.float64), usage.astype(float), passes, None)
