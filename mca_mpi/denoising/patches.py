"""Denoising and inpainting: learn MCA from an image's own patches, and average their posteriors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mca_mpi.data.options import sides, size_of
from mca_mpi.errors import InputError
from mca_mpi.mca.em import Callback, fit
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard, largest_magnitude
from mca_mpi.parallel import Comm, on_root, spans
from mca_mpi.parallel.sums import grid_offset

_BLOCK = 8192
Model = Callable[..., Posterior]


def lattice(length: int, side: int, step: int) -> np.ndarray:
    """Where patches begin, every `step` pixels, so that the last one meets the edge."""
    return np.union1d(np.arange(0, length - side, step), [length - side])


def check_fits(image: tuple[int, ...], patch: tuple[int, int], name: object) -> None:
    height, width = image[:2]
    if height < patch[0] or width < patch[1]:
        size = f"{width} × {height}" if patch[0] == patch[1] else f"{height} high and {width} wide"
        raise InputError(f"{name} is {size}: smaller than --patch-size {size_of(patch)}")


@dataclass(frozen=True)
class Windows:
    """Every patch of this `shape` in an image (height, width, channels), numbered row by row."""

    image: np.ndarray
    shape: tuple[int, int]

    @property
    def across(self) -> int:
        return self.image.shape[1] - self.shape[1] + 1

    def __len__(self) -> int:
        return (self.image.shape[0] - self.shape[0] + 1) * self.across

    def pixels(self, numbers: np.ndarray) -> np.ndarray:
        """Where the values of these patches lie in the flat image: (n, pixels, channels)."""
        _, width, channels = self.image.shape
        corners = numbers // self.across * width + numbers % self.across
        within = (np.arange(self.shape[0])[:, None] * width + np.arange(self.shape[1])).ravel()
        return (corners[:, None] + within)[..., None] * channels + np.arange(channels)

    def centred(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Patches (n, D) less each channel's mean over its observed values, and those means."""
        values = self.image.ravel()[self.pixels(numbers)]
        counts = np.maximum(np.isfinite(values).sum(axis=1, keepdims=True), 1)
        means = np.nansum(values, axis=1, keepdims=True, dtype=float) / counts
        return (values - means).astype(np.float32).reshape(len(numbers), values[0].size), means


def denoise(
    image: np.ndarray,
    settings: Settings,
    comm: Comm,
    *,
    patch_size: int | str | tuple[int, int],
    max_patches: int,
    hardware: Hardware,
    callback: Callback | None = None,
) -> tuple[np.ndarray, Params | None]:
    """Only the model's estimate of an image under constant noise. Every rank calls it.

    Parameters
    ----------
    image : ndarray of shape (height, width, channels)
        NaN marks missing pixels.
    settings : Settings
    comm : Comm
    patch_size : int or (height, width)
    max_patches : int
        The most to learn from.
    hardware : Hardware
    callback : callable, optional
        Called after each iteration. A true result stops the fit.

    Returns
    -------
    estimate : ndarray
        The posterior mean.
    model : object or None
        None for an image without contrast.
    """
    shape = sides(patch_size)
    check_fits(image.shape, shape, "the image")
    if np.isnan(image).all():
        raise InputError("every pixel is missing")
    windows = Windows(np.ascontiguousarray(image, np.float32), shape)
    count = min(len(windows), max_patches)
    share = comm.share(count)
    numbers = np.arange(share.start, share.stop) * len(windows) // count
    rows = np.empty((len(numbers), math.prod(shape) * image.shape[2]), np.float32)
    for block in spans(len(numbers), 1, _BLOCK):
        rows[block] = windows.centred(numbers[block])[0]
    shard = Shard.of(rows, comm, missing=bool(np.isnan(image).any()))
    if shard.largest == 0:
        return np.where(np.isnan(image), np.nanmean(image, axis=(0, 1)), image), None
    params = fit(shard, settings, comm, hardware=hardware, callback=callback).params
    on_root(comm, lambda: warm_up(params, settings, shard.missing))
    model = partial(infer, params=params, settings=settings, threads=hardware.threads)
    return posterior_mean(windows, model, largest_magnitude(params.weights), comm), params


def posterior_mean(
    windows: Windows, model: Model, reach: float, comm: Comm, step: int = 1
) -> np.ndarray:
    """Average the overlapping patches. A gap wider than a patch is filled from its rim inward."""
    ys, xs = (lattice(windows.image.shape[axis], windows.shape[axis], step) for axis in (0, 1))
    share = comm.share(len(ys) * len(xs))
    numbers = np.add.outer(ys * windows.across, xs).ravel()[share.start : share.stop]
    result = _average(windows, numbers, model, reach, comm)
    while (gaps := np.isnan(result)).any():
        touches = np.zeros(len(numbers), bool)
        for part in spans(len(numbers), 1, _BLOCK):
            touches[part] = gaps.ravel()[windows.pixels(numbers[part])].any((1, 2))
        numbers = numbers[touches]
        known = _average(Windows(result, windows.shape), numbers, model, reach, comm)
        result = np.where(gaps, known, result)
    return result


def _average(
    windows: Windows, numbers: np.ndarray, model: Model, reach: float, comm: Comm
) -> np.ndarray:
    """The weighted mean of all ranks' patches at each pixel; NaN where none has anything to say."""
    image = windows.image
    missing = bool(np.isnan(image).any())
    area = math.prod(windows.shape)
    offsets = [grid_offset(area, top) for top in (largest_magnitude(image) + reach, 1.0)]
    totals = np.zeros((2, image.size))
    for block in (numbers[part] for part in spans(len(numbers), 1, _BLOCK)):
        rows, levels = windows.centred(block)
        found = model(rows, wanted=Wanted(marginals=True, means=True), missing=missing)
        pixels = windows.pixels(block)
        estimates = found.means.reshape(pixels.shape) + levels
        # Each active unit is a choice that the noise had a say in, so simple patches count more.
        trust = np.isfinite(rows).mean(axis=1) / (1 + found.marginals.sum(axis=1, dtype=float))
        weights = np.broadcast_to(trust[:, None, None], pixels.shape)
        both = weights * estimates, weights
        for total, terms, offset in zip(totals, both, offsets, strict=True):
            np.add.at(total, pixels.ravel(), ((terms + offset) - offset).ravel())
    comm.allreduce(totals)
    with np.errstate(invalid="ignore"):
        return (totals[0] / totals[1]).reshape(image.shape).astype(np.float32)
