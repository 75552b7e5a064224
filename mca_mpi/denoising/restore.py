"""The steps from a noisy frame to a clean one, given its noise and a model of its patches."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mca_mpi.denoising import scales
from mca_mpi.denoising.channels import Channels
from mca_mpi.denoising.groups import SIDE, filter_groups
from mca_mpi.denoising.noise import Noise
from mca_mpi.denoising.patches import Windows, posterior_mean
from mca_mpi.mca.inference import infer
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import largest_magnitude
from mca_mpi.parallel import Comm

HALVINGS = 3
REFILLS = (3, 3, 2, 2, 1)
"""The noise that each round of filling missing pixels assumes, in units of the model's σ."""
_PROBE = 0.25
"""The step by which the result's divergence is measured, in units of the noise."""
_SMALLEST = 8
"""The side of the smallest halved image, unless a patch is larger."""


def windows_of(plane: np.ndarray, shape: tuple[int, int]) -> Windows:
    """About the plane's mean, so that float32 holds the noise whatever the offset."""
    return Windows((plane - np.nanmean(plane))[..., None].astype(np.float32), shape)


@dataclass(frozen=True)
class Restorer:
    """`restore` is collective. Images are (height, width, channels), with NaN where missing."""

    params: Params | None
    """Of grey patches less their means, in units of the noise. None if all of them were flat."""
    settings: Settings
    shape: tuple[int, int]
    comm: Comm
    threads: int

    def restore(self, image: np.ndarray, channels: Channels) -> np.ndarray:
        """Within each channel's own range, so that no intensity is negative."""
        limits = np.nanmin(image, axis=(0, 1)), np.nanmax(image, axis=(0, 1))
        result = self._restore(image, channels, HALVINGS)
        if channels.has_doubt:
            result = self._at_least_risk(image, result, channels)
        return np.clip(result, *limits)

    def warm_up(self) -> None:
        """Local. Compile, or load from the cache, all that `restore` calls."""
        image = np.random.default_rng(0).normal(size=(max(*self.shape, SIDE),) * 2 + (1,))
        replace(self, comm=Comm()).restore(image, Channels.of([Noise(0, 1, 1)], image[None]))

    def _at_least_risk(
        self, image: np.ndarray, result: np.ndarray, channels: Channels
    ) -> np.ndarray:
        """The blend of result and image that is best if the noise is as weak as it may be.

        To take a·d from pixels y whose noise has the variance v changes the squared error by
        a²·|d|² − 2·a·v·div d, by Stein's unbiased risk estimate. A random step measures div d.
        """
        noisy, cleaned = channels.whitened(image), channels.whitened(result)
        removed, shares = np.nan_to_num(noisy - cleaned), np.zeros(image.shape[2])
        if channels.least_noise:
            step = np.random.default_rng(0).choice([-_PROBE, _PROBE], image.shape)
            moved = self._restore(channels.restored(noisy + step), channels, HALVINGS)
            change = np.nan_to_num(noisy + step - channels.whitened(moved)) - removed
            divergence = (step * change).sum(axis=(0, 1)) / _PROBE**2
            squares = np.maximum((removed**2).sum(axis=(0, 1)), 1e-12)
            shares = np.clip(channels.sure_shares * divergence / squares, 0, 1)
        return channels.restored(cleaned + (1 - shares) * removed)

    def _restore(self, image: np.ndarray, channels: Channels, halvings: int) -> np.ndarray:
        whitened = channels.whitened(calm := channels.calmed(image))
        first = np.stack([self._first_estimate(plane) for plane in np.moveaxis(whitened, 2, 0)], 2)
        first = channels.with_detail(channels.restored(first), calm)
        missing, coarse = np.isnan(image), None
        image = self._refilled(np.where(missing, first, image), missing, channels)
        first = np.where(missing, image, first)
        if halvings and (image.shape[:2] >= 2 * np.maximum(_SMALLEST, self.shape)).all():
            coarse = self._restore(scales.halved(image), channels.scaled(1 / 4), halvings - 1)
            first = scales.fused(first, coarse, 1.0)
        result = filter_groups(image, first, channels, self.comm, self.threads)
        result = result if coarse is None else scales.fused(result, coarse, scales.SEAM)
        return result + (image - result).mean(axis=(0, 1))

    def _refilled(self, image: np.ndarray, missing: np.ndarray, channels: Channels) -> np.ndarray:
        """Where the model errs by more than the noise, similar patches fill a gap better."""
        if missing.any() and self.params is not None and self.params.noise.level > 1.5:
            for factor in REFILLS:
                inflated = channels.scaled((factor * self.params.noise.level) ** 2)
                result = filter_groups(image, image, inflated, self.comm, self.threads, missing)
                image = np.where(missing, result, image)
        return image

    def _first_estimate(self, plane: np.ndarray) -> np.ndarray:
        level = np.nanmean(plane)
        if self.params is None or np.nanmin(plane) == np.nanmax(plane):
            return np.full(plane.shape, level)
        # Below a photon a pixel, the stabilised noise is under 1, and each photon would be a cause.
        params = replace(self.params, noise=self.params.noise.at_least(1.0))
        model = partial(infer, params=params, settings=self.settings, threads=self.threads)
        step = 1 if min(self.shape) < 6 else 2
        reach = largest_magnitude(params.weights) * self.settings.max_active
        windows = windows_of(plane, self.shape)
        return level + posterior_mean(windows, model, reach, self.comm, step)[..., 0]
