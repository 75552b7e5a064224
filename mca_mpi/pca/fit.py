"""The fit that the command line and the estimator share. Every function here is collective."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from mca_mpi.errors import InputError
from mca_mpi.options import COUNTS, Option
from mca_mpi.parallel.workers import Workers
from mca_mpi.pca.deflation import added_variance, zou_variance
from mca_mpi.pca.model import Components, VariancePath
from mca_mpi.pca.prepare import Prepared, Shard
from mca_mpi.pca.resampling.cardinality import validate
from mca_mpi.pca.resampling.stability import replicate
from mca_mpi.pca.resampling.subsets import shard_for
from mca_mpi.pca.search.component import Component, along_path, free_columns, next_component
from mca_mpi.pca.search.joint import optimise_jointly
from mca_mpi.pca.settings import Settings


def _by_deflation(
    data: Prepared, settings: Settings, shard: Shard | None, threads: int
) -> tuple[list[Component], np.ndarray | None]:
    """The components one after another, and the table by which each one's K was chosen."""
    source, width, count = data.source, len(data.mean), settings.n_components
    if count > width:
        raise InputError(
            f"{count} components are more than the rank of the data can be, "
            f"with n_features={width} columns"
        )
    found: list[Component] = []
    tables, earlier = [], np.zeros((0, width))
    for number, k in enumerate(settings.cardinalities(width)):
        if shard and settings.cardinality == "auto":
            for_later = (count - number - 1) * settings.disjoint_supports
            most = max(1, int(free_columns(source, settings, earlier).sum()) - for_later)
            tables.append(table := validate(shard, source.team.comm, settings, earlier, most))
            k = int(table["cardinality"][table["chosen"]][0])
        component = source.team.lead(partial(next_component, source, settings, k, earlier))
        if settings.certify:
            from mca_mpi.pca.proof.certify import certify  # and with it the compiler

            workers = Workers(source.team.comm, threads)
            component = certify(source, settings, k, earlier, component, workers)
        found.append(component)
        earlier = np.vstack([earlier, component.loading])
    return found, np.concatenate(tables) if tables else None


def _completed(data: Prepared, settings: Settings, found: list[Component]) -> Components:
    """On rank 0, inside `lead`."""
    source, loadings = data.source, np.array([it.loading for it in found])
    if settings.joint:
        loadings = optimise_jointly(source, settings, loadings)
    variance = added_variance(source.covariance, loadings) * source.unit
    ratios, rivals = map(np.array, zip(*(it.rival() for it in found), strict=True))
    return Components(
        loadings=loadings,
        explained_variance=variance,
        zou_variance=zou_variance(source.covariance, loadings) * source.unit,
        total_variance=float(source.diagonal.sum() * source.unit),
        mean=data.mean,
        scale=data.scale,
        n_samples=data.n_samples,
        iterations=max(it.iterations for it in found),
        rivals=rivals if ratios.any() else None,
        rival_ratio=ratios if ratios.any() else None,
        upper_bound=variance * [1 + it.gap for it in found] if settings.certify else None,
    )


def fit(data: Prepared, settings: Settings, threads: int = 1) -> Components:
    """The components, the same on every rank. `threads` are for the proof."""
    shard = shard_for(data, settings.resampled_by) if settings.resampled_by else None
    team = data.source.team
    found, table = _by_deflation(data, settings, shard, threads)
    if table is not None:
        settings = replace(settings, cardinality=table["cardinality"][table["chosen"]].tolist())
    result = replace(team.lead(partial(_completed, data, settings, found)), validation=table)
    if shard and settings.replicates:
        plain = replace(settings, replicates=0, certify=None)
        stability, frequency = replicate(
            shard, team.comm, settings, result.loadings, lambda half: fit(half, plain).loadings
        )
        result = replace(result, stability=stability, selection_frequency=frequency)
    return result


def variance_path(data: Prepared, settings: Settings, cardinalities: Iterable[int]) -> VariancePath:
    """The first component at each cardinality, in rising order; those above D count as D."""
    source, width = data.source, len(data.mean)

    def search() -> VariancePath:
        wanted = Option("cardinality", None, COUNTS, "").checked(cardinalities)
        sizes = sorted({min(k, width) for k in wanted})
        if not sizes:
            raise InputError("a path needs at least one cardinality")
        variances, rows = [], []
        for loading in along_path(source, settings, sizes, np.zeros((0, width))):
            variances.append(added_variance(source.covariance, loading[None])[0] * source.unit)
            rows.append(sparse.csr_array(loading[None]))
        return VariancePath(np.array(sizes), np.array(variances), sparse.vstack(rows, "csr"))

    return source.team.lead(search)
