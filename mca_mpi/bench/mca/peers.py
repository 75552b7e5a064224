"""Other programs that learn parts, as runners in a race. Each yields after every step.

They import their programs before the first step, which is not to be charged for that.
"""

import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel.launch import lone_communicator

_BATCH, _SPAMS_BATCH, _SPAMS_STEPS = 256, 512, 10
_EVO_POINTS = 2000
_EVO_STATES = 15
_EVO_SEARCH = "fit", "randflip", 5, 2, 1  # as in its example of feature learning


def dictionary_learning(rows: np.ndarray, settings: Settings) -> Iterator[tuple[int, np.ndarray]]:
    """scikit-learn's online L1 coding: the points seen so far, and the atoms (H, D)."""
    from sklearn.decomposition import MiniBatchDictionaryLearning
    from sklearn.exceptions import ConvergenceWarning

    rng, scale = np.random.default_rng(settings.seed), rows[:_BATCH].std() or 1
    model = MiniBatchDictionaryLearning(
        settings.n_units,
        alpha=np.sqrt(rows.shape[1]) / 10,
        fit_algorithm="cd",
        transform_max_iter=20,
        random_state=settings.seed,
    )

    def steps() -> Iterator[tuple[int, np.ndarray]]:
        for seen in range(_BATCH, len(rows) * settings.n_iterations + _BATCH, _BATCH):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.partial_fit(rows[rng.integers(len(rows), size=_BATCH)] / scale)
            yield seen, model.components_

    return steps()


def spams(rows: np.ndarray, settings: Settings) -> Iterator[tuple[int, np.ndarray]]:
    """The same by `trainDL` of SPAMS. ImportError, at once, without it.

    Each call would draw the same rows, so it is handed fresh ones. It learns best in few calls.
    """
    train, rng = import_module("spams").trainDL, np.random.default_rng(settings.seed)
    scaled = rows / (rows.std() or 1)
    how: dict[str, Any] = {"K": settings.n_units, "lambda1": np.sqrt(rows.shape[1]) / 5}
    how |= {"batchsize": _SPAMS_BATCH, "numThreads": 1, "verbose": False, "return_model": True}

    def steps() -> Iterator[tuple[int, np.ndarray]]:
        seen = 0
        while seen < len(rows) * settings.n_iterations:
            how["iter"] = max(_SPAMS_STEPS, seen // _SPAMS_BATCH // 2)
            size = how["iter"] * _SPAMS_BATCH
            how["D"], how["model"] = train(scaled[rng.permutation(len(rows))[:size]].T, **how)
            seen += size
            yield seen, how["D"].T

    return steps()


def linear_means(atoms: np.ndarray, rows: np.ndarray, n_active: int) -> np.ndarray:
    """The rows as sums of so many atoms, by orthogonal matching pursuit."""
    from sklearn.decomposition import sparse_encode

    atoms = atoms / np.maximum(np.linalg.norm(atoms, axis=1, keepdims=True), 1e-30)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # fewer may suffice
        return sparse_encode(rows, atoms, algorithm="omp", n_nonzero_coefs=n_active) @ atoms


def evo(rows: np.ndarray, settings: Settings) -> Iterator[tuple[int, Params]]:
    """GaussianMCA of tvlearn/evo, on few points, since a step takes them all.

    ImportError or AttributeError, at once, without it.
    """
    model_class = import_module("evo.models").GaussianMCA
    init_states = import_module("evo.variational.utils").init_states
    points = rows[:: -(-len(rows) // _EVO_POINTS)].astype(float)
    (n, n_features), n_units = points.shape, settings.n_units
    n_states = min(_EVO_STATES, 2**n_units - 1)

    def steps() -> Iterator[tuple[int, Params]]:
        data: dict[str, Any] = {"y": points, "x_infr": np.ones(points.shape, bool)}
        model = model_class(
            n_features, n_units, n_states, settings.signed, comm=lone_communicator()
        )
        theta = model.check_params(model.standard_init(data))
        states = init_states(n, n_states, n_units, *_EVO_SEARCH)
        for seen in range(n, len(rows) * settings.n_iterations + n, n):
            theta = model.check_params(model.step(theta, states, data)[-1])
            values = theta["W"].T, np.sqrt(theta["sigma2"]), theta["pies"]
            yield (
                seen,
                Params.restored(dict(zip(settings.parameters, values, strict=True)), settings),
            )

    return steps()
