"""Apply a model to rows. Local work: no collectives."""

from dataclasses import replace

import numpy as np

from mca_mpi.mca.method import EVIDENCE, Method, Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.published import method as published
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard


def method_of(settings: Settings) -> Method:
    """The method that the settings choose: the only place that names one."""
    return published


def infer(
    rows: np.ndarray,
    params: Params,
    settings: Settings,
    wanted: Wanted = EVIDENCE,
    threads: int = 1,
    missing: bool = False,
) -> Posterior:
    """The posterior of rows (n, D). With `missing`, NaN marks values that were not observed."""
    shard = Shard.alone(rows, params, missing)
    return method_of(settings).e_step(shard, settings, Hardware(threads)).evaluate(params, wanted)


def warm_up(settings: Settings, n_features: int, missing: bool = False) -> None:
    """Compile, or load from the cache, what `infer` calls for rows of this length."""
    small = replace(settings, n_units=settings.n_candidates)
    params = Params(np.ones((small.n_units, n_features), np.float32), 1.0, np.asarray(0.5))
    infer(params.weights[:1], params, small, Wanted(marginals=True, means=True), missing=missing)
