"""Sparse and non-negative PCA as a scikit-learn transformer."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from mca_mpi.data.dataset import precision_of
from mca_mpi.errors import InputError
from mca_mpi.estimators.base import is_mapped, unmasked
from mca_mpi.estimators.stored_pca import StoredPca
from mca_mpi.parallel import Comm, together
from mca_mpi.pca import fit, model, prepare
from mca_mpi.pca.diagnostics import data_faults
from mca_mpi.pca.settings import Settings

_NO_MASKS = "EMPCA takes no missing values. Fill them, or leave out their rows"


def _form(X: Any) -> dict[str, Any]:
    return {"accept_sparse": "csr", "dtype": None if is_mapped(X) else [np.float64, np.float32]}


class EMPCA(StoredPca):
    """Principal components with at most K non-zero loadings, no negative ones, or both.

    Parameters
    ----------
    cardinality : int, sequence of int or None
        K, the most non-zero loadings: one value, or one for each component. None sets no limit.
    random_state : int, RandomState or None
        Seeds the random starts. Under MPI, rank 0's value counts.
    comm : mpi4py communicator or None
        With one, `fit` is collective, and each rank passes its own rows, possibly none.
        A clone keeps the communicator; a pickle drops it.

    Attributes
    ----------
    components_ : ndarray of shape (L, D)
        Loadings of unit length, the largest entry of each positive.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (L,)
        What each component adds to the variance of the spanned subspace, and its share of all.
    zou_variance_ : ndarray of shape (L,)
        The variance of each score that the earlier scores do not predict.
    mean_, scale_ : ndarray of shape (D,)
        Subtracted from the columns, and then their divisors.
    n_iter_ : int
        The most EM iterations that a start took.
    """

    _SETTINGS = Settings

    def __init__(
        self,
        n_components: int = 1,
        cardinality: int | Sequence[int] | None = None,
        nonneg: bool = False,
        scale: bool = False,
        random_state: Any = 0,
        comm: Any = None,
        *,
        center: bool = True,
        disjoint: bool | None = None,
        alpha: float | None = None,
        joint: bool = False,
        method: str = "search",
        restarts: int = 10,
        max_iter: int = 200,
        tol: float = 1e-6,
    ) -> None:
        self._remember(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components of X (n, D), dense or sparse. Whole weights repeat their rows."""
        settings, data, faults = self._prepare(X, sample_weight)
        self._keep(fit.fit(data, settings))
        self._warn(faults)  # last: as an error on rank 0 alone, it would leave the others waiting
        return self

    def fit_covariance(self, covariance: Any) -> Self:
        """Find the components of a covariance matrix (D, D), the same on every rank.

        `mean_` is then zero, so `transform` expects centred rows.
        """
        settings, data, _ = self._prepare(covariance, None, is_covariance=True)
        return self._keep(fit.fit(data, settings))

    def variance_path(
        self,
        X: Any,
        cardinalities: Iterable[int],
        sample_weight: Any = None,
        *,
        covariance: bool = False,
    ) -> model.VariancePath:
        """The first component of X at each cardinality. The estimator itself is not changed."""
        settings, data, faults = self.__sklearn_clone__()._prepare(X, sample_weight, covariance)
        with self._in_own_words():
            path = fit.variance_path(data, settings, cardinalities)
        self._warn(faults)
        return path

    def transform(self, X: Any) -> np.ndarray:
        """The scores (n, L) of these rows. It needs no other rank."""
        check_is_fitted(self)
        X = unmasked(X, _NO_MASKS)
        rows = validate_data(self, X, reset=False, ensure_min_samples=self._least_rows, **_form(X))
        return model.scores(self._normalised(rows), self.components_, self.mean_, self.scale_)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Rows (n, D) from their scores: the projections on the span of the components."""
        check_is_fitted(self)
        scores = check_array(
            unmasked(X, _NO_MASKS), dtype=np.float64, ensure_min_samples=self._least_rows
        )
        if scores.shape[1] != self.n_components_:
            raise InputError(
                f"X has {scores.shape[1]} columns, but there are {self.n_components_} components"
            )
        return model.reconstruct(scores, self.components_, self.mean_, self.scale_)

    def _prepare(
        self, X: Any, weights: Any, is_covariance: bool = False
    ) -> tuple[Settings, prepare.Prepared, list[str]]:
        comm = Comm(self.comm)
        with together(comm), self._in_own_words():
            settings = Settings.from_options(self._given())
            least = 1 if is_covariance else self._least_rows
            X, weights = unmasked(X, _NO_MASKS), unmasked(weights, _NO_MASKS)
            rows = validate_data(self, X, ensure_min_samples=least, **_form(X))
        settings = comm.broadcast(settings)
        self._config, self._description = settings.to_options(), None
        if is_covariance:
            return settings, prepare.from_covariance(rows, settings, comm), []
        types = X.dtypes if hasattr(X, "iloc") else [getattr(X, "dtype", rows.dtype)]
        precision = np.array([precision_of(dtype) for dtype in types])
        prepared = prepare.from_rows(rows, weights, settings, comm, precision)
        data = self._dataset(X, rows, comm)
        return settings, prepared, data_faults(data, prepared, settings, comm)

    def _keep(self, found: model.Components) -> Self:
        self.components_ = found.loadings
        self.explained_variance_ = found.explained_variance
        self.explained_variance_ratio_ = found.explained_variance / found.total_variance
        self.zou_variance_, self._total_variance = found.zou_variance, found.total_variance
        self.mean_, self.scale_ = found.mean, found.scale
        self.n_components_ = len(found.loadings)
        self.n_samples_ = found.n_samples
        self.n_iter_ = found.iterations
        return self

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
