"""The Gabor function that best fits a field."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from mca_mpi.analysis.fits import leastsq
from mca_mpi.analysis.fits.estimates import extent, spectral_peaks
from mca_mpi.data.synthetic import gabor


@dataclass(frozen=True)
class GaborFit:
    """amplitude · envelope · cos(2π · frequency · u + phase), u running along the wave vector.

    Attributes
    ----------
    frequency : float
        Cycles a pixel.
    angle : float
        Of the wave vector: radians in [0, π), from the column axis toward the row axis.
    nx : float
        The frequency times the envelope's standard deviation along the wave vector.
    ny : float
        Likewise across it.
    r2 : float
        The share of the field's variance that the fit explains.
    phase : float
        At the centre, in radians.
    amplitude : float
        The envelope's height.
    row : float
        Of the centre, from 0.
    column : float
        Of the centre, from 0.
    """

    frequency: float = math.nan
    angle: float = math.nan
    nx: float = math.nan
    ny: float = math.nan
    r2: float = 0.0
    phase: float = math.nan
    amplitude: float = math.nan
    row: float = math.nan
    column: float = math.nan

    @property
    def sigma_x(self) -> float:
        return self.nx / self.frequency

    @property
    def sigma_y(self) -> float:
        return self.ny / self.frequency

    def picture(self, shape: tuple[int, int]) -> np.ndarray:
        wave = (self.angle, self.frequency, self.nx, self.ny, self.phase)
        return self.amplitude * gabor(shape, (self.row, self.column), *wave)


def _starts(field: np.ndarray) -> np.ndarray:
    spread, peaks = extent(field), spectral_peaks(field, 3)
    pixel = divmod(int(np.abs(field).argmax()), field.shape[1])
    starts = []
    for angle, frequency in peaks:
        starts.append([*spread.centre, angle, *spread.log_widths(angle), frequency])
        # Where a field holds several things, the moments describe none of them.
        local = math.log(0.35 / max(frequency, 0.05))
        starts.append([*pixel, angle, local, local + 0.3, frequency])
    angle, frequency = peaks[0][0], max(peaks[0][1], 1 / max(field.shape))
    small = math.log(0.25 / frequency)
    for turn in (0.25, 0.5, 0.75):
        starts.append([*pixel, angle + turn * math.pi, small, small, frequency])
    short = spread.short_axis
    along, across = spread.log_widths(short)
    starts.append([*spread.centre, short, along, across, 0.2 / math.exp(along)])
    return np.array(starts)


def fit_gabor(field: npt.ArrayLike) -> GaborFit:
    """Fit a Gabor by least squares, from several starts.

    Parameters
    ----------
    field : array-like of shape (height, width)
        Real and finite, and at least 3 × 3.

    Returns
    -------
    GaborFit
        A constant field has no fit: `r2` is then 0, and all else NaN.
    """
    found = leastsq.fit(leastsq.GABOR, field, _starts)
    if found is None:
        return GaborFit()
    row, column, angle, log_along, log_across, frequency = found.parameters
    even, odd = found.weights
    half_turns, angle = divmod(angle, math.pi)
    if angle >= math.pi:  # the remainder of a tiny negative angle rounds up
        half_turns, angle = half_turns + 1, 0.0
    return GaborFit(
        frequency=frequency,
        angle=angle,
        nx=frequency * math.exp(log_along),
        ny=frequency * math.exp(log_across),
        r2=found.r2,
        phase=math.atan2(odd if half_turns % 2 else -odd, even),
        amplitude=math.hypot(even, odd),
        row=row,
        column=column,
    )
