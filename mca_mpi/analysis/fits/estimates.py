"""Where a field lies and which waves it holds, measured without a fit."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage


@dataclass(frozen=True)
class Extent:
    centre: np.ndarray
    """Row and column."""
    covariance: np.ndarray
    """(2, 2), of the Gaussian envelope that would spread its energy as the field does."""

    def log_widths(self, angle: float) -> tuple[float, float]:
        """The log standard deviation along and across a direction."""
        along = np.array([np.sin(angle), np.cos(angle)])
        variance = along @ self.covariance @ along
        return 0.5 * np.log(variance), 0.5 * np.log(np.trace(self.covariance) - variance)

    @property
    def short_axis(self) -> float:
        """The angle in which the field is narrowest."""
        (down, mixed), (_, across) = self.covariance
        return 0.5 * float(np.arctan2(-2 * mixed, down - across))


def extent(field: np.ndarray) -> Extent:
    """The moments of the energy of a field that is not all zeros."""
    # The floor keeps faint noise far from the centre out of the moments.
    energy = np.maximum(np.square(field / np.abs(field).max()) - 0.04, 0).ravel()
    energy /= energy.sum()
    places = np.indices(field.shape).reshape(2, -1)
    centre = (places * energy).sum(axis=1)
    offsets = places - centre[:, None]
    moments = np.einsum("in,jn,n->ij", offsets, offsets, energy)
    return Extent(centre, 2.4 * moments + 0.25 * np.eye(2))


def spectral_peaks(field: np.ndarray, count: int = 1) -> list[tuple[float, float]]:
    """Angle and frequency of up to `count` peaks of the amplitude spectrum, the highest first."""
    size = fft.next_fast_len(max(64, 2 * max(field.shape)), real=True)
    amplitude = np.abs(fft.rfft2(field / np.abs(field).max(), (size, size)))
    around = ndimage.maximum_filter(amplitude, 3, mode=("wrap", "nearest"))
    rows, columns = np.nonzero(amplitude >= around)
    order = np.argsort(-amplitude[rows, columns], kind="stable")[:count]
    down, across = fft.fftfreq(size)[rows[order]], columns[order] / size
    angles = np.arctan2(down, across) % np.pi
    return list(zip(angles.tolist(), np.hypot(down, across).tolist(), strict=True))
