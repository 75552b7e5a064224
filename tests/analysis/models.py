"""Small models with known fields, made without training."""

import numpy as np

from mca_mpi.data.dataset import Description, Layout
from mca_mpi.data.options import Preprocessing
from mca_mpi.data.preprocess import describe, preprocess_patches
from mca_mpi.data.synthetic import gabor
from mca_mpi.mca.params import FitState, Step
from mca_mpi.mca.settings import Settings
from mca_mpi.store.model import Model, write_model
from tests.mca.problems import params_of

SIDE = 16
WAVES = [(0.0, 0.16), (np.pi / 2, 0.16), (np.pi / 4, 0.12)]
"""The angle and frequency of the first three units of `image_model`."""


def centre_surround(side, centre, major, minor, angle=0.0, surround=2.0):
    row, column = np.indices((side, side)) - np.reshape(centre, (2, 1, 1))
    along = column * np.cos(angle) + row * np.sin(angle)
    across = row * np.cos(angle) - column * np.sin(angle)
    distance = (along / major) ** 2 + (across / minor) ** 2
    return np.exp(-distance / 2) - np.exp(-distance / (2 * surround**2)) / surround**2


def model_of(weights, description=None, *, usage=None, done=3, sigma=1.5, samples=None, **more):
    weights = np.asarray(weights, np.float32)
    count = len(weights)
    settings = Settings(count, min(count, 4), min(count, 3), 3, seed=more.pop("seed", 0))
    history = tuple(Step(-100.0 + step, sigma, 0.1, 500, 0.0) for step in range(done))
    usage = np.full(count, 50.0) if usage is None else np.asarray(usage, float)
    return Model(
        FitState(params_of(weights, sigma, np.asarray(0.1)), history, usage),
        settings.to_options() | more.pop("config", {}),
        description or Description(Layout()),
        weights if samples is None else samples,
        n_points=500,
        fingerprint="made by hand",
        planned_iterations=3,
        **more,
    )


def image_model(**more):
    """Two Gabors, an elongated one, a globular field, noise, and a dead unit of zeros."""
    shape, rng = (SIDE, SIDE), np.random.default_rng(0)
    fields = [
        gabor(shape, (4, 5), *WAVES[0], 0.4, 0.4),
        gabor(shape, (11, 10), *WAVES[1], 0.4, 0.4, 1.0),
        gabor(shape, (7.5, 7.5), *WAVES[2], 0.3, 1.2),
        centre_surround(SIDE, (9, 6), 1.5, 1.4),
        0.2 * rng.standard_normal(shape),
        np.zeros(shape),
    ]
    signed = 8 * np.reshape(fields, (6, -1))
    steps = Preprocessing(patch_size=SIDE)
    samples = preprocess_patches(rng.random((12, steps.side, steps.side)), steps)
    weights = np.maximum(np.hstack([signed, -signed]), 0)
    usage = [90, 80, 70, 60, 50, 0.5]
    return model_of(weights, describe(steps), usage=usage, samples=samples, **more)


def saved(folder, model):
    folder.mkdir(parents=True, exist_ok=True)
    write_model(folder / "model.h5", model)
    return folder
