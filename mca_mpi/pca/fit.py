"""The fit that the command line and the estimator share. Every function here is collective."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse

from mca_mpi.errors import InputError
from mca_mpi.pca.deflation import added_variance, zou_variance
from mca_mpi.pca.model import Components, VariancePath
from mca_mpi.pca.prepare import Prepared
from mca_mpi.pca.search.component import by_deflation, next_component
from mca_mpi.pca.search.joint import optimise_jointly
from mca_mpi.pca.settings import Settings


def fit(data: Prepared, settings: Settings) -> Components:
    """The components, the same on every rank."""
    source = data.source

    def search() -> Components:
        loadings, iterations = by_deflation(source, settings)
        if settings.joint:
            loadings = optimise_jointly(source, settings, loadings)
        return Components(
            loadings=loadings,
            explained_variance=added_variance(source.covariance, loadings) * source.unit,
            zou_variance=zou_variance(source.covariance, loadings) * source.unit,
            total_variance=float(source.diagonal.sum() * source.unit),
            mean=data.mean,
            scale=data.scale,
            n_samples=data.n_samples,
            iterations=iterations,
        )

    return source.team.lead(search)


def variance_path(data: Prepared, settings: Settings, cardinalities: Iterable[int]) -> VariancePath:
    """The first component at each cardinality, in rising order; those above D count as D.

    The search also starts from the previous solution, so its variance never falls as K grows.
    """
    source, width = data.source, len(data.mean)

    def search() -> VariancePath:
        (declared,) = Settings.declared("cardinality")
        sizes = sorted({min(k, width) for k in declared.checked(cardinalities)})
        if not sizes:
            raise InputError("a path needs at least one cardinality")
        loading, variances, rows = None, [], []
        for k in sizes:
            single = replace(settings, n_components=1, cardinality=[k])
            loading = next_component(source, single, k, np.zeros((0, width)), loading).loading
            variances.append(added_variance(source.covariance, loading[None])[0] * source.unit)
            rows.append(sparse.csr_array(loading[None]))
        return VariancePath(np.array(sizes), np.array(variances), sparse.vstack(rows, "csr"))

    return source.team.lead(search)
