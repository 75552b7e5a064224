"""The kind of each field, from its two fits, and the statistics of a set of fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mca_mpi.analysis.fits.dog import DogFit, fit_dog
from mca_mpi.analysis.fits.estimates import spectral_peaks
from mca_mpi.analysis.fits.gabor import GaborFit, fit_gabor
from mca_mpi.parallel import on_root
from mca_mpi.parallel.workers import Workers

KINDS = ("globular", "elongated", "gabor", "poor", "dead")
"""Every field is exactly one of these. `gabor` is a well-fitted field of no other kind."""
POOR_R2 = 0.7
GLOBULAR_RATIO = 3.0
ELONGATION = 2.0
ANGLE_BINS = 12


@dataclass(frozen=True)
class Shape:
    gabor: GaborFit
    dog: DogFit
    peak_frequency: float
    """Where the amplitude spectrum is highest. Unlike a Gabor's frequency, it is well defined
    for a field of less than one cycle."""
    dead: bool = False

    @property
    def kind(self) -> str:
        if self.dead:
            return "dead"
        if max(self.gabor.r2, self.dog.r2) < POOR_R2:
            return "poor"
        if self.dog.r2 > self.gabor.r2 and self.dog.eigenvalue_ratio < GLOBULAR_RATIO:
            return "globular"
        return "elongated" if self.gabor.ny > ELONGATION * self.gabor.nx else "gabor"

    @property
    def usable(self) -> bool:
        return self.kind not in ("poor", "dead")

    @property
    def oriented(self) -> bool:
        return self.kind in ("elongated", "gabor")


def fit_shape(field: np.ndarray, dead: bool = False) -> Shape:
    peak = spectral_peaks(field)[0][1] if field.any() else float("nan")
    return Shape(fit_gabor(field), fit_dog(field), peak, dead)


def fit_shapes(fields: np.ndarray, dead: np.ndarray, workers: Workers) -> list[Shape]:
    """Both fits of each field (H, height, width), on every rank. A collective."""
    on_root(workers.comm, lambda: fit_gabor(np.eye(3)))  # compiles while the others wait
    return workers.map(lambda unit: fit_shape(fields[unit], bool(dead[unit])), len(fields))


def quartiles(values: Sequence[float] | np.ndarray) -> dict[str, Any]:
    """The count, median and quartiles of the finite values; NaN if there are none."""
    array = np.asarray(values, np.float64)
    array = array[np.isfinite(array)]
    q1, median, q3 = np.percentile(array, [25, 50, 75]) if len(array) else [np.nan] * 3
    return {"n": len(array), "q1": float(q1), "median": float(median), "q3": float(q3)}


def orientation_statistics(angles: Sequence[float] | np.ndarray) -> dict[str, Any]:
    """How evenly angles in [0, π) are spread, in bins centred on 0°, 15°, and so on.

    `evenness` is the histogram's entropy over its maximum. `cardinal_share` is the share within
    22.5° of horizontal or vertical: 0.5 when even.
    """
    bins = np.rint(np.asarray(angles, np.float64) / np.pi * ANGLE_BINS).astype(int) % ANGLE_BINS
    counts = np.bincount(bins, minlength=ANGLE_BINS)
    evenness = cardinal = np.nan
    if len(bins):
        shares = counts[counts > 0] / len(bins)
        evenness = (shares * np.log(1 / shares)).sum() / np.log(ANGLE_BINS)
        cardinal = np.mean(np.cos(4 * np.asarray(angles)) > 0)
    return {"histogram": counts.tolist(), "evenness": evenness, "cardinal_share": cardinal}


def shape_statistics(shapes: Sequence[Shape]) -> dict[str, Any]:
    """Shares are of all units. Frequencies and angles are of the oriented fields alone."""
    kinds = [shape.kind for shape in shapes]
    oriented = [shape.gabor for shape in shapes if shape.oriented]
    usable = [shape for shape in shapes if shape.usable]
    return {
        "counts": {kind: kinds.count(kind) for kind in KINDS},
        "shares": {kind: kinds.count(kind) / len(kinds) for kind in KINDS},
        "frequency": quartiles([fit.frequency for fit in oriented]),
        "peak_frequency": quartiles([shape.peak_frequency for shape in usable]),
        "orientation": orientation_statistics([fit.angle for fit in oriented]),
        "nx": quartiles([shape.gabor.nx for shape in usable]),
        "ny": quartiles([shape.gabor.ny for shape in usable]),
        "gabor_r2": quartiles([shape.gabor.r2 for shape in shapes if not shape.dead]),
    }
