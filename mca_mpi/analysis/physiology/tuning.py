"""Tuning curves: each unit's response to gratings, measured as a physiologist would.

A grating is shown through a round window on the unit's receptive field. It starts as the grating
that best fits that field. One of orientation, frequency and phase is varied at a time, and the best
of these gratings is the next start, until none is better. So all three curves peak in the middle.
"""

from dataclasses import dataclass

import numpy as np

from mca_mpi.analysis.fits.estimates import extent, spectral_peaks
from mca_mpi.analysis.physiology.stimuli import Screen
from mca_mpi.parallel.workers import Workers

DIMENSIONS = ("orientation", "frequency", "phase")
RESPONSIVE = 0.5
_TURNS = np.arange(-6, 6) * np.pi / 12
_FACTORS = 2 ** (np.arange(-5, 5) / 3)
_SHIFTS = np.arange(-4, 4) * np.pi / 4
_ENDS = np.cumsum([len(_TURNS), len(_FACTORS)])
_UNITS_A_JOB = 16
_DRIVE_WEIGHT = 0.01
"""Beside the response, so that the drive decides only between gratings that are answered alike."""
_LEAST_GAIN = 1e-4
_MOST_ROUNDS = 40


@dataclass(frozen=True)
class Curves:
    """One tuning curve a unit. Each array is (H, steps)."""

    values: np.ndarray
    """Radians or cycles a pixel. The middle step is the preferred grating."""
    response: np.ndarray
    """q(s_h = 1), in competition with the other units. NaN beyond the frequencies that fit."""
    drive: np.ndarray
    """Log odds of the unit alone against no unit: graded, where the response is all or none."""

    @property
    def preferred(self) -> np.ndarray:
        return self.values[:, self.values.shape[1] // 2]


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


class _Window:
    """Shows gratings to one unit. A grating is its angle, frequency and phase."""

    def __init__(self, screen: Screen, field: np.ndarray, aperture: float) -> None:
        field = field if field.any() else np.ones_like(field)
        place = extent(field)
        self.row, self.column = (
            np.indices(screen.shape) - (place.centre + screen.margin)[:, None, None]
        )
        spread = aperture**2 * np.trace(place.covariance)
        self.envelope = np.exp(-(self.row**2 + self.column**2) / spread)
        # Without its mean, which no grating of any orientation would match.
        angle, frequency = spectral_peaks(field - field.mean() if np.ptp(field) else field)[0]
        frequency = min(max(frequency, 0.5 / max(field.shape)), 0.5)
        pair = self.stimuli(np.array([[angle, frequency, 0], [angle, frequency, -np.pi / 2]]))
        even, odd = (screen.crop(pair) * field).sum(axis=(1, 2))
        self.best_fit = np.array([angle, frequency, -np.arctan2(odd, even)])

    def stimuli(self, gratings: np.ndarray) -> np.ndarray:
        angle, frequency, phase = gratings.T[..., None, None]
        along = np.cos(angle) * self.column + np.sin(angle) * self.row
        return self.envelope * np.cos(2 * np.pi * frequency * along + phase)


def _sweeps(middles: np.ndarray) -> np.ndarray:
    """(n, 3) -> (n, steps, 3): each of DIMENSIONS varied in turn."""
    gratings = middles[:, None].repeat(_ENDS[1] + len(_SHIFTS), axis=1)
    turned, scaled, shifted = np.split(gratings, _ENDS, axis=1)
    turned[..., 0] += _TURNS
    scaled[..., 1] *= _FACTORS
    shifted[..., 2] += _SHIFTS
    return gratings


def probe(screen: Screen, fields: np.ndarray, aperture: float, workers: Workers) -> Tuning:
    """Tuning curves of the units with these receptive fields. A collective.

    The window is a Gaussian of `aperture` times the field's size; infinity fills the patch.
    """
    params, alone = screen.model.params, screen.model.params.alone()
    odds, lowest = params.log_prior.odds, 0.15 / max(fields.shape[1:])

    def show(units: np.ndarray, windows: list[_Window], gratings: np.ndarray) -> np.ndarray:
        """(units, steps, 2): the response and the drive."""
        rows = screen.rows(np.concatenate(list(map(_Window.stimuli, windows, gratings))))
        owner = units.repeat(gratings.shape[1])
        response = screen.respond(rows)[np.arange(len(rows)), owner]
        drive = odds[owner] + params.gains(rows, alone[owner]).sum(axis=1)
        found = np.column_stack([response, drive]).reshape(len(units), -1, 2)
        found[(gratings[..., 1] > 0.5) | (gratings[..., 1] < lowest)] = np.nan
        return found

    def measure(job: int) -> np.ndarray:
        units = np.arange(job * _UNITS_A_JOB, min((job + 1) * _UNITS_A_JOB, len(fields)))
        windows = [_Window(screen, fields[unit], aperture) for unit in units]
        gratings = _sweeps(np.array([window.best_fit for window in windows]))
        found = show(units, windows, gratings)
        weight = _DRIVE_WEIGHT / np.maximum(np.nanmax(np.abs(found[..., 1]), axis=1), 1)
        for _ in range(_MOST_ROUNDS):
            scores = np.nan_to_num(found[..., 0] + weight[:, None] * found[..., 1], nan=-np.inf)
            moved = np.flatnonzero(scores.max(axis=1) > scores[:, len(_TURNS) // 2] + _LEAST_GAIN)
            if not len(moved):
                break
            gratings[moved] = _sweeps(gratings[moved, scores[moved].argmax(axis=1)])
            found[moved] = show(units[moved], [windows[n] for n in moved], gratings[moved])
        return np.concatenate([gratings, found], axis=2)

    table = np.concatenate(workers.map(measure, -(-len(fields) // _UNITS_A_JOB)))
    parts = enumerate(zip(DIMENSIONS, np.split(table, _ENDS, axis=1), strict=True))
    return Tuning({name: Curves(it[..., n], it[..., 3], it[..., 4]) for n, (name, it) in parts})
