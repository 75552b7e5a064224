"""Apply a model to rows. Local work: no collectives."""

from dataclasses import replace

import numpy as np

from mca_mpi.data.rows import Derived, RowSource, as_rows, dense_blocks
from mca_mpi.errors import InputError
from mca_mpi.mca.engines import local_e_step
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.outliers.explain import explained, with_states
from mca_mpi.mca.params import Params
from mca_mpi.mca.published import truncation
from mca_mpi.mca.search.kernels.found import N_STATES
from mca_mpi.mca.settings import Hardware, Settings, beyond_the_paper
from mca_mpi.mca.shard import Shard
from mca_mpi.parts.gaussian import Gaussian


def infer(
    rows: RowSource,
    params: Params,
    settings: Settings,
    wanted: Wanted = EVIDENCE,
    threads: int = 1,
    missing: bool = False,
) -> Posterior:
    """The posterior of rows (n, D). With `missing`, here or in the settings, NaN is unobserved."""
    settings, missing = settings.for_units(params.n_units), missing or settings.missing

    def solve(some: RowSource, wanted: Wanted, missing: bool = True) -> Posterior:
        if settings.method == "published" and settings.column_noise:
            return _by_published(some, params, replace(settings, missing=missing), wanted, threads)
        engine = local_e_step(Shard.alone(some, params, missing), settings, Hardware(threads))
        return engine.evaluate(params, wanted)

    if params.outlier_limits is None:
        return solve(rows, wanted, missing)
    found = solve(rows, with_states(wanted, params), missing)
    return explained(as_rows(rows), found, params, wanted, solve)


def _as_in_the_paper(rows: RowSource, params: Params) -> tuple[RowSource, Params]:
    """Less the baseline, and with each column scaled so that all have the one σ."""
    widths, plain = params.widths, Gaussian(params.noise.level)
    even = Derived(as_rows(rows), lambda it, _: (it - params.offsets) / widths, len(widths), "f4")
    weights = (params.weights / widths).astype(np.float32)
    return even, replace(params, weights=weights, noise=plain, outlier_limits=None)


def _by_published(
    rows: RowSource, params: Params, settings: Settings, wanted: Wanted, threads: int
) -> Posterior:
    plain = replace(settings, column_noise=False, freeze=())
    found = infer(*_as_in_the_paper(rows, params), plain, wanted, threads)
    for part, block in dense_blocks(as_rows(rows)) if settings.missing else ():
        found.evidence[part] -= ((block == block) * np.log(params.widths)).sum(axis=1)
    if wanted.means:
        found.means[:] = found.means * params.widths + params.offsets
    return found


def mass_held(
    rows: RowSource, params: Params, settings: Settings, threads: int = 1
) -> tuple[np.ndarray, str]:
    """(n,): the log of K_n's share of the posterior; and what that was measured against.

    No value is taken for an outlier here.
    """
    check_mass_held(settings)
    params = replace(params, outlier_limits=None)
    if settings.column_noise:
        rows, params = _as_in_the_paper(rows, params)
    settings = replace(settings.for_units(params.n_units), column_noise=False, freeze=())
    wide = truncation.wider_search(settings)
    if settings.method == "published":
        held = truncation.log_mass_held(rows, params, settings, threads)
    else:
        own = infer(rows, params, settings, Wanted(marginals=True, n_states=N_STATES), threads)
        held = truncation.log_mass_listed(rows, params, own, wide, threads)
    return held, truncation.describe_search(wide)


def check_mass_held(settings: Settings) -> None:
    if option := beyond_the_paper(settings.all_options()):
        raise InputError(f"the mass that the states hold is not built for {option}")


def warm_up(params: Params, settings: Settings, missing: bool = False) -> None:
    """Compile, or load from the cache, what `infer` calls for this model."""
    rows = params.resting[None].astype(np.float32)
    infer(rows, params, settings, Wanted(marginals=True, means=True), missing=missing)
