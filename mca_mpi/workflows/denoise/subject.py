"""On rank 0: a stack that is ready to be denoised, with its mask and its noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mca_mpi.data.images.stack import Stack
from mca_mpi.denoising.channels import Channels
from mca_mpi.denoising.measure import measure
from mca_mpi.denoising.noise import Noise
from mca_mpi.denoising.patches import check_fits
from mca_mpi.denoising.texture import least_noise
from mca_mpi.errors import InputError
from mca_mpi.options import flag
from mca_mpi.workflows.call import Call

_SAMPLED_PIXELS = 1 << 22
_SAMPLED_FRAMES = 100
_NOISE_OPTIONS = ("noise_level", "gain", "offset")


def spaced(count: int, most: int) -> list[int]:
    """At most so many of `range(count)`, evenly spaced."""
    most = max(1, min(count, most))
    return [(2 * n + 1) * count // (2 * most) for n in range(most)]


def check_options(call: Call, has_mask: bool) -> None:
    if call["keep_observed"] and not has_mask:
        raise InputError("--keep-observed needs --mask")
    if call["offset"] and not call["gain"]:
        raise InputError("--offset needs --gain")
    if call["noise"] != "auto" and (call["gain"] or call["noise_level"]):
        raise InputError(
            "--noise chooses what to measure: leave it out with --noise-level or --gain"
        )


class Part(NamedTuple):
    """Channels that are denoised together."""

    span: slice
    channels: Channels


@dataclass
class Subject:
    name: str
    stack: Stack
    mask: np.ndarray | None
    """True where missing: (n, height, width, channels), where n and channels may be 1 for all."""
    call: Call

    def __post_init__(self) -> None:
        self.frames = self.stack.frames()
        for number in range(len(self.frames) if self.frames.dtype.kind == "f" else 0):
            if not (np.isfinite(self.frames[number]) | self.missing(number)).all():
                raise InputError(f"{self.name} has NaN or infinite pixels: mark them with --mask")
        if self.mask is not None and self.mask.all(axis=(1, 2)).any():
            raise InputError(
                f"--mask marks every pixel of a frame of {self.name} missing: observed ones are 0"
            )

    def check_size(self, patch: tuple[int, int]) -> None:
        check_fits(self.frames.shape[1:], patch, self.name)

    def missing(self, number: int) -> np.ndarray:
        mask = False if self.mask is None else self.mask[number % len(self.mask)]
        return np.broadcast_to(mask, self.frames.shape[1:])

    def frame(self, number: int) -> np.ndarray:
        """float64, with NaN for missing pixels, as which a colour counts if it lacks a channel."""
        missing = self.missing(number)
        if self.stack.is_colour:
            missing = np.any(missing, axis=2, keepdims=True)
        return np.where(missing, np.nan, self.frames[number].astype(float))

    def sample(self) -> list[np.ndarray]:
        most = min(_SAMPLED_FRAMES, _SAMPLED_PIXELS // self.frames[0, ..., 0].size)
        return [self.frame(number) for number in spaced(len(self.frames), most)]

    def _given_noises(self) -> list[Noise]:
        count = self.frames.shape[3]
        for name in _NOISE_OPTIONS:
            if len(self.call[name] or [0]) not in (1, count):
                raise InputError(
                    f"{flag(name)} has {len(self.call[name])} values, "
                    f"but {self.name} has {count} channel(s)"
                )
        laws = np.array([np.broadcast_to(self.call[name] or 0.0, count) for name in _NOISE_OPTIONS])
        if not (laws[:2].max(axis=0) > 1e-30).all():
            raise InputError("each channel needs a --noise-level or a --gain above 0")
        return [Noise.given(*law) for law in laws.T.tolist()]

    @cached_property
    def parts(self) -> list[Part]:
        """Only colours go together: one dye's structure must not show up in another's channel."""
        sample, count = np.array(self.sample()), self.frames.shape[3]
        if is_given := self.call["noise_level"] or self.call["gain"]:
            noises = self._given_noises()
        else:
            noises = [measure(list(sample[..., c]), self.call["noise"]) for c in range(count)]
        size = 3 if self.stack.is_colour else 1
        spans = [slice(first, first + size) for first in range(0, count, size)]
        parts = []
        for span in spans:
            channels = Channels.of(noises[span], sample[..., span])
            if not is_given:
                least = least_noise(sample[..., span], channels.noises, channels.mixing)
                channels = replace(channels, least_noise=least)
            parts.append(Part(span, channels))
        return parts

    @property
    def noises(self) -> list[Noise]:
        return [noise for _, channels in self.parts for noise in channels.noises]

    @cached_property
    def sigmas(self) -> np.ndarray:
        """Each channel's noise at its mean level."""
        levels = np.nanmean(self.sample(), axis=(0, 1, 2))
        return np.sqrt([it.variance(at) for it, at in zip(self.noises, levels, strict=True)])

    def noise_lines(self) -> list[str]:
        labels = [f"channel {c + 1}: " * (len(self.noises) > 1) for c in range(len(self.noises))]
        found = zip(labels, self.sigmas, self.noises, strict=True)
        lines = [f"{label}noise level {sigma:.4g}, {noise}" for label, sigma, noise in found]
        if any(channels.has_doubt for _, channels in self.parts):
            lines.append(
                "over half of that may be texture, and stays (--noise-level overrides this)"
            )
        return lines
