"""The elliptical difference of Gaussians that best fits a field."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from mca_mpi.analysis.fits import leastsq
from mca_mpi.analysis.fits.estimates import extent, spectral_peaks


@dataclass(frozen=True)
class DogFit:
    """A Gaussian less a larger one of the same centre and shape: eight parameters, like a Gabor.

    Attributes
    ----------
    major : float
        The inner Gaussian's standard deviation along its long axis, in pixels.
    minor : float
        Likewise along its short axis.
    angle : float
        Of the long axis: radians from the column axis toward the row axis.
    surround : float
        The outer Gaussian's size over the inner's.
    r2 : float
        The share of the field's variance that the fit explains.
    centre_amplitude : float
        The inner Gaussian's height.
    surround_amplitude : float
        The height of the outer one, which is subtracted.
    row : float
        Of the centre, from 0.
    column : float
        Of the centre, from 0.
    """

    major: float = math.nan
    minor: float = math.nan
    angle: float = math.nan
    surround: float = math.nan
    r2: float = 0.0
    centre_amplitude: float = math.nan
    surround_amplitude: float = math.nan
    row: float = math.nan
    column: float = math.nan

    @property
    def eigenvalue_ratio(self) -> float:
        """Of the covariance: 1 for a circle."""
        return (self.major / self.minor) ** 2

    def picture(self, shape: tuple[int, int]) -> np.ndarray:
        row, column = np.indices(shape) - np.reshape([self.row, self.column], (2, 1, 1))
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        along, across = column * cos + row * sin, row * cos - column * sin
        exponent = -0.5 * ((along / self.major) ** 2 + (across / self.minor) ** 2)
        outer = self.surround_amplitude * np.exp(exponent / self.surround**2)
        return self.centre_amplitude * np.exp(exponent) - outer


def _starts(field: np.ndarray) -> np.ndarray:
    spread = extent(field)
    short = spread.short_axis
    along, across = spread.log_widths(short)
    starts = [[*spread.centre, short, along, across, 0.7]]
    angle, frequency = spectral_peaks(field)[0]
    stripe = math.log(0.2 / max(frequency, 0.05))
    for index in (field.argmax(), field.argmin()):
        pixel = divmod(index, field.shape[1])
        starts.append([*pixel, angle, stripe, stripe + 1, 0.3])
        # Slightly oval, since a circle's angle has no gradient.
        starts += [[*pixel, short + turn, 0.5, 0.7, 0.7] for turn in (0, math.pi / 4)]
    return np.array(starts)


def fit_dog(field: npt.ArrayLike) -> DogFit:
    """Fit a difference of Gaussians by least squares, from several starts.

    Parameters
    ----------
    field : array-like of shape (height, width)
        Real and finite, and at least 3 × 3.

    Returns
    -------
    DogFit
        A constant field has no fit: `r2` is then 0, and all else NaN.
    """
    found = leastsq.fit(leastsq.DOG, field, _starts)
    if found is None:
        return DogFit()
    row, column, angle, log_along, log_across, log_surround = found.parameters
    inner, outer = found.weights
    return DogFit(
        major=math.exp(max(log_along, log_across)),
        minor=math.exp(min(log_along, log_across)),
        angle=(angle + (math.pi / 2 if log_across > log_along else 0)) % math.pi,
        surround=math.exp(log_surround),
        r2=found.r2,
        centre_amplitude=inner,
        surround_amplitude=-outer,
        row=row,
        column=column,
    )
