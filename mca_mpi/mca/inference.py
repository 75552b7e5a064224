"""Apply a model to rows. Local work: no collectives."""

import numpy as np

from mca_mpi.data.rows import RowSource
from mca_mpi.errors import InputError
from mca_mpi.mca.engines import local_e_step
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.published import truncation
from mca_mpi.mca.search.kernels.found import N_STATES
from mca_mpi.mca.settings import Hardware, Settings, beyond_the_paper
from mca_mpi.mca.shard import Shard


def infer(
    rows: RowSource,
    params: Params,
    settings: Settings,
    wanted: Wanted = EVIDENCE,
    threads: int = 1,
    missing: bool = False,
) -> Posterior:
    """The posterior of rows (n, D). With `missing`, here or in the settings, NaN is unobserved."""
    shard = Shard.alone(rows, params, missing or settings.missing)
    engine = local_e_step(shard, settings.for_units(params.n_units), Hardware(threads))
    return engine.evaluate(params, wanted)


def mass_held(
    rows: RowSource, params: Params, settings: Settings, threads: int = 1
) -> tuple[np.ndarray, str]:
    """(n,): the log of K_n's share of the posterior; and what that was measured against."""
    check_mass_held(settings)
    wide = truncation.wider_search(settings := settings.for_units(params.n_units))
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
    rows = np.ones((1, params.n_features), np.float32)
    infer(rows, params, settings, Wanted(marginals=True, means=True), missing=missing)
