"""Channels that are denoised together, and the way to planes with noise 1 and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mca_mpi.denoising.defects import find_defects, without_spikes
from mca_mpi.denoising.measure import measure
from mca_mpi.denoising.noise import Noise
from mca_mpi.denoising.scales import detail


def _mixed(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Not by BLAS, whose last bit may depend on the threads."""
    terms = [image[..., c, None] * column for c, column in enumerate(matrix.T)]
    return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class Channels:
    """One grey channel, or the three of a colour picture. Images are (height, width, channels)."""

    noises: tuple[Noise, ...]
    mixing: np.ndarray
    """Its rows turn stabilised channels into mixtures, that with the most contrast first."""
    unmixing: np.ndarray
    least_noise: float = math.inf
    """A bound from below on a stabilised channel's noise. The rest of 1 may be texture."""

    @classmethod
    def of(cls, noises: Sequence[Noise], frames: np.ndarray) -> "Channels":
        """`frames` (n, height, width, channels) show how the colours go together."""
        plain = cls(tuple(noises), np.eye(len(noises)), np.eye(len(noises)))
        if len(noises) == 1:
            return plain
        planes = np.array([plain.whitened(plain.repaired(frame)[0]) for frame in frames])
        steps = np.nan_to_num(planes[:, :, 2:] - planes[:, :, :-2]).reshape(-1, len(noises))
        mixing = np.linalg.eigh(steps.T @ steps)[1].T[::-1].round(4)
        planes = np.moveaxis(_mixed(planes, mixing), -1, 0)
        shares = np.array([measure(list(mixture), "constant").least for mixture in planes])
        # If the colours that are in use all have the same noise, one mixture has all of it.
        in_use = np.count_nonzero(np.nanmax(frames, (0, 1, 2)) > np.nanmin(frames, (0, 1, 2)))
        if in_use > 1 and (shares := in_use * shares / shares.sum()).max() > (1 + in_use) / 2:
            mixing /= np.sqrt(np.maximum(shares, 0.01))[:, None]
        return cls(plain.noises, mixing, np.linalg.inv(mixing))

    @property
    def sure_shares(self) -> np.ndarray:
        """Of each mixture's noise, that which cannot be texture."""
        return np.minimum(self.least_noise * (self.mixing**2).sum(axis=1), 1)

    @property
    def has_doubt(self) -> bool:
        """Whether a Wiener filter may do harm, as it does if told over twice the variance."""
        return bool(self.sure_shares.min() < 1 / 2)

    def scaled(self, factor: float) -> "Channels":
        """With so many times the variance."""
        return replace(self, noises=tuple(noise.scaled(factor) for noise in self.noises))

    def whitened(self, image: np.ndarray) -> np.ndarray:
        planes = [noise.stabilised(image[..., c]) for c, noise in enumerate(self.noises)]
        return _mixed(np.stack(planes, -1), self.mixing)

    def restored(self, whitened: np.ndarray) -> np.ndarray:
        planes = _mixed(whitened, self.unmixing)
        return np.stack([noise.restored(planes[..., c]) for c, noise in enumerate(self.noises)], -1)

    def calmed(self, image: np.ndarray) -> np.ndarray:
        """What a first estimate is made from."""
        image = image.copy()
        for c, noise in enumerate(self.noises):
            if noise.gain:
                image[..., c] = noise.restored(without_spikes(noise.stabilised(image[..., c])))
        return image

    def with_detail(self, first: np.ndarray, image: np.ndarray) -> np.ndarray:
        """A first estimate, with what it has left out of the image and is not noise.

        Each pixel vouches for its own variance, so a lone photon cannot pass for detail.
        """
        pairs = list(enumerate(self.noises))
        slopes = np.stack([noise.slope(first[..., c]) for c, noise in pairs], -1)
        variances = np.stack([noise.variance(image[..., c]) for c, noise in pairs], -1) / slopes**2
        shares = self.mixing**2 / (self.mixing**2).sum(axis=1, keepdims=True)
        residual = _mixed((image - first) / slopes, self.mixing)
        found = detail(*map(np.nan_to_num, (residual, _mixed(variances, shares))))
        return first + slopes * _mixed(found, self.unmixing)

    def repaired(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With its neighbours' median for each hot or dead pixel; and where those are."""
        image, defects = np.array(image, float), np.zeros(image.shape, bool)
        for c, noise in enumerate(self.noises):
            places, medians = find_defects(noise.stabilised(image[..., c]))
            where = (*np.divmod(places, image.shape[1]), c)
            image[where], defects[where] = noise.restored(medians), True
        return image, defects
