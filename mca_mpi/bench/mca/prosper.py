"""The time of ProSper, the authors' library, where it can be imported."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from mca_mpi.parallel.launch import lone_communicator

_POINTS = (60, 240)


@contextmanager
def old_numpy_names() -> Iterator[None]:
    """ProSper uses aliases that NumPy has removed."""
    aliases = {kind.__name__: kind for kind in (int, float) if kind.__name__ not in vars(np)}
    vars(np).update(aliases)
    try:
        yield
    finally:
        for name in aliases:
            delattr(np, name)


def prosper_seconds(shard: Shard, params: Params, settings: Settings) -> float | None:
    """Seconds a point of one EM step on one thread; None for a model that ProSper lacks.

    It is the slope between two numbers of points, so that ProSper's fixed costs do not count.
    ImportError, with the cause, if ProSper cannot be loaded.
    """
    if shard.n_total < _POINTS[1] or settings.either_sign or shard.missing:
        return None
    with old_numpy_names(), threadpool_limits(1):
        try:
            model_class = import_module("prosper.em.camodels.mca_et").MCA_ET
            schedule = import_module("prosper.em.annealing").LinearAnnealing(1)
        except Exception as error:  # an old program fails to load in many ways
            raise ImportError(f"{type(error).__name__}: {error}") from error
        schedule["T"] = [(0, 1.0), (-1, 1.0)]
        shape = shard.n_features, settings.n_units, settings.n_candidates, settings.max_active
        model = model_class(*shape, comm=lone_communicator())
        seconds = []
        for count in _POINTS:
            start = {"W": params.weights.T.astype(float), "sigma": params.noise.level}
            data = {"y": shard.spaced(count, Comm()).astype(float)}
            begun = time.perf_counter()
            model.step(schedule, start | {"pi": float(params.probabilities.mean())}, data)
            seconds.append(time.perf_counter() - begun)
    return (seconds[1] - seconds[0]) / (_POINTS[1] - _POINTS[0])
