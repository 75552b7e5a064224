"""Tuning curves: each unit's response to gratings, measured as a physiologist would.

A grating is shown through a round window on the unit's receptive field. It starts as the grating
that best fits that field; then one of orientation, frequency and phase is varied at a time.
"""

from dataclasses import dataclass

import numpy as np

from mca_mpi.analysis.fits.estimates import extent, spectral_peaks
from mca_mpi.analysis.physiology.stimuli import Screen
from mca_mpi.mca.families.family import Family
from mca_mpi.parallel.workers import Workers

DIMENSIONS = ("orientation", "frequency", "phase")
RESPONSIVE = 0.5
_TURNS = np.arange(-6, 6) * np.pi / 12
_FACTORS = 2 ** (np.arange(-5, 5) / 3)
_SHIFTS = np.arange(-4, 4) * np.pi / 4
_UNITS_A_JOB = 16


@dataclass(frozen=True)
class Curves:
    """One tuning curve a unit. Each array is (H, steps)."""

    values: np.ndarray
    """Radians or cycles a pixel. The middle step is the starting grating."""
    response: np.ndarray
    """q(s_h = 1), in competition with the other units. NaN above the pixels' frequency limit."""
    drive: np.ndarray
    """Log odds of the unit alone against no unit: graded, where the response is all or none."""

    @property
    def preferred(self) -> np.ndarray:
        best = np.nan_to_num(self.drive, nan=-np.inf).argmax(axis=1)
        return self.values[np.arange(len(best)), best]


@dataclass(frozen=True)
class Tuning:
    curves: dict[str, Curves]
    """For each of DIMENSIONS."""

    @property
    def peak_response(self) -> np.ndarray:
        return np.nanmax(np.hstack([curve.response for curve in self.curves.values()]), axis=1)

    @property
    def circular_variance(self) -> np.ndarray:
        """Of the orientation curve: 0 for one angle, 1 for all alike, NaN if it stays silent."""
        curve = self.curves["orientation"]
        resultant = np.abs((curve.response * np.exp(2j * curve.values)).sum(axis=1))
        answers = curve.response.max(axis=1) >= RESPONSIVE
        return 1 - resultant / np.where(answers, curve.response.sum(axis=1), np.nan)


def _gratings(screen: Screen, field: np.ndarray, aperture: float) -> tuple[np.ndarray, np.ndarray]:
    """The varied value of each of a unit's stimuli, and the stimuli."""
    field = field if field.any() else np.ones_like(field)
    place = extent(field)
    row, column = np.indices(screen.shape) - (place.centre + screen.margin)[:, None, None]
    window = np.exp(-(row**2 + column**2) / (aperture**2 * np.trace(place.covariance)))

    def waves(angles: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        along = np.multiply.outer(np.cos(angles), column) + np.multiply.outer(np.sin(angles), row)
        return window * np.exp(2j * np.pi * frequencies[:, None, None] * along)

    # Without its mean, which no grating of any orientation would match.
    angle, frequency = spectral_peaks(field - field.mean() if np.ptp(field) else field)[0]
    frequency = min(max(frequency, 0.5 / max(field.shape)), 0.5)
    angles, frequencies = angle + _TURNS, frequency * _FACTORS
    turned = waves(angles, np.full(len(angles), frequency))
    scaled = waves(np.full(len(frequencies), angle), frequencies)
    start = turned[len(turned) // 2]
    phase = -np.angle((screen.crop(start[None])[0] * field).sum())
    shifted = np.multiply.outer(np.exp(1j * _SHIFTS), start)
    stimuli = (np.concatenate([turned, scaled, shifted]) * np.exp(1j * phase)).real
    return np.concatenate([angles, frequencies, phase + _SHIFTS]), stimuli


def probe(screen: Screen, fields: np.ndarray, aperture: float, workers: Workers) -> Tuning:
    """Tuning curves of the units with these receptive fields. A collective.

    The window is a Gaussian of `aperture` times the field's size; infinity fills the patch.
    """
    params, noise = screen.model.params, Family(screen.model.settings).noise
    odds = np.log(params.unit_pi / (1 - params.unit_pi))

    def measure(job: int) -> np.ndarray:
        units = np.arange(job * _UNITS_A_JOB, min((job + 1) * _UNITS_A_JOB, len(fields)))
        values, stimuli = zip(*(_gratings(screen, fields[h], aperture) for h in units), strict=True)
        rows = screen.rows(np.concatenate(stimuli))
        owner = units.repeat(len(values[0]))
        response = screen.respond(rows)[np.arange(len(rows)), owner]
        weights = params.weights[owner].astype(np.float64)
        drive = odds[owner] + noise.gain(params, rows, weights)
        return np.stack([np.concatenate(values), response, drive]).reshape(3, len(units), -1)

    table = np.concatenate(workers.map(measure, -(-len(fields) // _UNITS_A_JOB)), axis=1)
    turned, scaled, shifted = np.split(table, np.cumsum([len(_TURNS), len(_FACTORS)]), axis=2)
    scaled[1:, scaled[0] > 0.5] = np.nan
    parts = zip(DIMENSIONS, (turned, scaled, shifted), strict=True)
    return Tuning({name: Curves(*part) for name, part in parts})
