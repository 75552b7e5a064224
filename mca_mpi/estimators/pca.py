"""Sparse and non-negative PCA as a scikit-learn transformer."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import numpy.typing as npt
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from mca_mpi.data.dataset import Description, precision_of
from mca_mpi.data.preprocess.counts import normalise_counts
from mca_mpi.errors import InputError
from mca_mpi.estimators.annotated import fields_by_gene, is_annotated
from mca_mpi.estimators.base import (
    Estimator,
    Matrix,
    Seed,
    Shape,
    is_mapped,
    refuse_to_replace,
    unmasked,
)
from mca_mpi.estimators.views import chosen_units, shaped
from mca_mpi.mca.settings import Hardware
from mca_mpi.options import whole
from mca_mpi.parallel import Comm, together
from mca_mpi.parallel.launch import usable_cores
from mca_mpi.pca import fit, model, prepare, tables
from mca_mpi.pca.deflation import orthonormal
from mca_mpi.pca.diagnostics import data_warnings
from mca_mpi.pca.moments import column_sums
from mca_mpi.pca.settings import Settings
from mca_mpi.store.pca import PcaResult, pca_path, read_pca, write_pca

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_NO_MASKS = "EMPCA takes no missing values. Fill them, or leave out their rows"


def _form(X: Matrix) -> dict[str, Any]:
    return {"accept_sparse": "csr", "dtype": None if is_mapped(X) else [np.float64, np.float32]}


class EMPCA(Estimator):
    """Principal components with at most K non-zero loadings, no negative ones, or both.

    Parameters
    ----------
    cardinality : int, sequence of int, "auto" or None
        K, the most non-zero loadings: one value, or one for each component. None sets no limit.
        "auto" takes the smallest K whose held-out variance is within a standard error of the best.
    replicates : int
        Refits to random halves of the rows, for `stability_` and `selection_frequency_`.
    certify : float or None
        Seconds of branch and bound for each component, for `upper_bound_` and `gap_`.
    n_jobs : int or None
        Threads for `certify`; -1 is every core. None: every core, or one under an MPI launcher.
    random_state : int, RandomState or None
        Seeds the random starts, folds and halves. Under MPI, rank 0's value counts.
    comm : mpi4py communicator or None
        With one, `fit` is collective, and each rank passes its own rows, possibly none.
        A clone keeps the communicator; a pickle drops it.

    Attributes
    ----------
    components_ : ndarray of shape (L, D)
        Loadings of unit length, the largest entry of each positive.
    explained_variance_ : ndarray of shape (L,)
        What each component adds to the variance of the spanned subspace.
    explained_variance_ratio_ : ndarray of shape (L,)
        That, as a share of the total variance.
    zou_variance_ : ndarray of shape (L,)
        The variance of each score that the earlier scores do not predict.
    mean_ : ndarray of shape (D,)
        Subtracted from the columns.
    scale_ : ndarray of shape (D,)
        The divisors of the centred columns.
    n_iter_ : int
        The most EM iterations that a start took.
    cardinality_ : ndarray of shape (L,)
        The number of non-zero loadings.
    rivals_ : ndarray of shape (L, D) or None
        If some component is nearly tied with a different one: that loading, and else zeros.
    rival_ratio_ : ndarray of shape (L,) or None
        A rival's variance over its component's, from 0.99 to 1; 0 where there is none.
    validation_ : structured ndarray or None
        With "auto", a row for each K tried: `component`, `cardinality`, held-out `variance`, the
        standard `error` of its distance from the best, and whether it was `chosen`.
    stability_ : ndarray of shape (L,) or None
        With `replicates`, the mean absolute cosine with a refit's match. Below 0.9 is unstable.
    selection_frequency_ : ndarray of shape (L, D) or None
        The share of those matches that use a feature.
    upper_bound_ : ndarray of shape (L,) or None
        With `certify`, `explained_variance_ * (1 + gap_)`.
    gap_ : ndarray of shape (L,) or None
        Once the earlier components are projected out, no loading has more variance than the
        component by more than this share. 0 proves it optimal.

    Examples
    --------
    >>> model = EMPCA(n_components=2, cardinality=3, nonneg=True).fit(X)
    >>> scores = model.transform(X)
    """

    _SETTINGS = Settings
    # As for a fit in Python; and a pickle of version 0.1.0 has none of these.
    _description: Description | None = None
    _config: dict[str, Any] | None = None
    _total_variance: float | None = None

    def __init__(
        self,
        n_components: int = 1,
        cardinality: int | Sequence[int] | Literal["auto"] | None = None,
        nonneg: bool = False,
        scale: bool = False,
        random_state: Seed = 0,
        comm: object = None,
        *,
        center: bool = True,
        disjoint: bool | None = None,
        alpha: float | None = None,
        joint: bool = False,
        method: str = "search",
        restarts: int = 10,
        max_iter: int = 200,
        tol: float = 1e-6,
        replicates: int = 0,
        certify: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._remember(locals())

    def fit(
        self,
        X: Matrix,
        y: object = None,
        sample_weight: npt.ArrayLike | None = None,
        *,
        layer: str | None = None,
    ) -> Self:
        """Find the components of some rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, D), or AnnData
            Under MPI, this rank's rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            Whole weights repeat their rows.
        layer : str or None
            Of an AnnData: a layer, "raw" or "X". The other methods then read the same.

        Returns
        -------
        EMPCA
            This estimator.
        """
        settings, data, warnings = self._prepare(X, sample_weight, layer=layer)
        ties = self._fit(data, settings)
        # Last: as an error on rank 0 alone, a warning would leave the others waiting.
        self._warn(warnings + ties)
        return self

    def fit_covariance(self, covariance: Matrix) -> Self:
        """Find the components of a covariance matrix.

        Parameters
        ----------
        covariance : array-like or sparse matrix of shape (D, D)
            The same on every rank.

        Returns
        -------
        EMPCA
            This estimator. Its `mean_` is zero, so `transform` expects centred rows.
        """
        settings, data, _ = self._prepare(covariance, None, is_covariance=True)
        self._warn(self._fit(data, settings))
        return self

    def variance_path(
        self,
        X: Matrix,
        cardinalities: Iterable[int],
        sample_weight: npt.ArrayLike | None = None,
        *,
        covariance: bool = False,
    ) -> model.VariancePath:
        """Find the first component at each cardinality, without changing the estimator.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, D)
            As for `fit`.
        cardinalities : iterable of int
            Those above D count as D.
        sample_weight : array-like of shape (n,), optional
            As for `fit`.
        covariance : bool
            Whether X is a covariance matrix.

        Returns
        -------
        VariancePath
            The distinct `cardinalities` in rising order, their `variances`, and their `loadings`
            as the rows of a CSR array.
        """
        twin, layer = self.__sklearn_clone__(), self._layer if is_annotated(X) else None
        settings, data, warnings = twin._prepare(X, sample_weight, covariance, layer)
        with self._in_own_words():
            path = fit.variance_path(data, settings, cardinalities)
        self._warn(warnings)
        return path

    def transform(self, X: Matrix, *, layer: str | None = None) -> np.ndarray:
        """Compute the scores of some rows. This needs no other rank.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, D), or AnnData
            With the columns of the fit.
        layer : str or None
            Of an AnnData. None: that of the fit.

        Returns
        -------
        ndarray of shape (n, L)
            `((X - mean_) / scale_) @ components_.T`.
        """
        rows = self._new_rows(self._chosen(X, layer))
        return model.scores(rows, self.components_, self.mean_, self.scale_)

    def score(
        self, X: Matrix, y: object = None, sample_weight: npt.ArrayLike | None = None
    ) -> float:
        """Measure the share of some rows' variance that the components span.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n, D)
            With the columns of the fit. This needs no other rank.
        y : None
            Ignored.
        sample_weight : array-like of shape (n,), optional
            As for `fit`.

        Returns
        -------
        float
            From 0 to 1, about `mean_` and in units of `scale_`. For the rows of the fit it is the
            sum of `explained_variance_ratio_`.
        """
        rows, weights = prepare.checked(self._new_rows(X), unmasked(sample_weight, _NO_MASKS))
        inside = model.scores(rows, orthonormal(self.components_), self.mean_, self.scale_)
        total = column_sums(rows, weights, self.mean_, 2, Comm()) @ self.scale_**-2
        return float(weights @ (inside**2).sum(axis=1) / total) if total else 0.0

    def top_features(self, n: int | None = 10) -> "DataFrame":
        """List each component's non-zero loadings, the largest magnitude first.

        Parameters
        ----------
        n : int or None
            The most for a component. None lists all.

        Returns
        -------
        pandas.DataFrame
            `unit` (from 0), `rank` (from 1), `feature` (its name, or its column from 0) and
            `weight`; with `replicates` also the selection `frequency`.
        """
        import pandas as pd

        if n is not None and not whole().accepts(n):
            raise InputError(f"n must be an integer >= 1, or None, not {n!r}")
        found, names = self._found(), self._about(None).feature_names
        rows = [
            (unit, *row[1:])
            for unit in range(self.n_components_)
            for row in tables.feature_rows(found, names or range(self.n_features_in_), unit, n)
        ]
        table = pd.DataFrame(rows, columns=["unit", *tables.FeatureRow._fields[1:]])
        return table.dropna(axis="columns", how="all")

    def annotate(self, adata: Any, *, layer: str | None = None) -> None:
        """Write the result into an AnnData.

        Parameters
        ----------
        adata : anndata.AnnData
            It gets the scores as `obsm["X_empca"]`, the loadings (genes, L) as
            `varm["empca_fields"]`, and the columns of `variance.csv` as `uns["empca"]`. It may have
            further genes.
        layer : str or None
            None: that of the fit.
        """
        found, names = self._found(), self._about(None).feature_names
        fields = fields_by_gene(adata, found.loadings, names)
        rows = self._new_rows(self._chosen(adata, layer))
        adata.obsm["X_empca"] = model.scores(rows, found.loadings, found.mean, found.scale)
        adata.varm["empca_fields"] = fields
        header, lines = tables.filled(tables.component_rows(found))
        adata.uns["empca"] = dict(zip(header, map(np.array, zip(*lines, strict=True)), strict=True))

    def inverse_transform(self, X: npt.ArrayLike) -> np.ndarray:
        """Reconstruct rows from their scores.

        Parameters
        ----------
        X : array-like of shape (n, L)
            Scores, as from `transform`.

        Returns
        -------
        ndarray of shape (n, D)
            The rows' projections on the span of the components.
        """
        check_is_fitted(self)
        scores = check_array(
            unmasked(X, _NO_MASKS), dtype=np.float64, ensure_min_samples=self._least_rows
        )
        if scores.shape[1] != self.n_components_:
            raise InputError(
                f"X has {scores.shape[1]} columns, but there are {self.n_components_} components"
            )
        return model.reconstruct(scores, self.components_, self.mean_, self.scale_)

    def save(self, path: str | Path, *, overwrite: bool = False, shape: Shape = None) -> None:
        """Write the `pca.h5` of `mca-mpi pca`.

        Parameters
        ----------
        path : str or Path
            The file, or an existing folder for it.
        overwrite : bool
            Replace a file that holds other components.
        shape : (int, int) or str, optional
            As for `plot_fields`.
        """
        path, about, found = pca_path(path), self._about(shape), self._found()
        config = self._config or Settings.from_options(self._given()).to_options()

        def holds_the_same() -> bool:
            stored, own = vars(read_pca(path).components), vars(found)
            return all(np.array_equal(stored[key], own[key]) for key in own)

        refuse_to_replace(path, overwrite, holds_the_same)
        write_pca(path, PcaResult(found, config, about, fingerprint=""))

    @classmethod
    def load(cls, path: str | Path, **parameters: Any) -> Self:
        """Read a fitted estimator.

        Parameters
        ----------
        path : str or Path
            A `pca.h5`, or its folder.
        **parameters
            Constructor parameters to change.

        Returns
        -------
        EMPCA
            If it was made with `--library-size` or `--log1p`, its `transform` takes raw counts.
        """
        result = read_pca(path)
        settings = Settings.from_options(result.config)
        if len(settings.limits) == 1:
            parameters = {"cardinality": settings.limits[0]} | parameters
        stored = {cls._RENAMED.get(key, key): value for key, value in vars(settings).items()}
        estimator = cls(**stored | parameters)._keep(result.components)
        estimator._config, estimator._description = result.config, result.description
        estimator.n_features_in_ = len(result.components.mean)
        if names := result.description.feature_names:
            estimator.feature_names_in_ = np.array(names, object)
        return estimator

    def plot_fields(
        self,
        units: int | Sequence[int] | None = None,
        *,
        columns: int | None = None,
        shape: Shape = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the components, with their shares of the variance.

        Parameters
        ----------
        units : int or sequence of int, optional
            The first so many components, or those listed, from 0. By default all.
        columns : int, optional
            How many stand side by side.
        shape : (int, int) or str, optional
            Draw each as a picture of this height and width, or as bars for "none".
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default in a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that holds the drawing.
        """
        from mca_mpi.report.sheets import plot_names, plot_tiles

        about = self._about(shape, guess="inputs" not in (self._config or ()))
        numbers = chosen_units(units, np.arange(self.n_components_), columns)
        labels = [f"PC{n + 1}: {self.explained_variance_ratio_[n]:.1%}" for n in numbers]
        loadings = self.components_[numbers]
        if about.layout.shape:
            return plot_tiles(about.layout.recombine(loadings), labels, columns, ax)
        names = about.feature_names or [f"column {n + 1}" for n in range(self.n_features_in_)]
        return plot_names(loadings, labels, names, "weight", columns, ax)

    def _about(self, shape: Shape, guess: bool = False) -> Description:
        check_is_fitted(self)
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        about = self._description or Description(feature_names=names)
        return shaped(about, self.n_features_in_, shape, guess)

    def _new_rows(self, X: Matrix) -> model.RowSource:
        check_is_fitted(self)
        X = unmasked(X, _NO_MASKS)
        rows = self._validated(X, reset=False, ensure_min_samples=self._least_rows, **_form(X))
        steps = self._description and self._description.normalisation
        return normalise_counts(rows, steps) if steps else rows

    def _prepare(
        self,
        X: Matrix,
        weights: npt.ArrayLike | None,
        is_covariance: bool = False,
        layer: str | None = None,
    ) -> tuple[Settings, prepare.Prepared, list[str]]:
        comm = Comm(self.comm)
        with together(comm), self._in_own_words():
            settings = Settings.from_options(self._given())
            least = 1 if is_covariance else self._least_rows
            X, weights = unmasked(X, _NO_MASKS), unmasked(weights, _NO_MASKS)
            rows = self._validated(self._take_layer(X, layer), ensure_min_samples=least, **_form(X))
        settings = comm.broadcast(settings)
        self._config, self._description = settings.to_options(), None
        if is_covariance:
            return settings, prepare.from_covariance(rows, settings, comm), []
        types = X.dtypes if hasattr(X, "iloc") else [getattr(X, "dtype", rows.dtype)]
        precision = np.array([precision_of(dtype) for dtype in types])
        prepared = prepare.from_rows(rows, weights, settings, comm, precision)
        data = self._dataset(X, rows, comm)
        return settings, prepared, data_warnings(data, prepared, settings, comm)

    def _fit(self, data: prepare.Prepared, settings: Settings) -> list[str]:
        """Returns the ties that the components do not show."""
        with self._in_own_words():
            with together(Comm(self.comm)):
                threads = self._threads() if settings.certify else 1
            self._keep(found := fit.fit(data, settings, threads))
        return [str(it) for it in tables.ties(found, range(len(data.mean))) if not it.rival]

    def _threads(self) -> int:
        threads = self.n_jobs
        if isinstance(threads, Integral) and int(threads) < 0:
            threads = max(1, usable_cores() + 1 + int(threads))
        return Hardware.chosen({"threads": threads}).threads

    def _found(self) -> model.Components:
        """From the fitted attributes, which a user may edit and every release's pickles have."""
        check_is_fitted(self)
        variances = self.explained_variance_
        return model.Components(
            loadings=self.components_,
            explained_variance=variances,
            zou_variance=self.zou_variance_,
            total_variance=self._total_variance or variances[0] / self.explained_variance_ratio_[0],
            mean=self.mean_,
            scale=self.scale_,
            n_samples=self.n_samples_,
            iterations=self.n_iter_,
            **{name: getattr(self, f"{name}_", None) for name in model.EVIDENCE},
        )

    def _keep(self, found: model.Components) -> Self:
        self.components_ = found.loadings
        self.explained_variance_ = found.explained_variance
        self.explained_variance_ratio_ = found.variance_ratio
        self.zou_variance_, self._total_variance = found.zou_variance, found.total_variance
        self.mean_, self.scale_ = found.mean, found.scale
        self.n_components_ = len(found.loadings)
        self.n_samples_ = found.n_samples
        self.n_iter_ = found.iterations
        self.cardinality_, self.gap_ = np.count_nonzero(found.loadings, axis=1), found.gap
        for name in model.EVIDENCE:
            setattr(self, f"{name}_", getattr(found, name))
        return self

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
