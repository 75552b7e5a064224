"""The data sets: real ones, which are read from a folder, and generated ones."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_wine

from mca_mpi.analysis.comparison.recovery import MATCH_COSINE, cosines
from mca_mpi.bench.causes import scores
from mca_mpi.bench.causes.scores import assigned, pearson, proportions
from mca_mpi.data.synthetic import generate
from mca_mpi.parallel import Comm

Figures = dict[str, float]


class Case(NamedTuple):
    rows: Any
    n_causes: int | None
    """None where there is no true number."""
    score: Callable[[np.ndarray, np.ndarray], Figures]
    """Of fields (K, D) and amplitudes (N, K)."""
    specialist: str = ""
    """The peer that was made for such data."""
    is_reduced: bool = False
    """Whether the model is also scored after `reduce(n_causes)`."""
    columns: tuple[str, ...] = ()
    raced: str = ""
    """The score of NMF to which MCA's time is taken."""


def _signatures(catalogue: Path, signatures: Path) -> Case:
    counts, true = (pd.read_csv(path, index_col=[0, 1]).T for path in (catalogue, signatures))

    def score(fields: np.ndarray, _: np.ndarray) -> Figures:
        table = cosines(true.to_numpy(), fields)
        found = int(np.count_nonzero(assigned(table * (table >= MATCH_COSINE))))
        return {"found": found, "false": len(fields) - found}

    channels = tuple(f"{bases[0]}[{change}]{bases[2]}" for change, bases in counts.columns)
    return Case(counts.to_numpy(float), len(true), score, "SigProfilerExtractor", columns=channels)


def _cells(path: Path) -> Case:
    """Each molecule is learnt from with probability 0.8, and else held out."""
    counts, sorts = sparse.load_npz(path), np.load(path)["sorted_as"]
    seen = counts.astype(float)
    seen.data[:] = np.random.default_rng(0).binomial(counts.data, 0.8)
    seen.eliminate_zeros()
    held, totals = sparse.coo_array(counts - seen), 0.5 + np.ravel(seen.sum(axis=0))

    def score(fields: np.ndarray, amplitudes: np.ndarray) -> Figures:
        return {
            "gain": scores.held_out_gain(held, totals / totals.sum(), fields, amplitudes),
            "sorts": scores.accuracy(proportions(fields, amplitudes), sorts, of_proportions=True),
        }

    return Case(seen, 12, score, "cNMF", raced="gain")


def _mixtures(counts: Path, mixed: Path) -> Case:
    wells, lines = pd.read_csv(counts).T, ["H2228_prop", "H1975_prop", "HCC827_prop"]
    true = pd.read_csv(mixed, index_col=0)[lines].loc[wells.index].to_numpy()

    def score(fields: np.ndarray, amplitudes: np.ndarray) -> Figures:
        return {"error": scores.proportion_error(true, proportions(fields, amplitudes))}

    return Case(wells.to_numpy(float), len(lines), score, "cNMF", is_reduced=True)


def _spectra(path: Path) -> Case:
    with np.load(path) as file:
        pixels, true = file["X"], file["true_spectra"]

    def score(fields: np.ndarray, _: np.ndarray) -> Figures:
        angles = np.arccos(np.clip(assigned(cosines(true, fields)), 0, 1))
        return {"degrees": np.rad2deg(angles.mean())}

    return Case(pixels.astype(float), len(true), score, is_reduced=True)


def _labelled(rows: np.ndarray, classes: np.ndarray) -> Case:
    return Case(rows, None, lambda _, codes: {"accuracy": scores.accuracy(codes, classes)})


def _mnist(path: Path) -> Case:
    table = np.loadtxt(path, delimiter=",")
    return _labelled(table[:, :-1], table[:, -1])


def _strengths(
    rng: np.random.Generator, shape: tuple[int, int], chance: float, mean: float, spread: float
) -> np.ndarray:
    """0, or with this `chance` a number whose log has this `mean` and `spread`."""
    is_on = rng.random(shape) < chance
    return np.where(is_on, rng.lognormal(mean, spread, shape), 0)


def _programs(count: int) -> Case:
    """2,000 cells of unequal depth; each program raises 30 of 600 genes over a background."""
    rng = np.random.default_rng(1)
    background, programs = rng.lognormal(0, 1.2, 600), np.zeros((count, 600))
    for program in range(count):
        levels = rng.dirichlet([2.0] * 30)
        programs[program, rng.choice(600, 30, replace=False)] = levels
    raised = _strengths(rng, (2000, count), 0.2, -1.8, 0.6)
    sums, depths = 1 + raised.sum(axis=1)[:, None], rng.lognormal(6.5, 0.6, (2000, 1))
    counts = rng.poisson(depths * (background / background.sum() + raised @ programs) / sums)

    def score(fields: np.ndarray, amplitudes: np.ndarray) -> Figures:
        each = assigned(pearson(raised / sums, proportions(fields, amplitudes)))
        return {"worst r": min(each, default=1.0)}

    return Case(counts.astype(float), count + 1, score, "cNMF")


def _movie() -> Case:
    """2,000 frames of 24 × 24 pixels, in which 12 round cells flash and fade."""
    rng, (down, right) = np.random.default_rng(1), np.indices((24, 24)).reshape(2, -1)
    places = np.empty((0, 2))
    while len(places) < 12:
        place = rng.uniform(3, 21, (1, 2))
        if (np.linalg.norm(places - place, axis=1) > 3).all():
            places = np.vstack([places, place])
    cells = np.exp(((down - places[:, :1]) ** 2 + (right - places[:, 1:]) ** 2) / -8)
    light = _strengths(rng, (2000, 12), 0.02, 3, 0.5)
    for before, frame in pairwise(light):
        frame += 0.85 * before
    frames = 100 + 20 * np.sin(right / 7) + light @ cells + rng.normal(0, 3, (2000, 576))
    return Case(frames, 12, lambda _, codes: {"worst r": assigned(pearson(light, codes)).min()})


def _found(true: np.ndarray, fields: np.ndarray) -> Figures:
    return {"found": int(np.count_nonzero(assigned(cosines(true, fields)) > 0.95))}


def _strokes() -> Case:
    """10,000 pictures of 16 × 16 pixels: the maximum of about 4 out of 64 strokes."""
    rng, (down, right) = np.random.default_rng(5), np.indices((16, 16)).reshape(2, -1)
    drawn = rng.uniform((1, 1, 0, 2.5), (15, 15, np.pi, 5), (64, 4))
    column, row, angle, length = drawn.T[..., None]
    turned = (right - column + 1j * (down - row)) * np.exp(-1j * angle)
    strokes = 10 * np.exp(((turned.real / length) ** 2 + (turned.imag / 0.7) ** 2) / -2)
    strengths, pictures = _strengths(rng, (10_000, 64), 1 / 16, 0, 0.6), np.zeros((10_000, 256))
    for strength, stroke in zip(strengths.T, strokes, strict=True):
        np.maximum(pictures, np.outer(strength, stroke), out=pictures)

    def score(fields: np.ndarray, amplitudes: np.ndarray) -> Figures:
        each = assigned(pearson(strengths, amplitudes))
        return _found(strokes, fields) | {"median r": float(np.median(each))}

    return Case(pictures + rng.normal(size=pictures.shape), 64, score)


def _bars() -> Case:
    data = generate("bars", {}, Comm())
    assert data.truth is not None
    bars = data.truth.weights
    return Case(data.rows, len(bars), lambda fields, _: _found(bars, fields))


MAKERS: dict[str, tuple[Callable[..., Case], tuple[str, ...]]] = {
    "signatures": (_signatures, ("signatures/catalogue.csv", "signatures/true_signatures.csv")),
    "cells": (_cells, ("pbmc_sorted.npz",)),
    **{f"programs-{count}": (partial(_programs, count), ()) for count in (0, 6, 20)},
    "movie": (_movie, ()),
    "strokes": (_strokes, ()),
    "bars": (_bars, ()),
    "mixtures": (_mixtures, ("mixtures/counts.csv.gz", "mixtures/true_proportions.csv")),
    "spectra": (_spectra, ("samson.npz",)),
    "mnist": (_mnist, ("mnist_5k.csv.gz",)),
    "wine": (lambda: _labelled(*load_wine(return_X_y=True)), ()),
}
"""What makes each case, and the files that it takes."""
