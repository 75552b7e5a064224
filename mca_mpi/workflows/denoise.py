"""Denoise or inpaint an image file: read, restore, score and write."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.data.files import reading
from mca_mpi.data.images.pixels import peak_value, read_channels
from mca_mpi.data.matrices.arrays import Dense
from mca_mpi.data.matrices.containers import open_array
from mca_mpi.denoising import denoise
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.parallel.failure import on_root
from mca_mpi.store.images import check_format, default_suffix, write_image
from mca_mpi.workflows.listener import Listener, Name, begin
from mca_mpi.workflows.options import DENOISE, Denoise
from mca_mpi.workflows.output import claim_files
from mca_mpi.workflows.presets import DENOISING
from mca_mpi.workflows.resources import check_memory, fit_bytes
from mca_mpi.workflows.train.progress import progress

_PATCHES_A_UNIT = 100
_BYTES_A_VALUE = 60  # the image, its copies and the sums of the overlapping patches


class Denoised(NamedTuple):
    path: Path
    sigma: float
    """The noise level that was learnt."""
    psnr: dict[str, float]
    """In dB, where the clean image is known."""


class _Task(NamedTuple):
    image: np.ndarray
    """float32 (height, width, channels), NaN where missing."""
    clean: np.ndarray | None
    dtype: np.dtype
    out: Path


def denoise_file(
    image: Name, *, comm: Any = None, listener: Listener | None = None, **options: Any
) -> Denoised:
    """`mca-mpi denoise`."""
    given, comm, listener = begin(DENOISE, options, comm, listener)
    job, hardware = Denoise.from_options(given), Hardware.chosen(given)
    noisy, clean, dtype, out = on_root(comm, lambda: _read(Path(image), job, given.get("seed", 0)))
    side, (height, width, channels) = job.patch_size, noisy.shape
    count = min(job.patches, max(0, height - side + 1) * max(0, width - side + 1))
    units = max(8, min(DENOISING["units"], count // _PATCHES_A_UNIT))
    settings = Settings.chosen(given, DENOISING | {"units": units})
    needed = fit_bytes(len(comm.share(count)), side**2 * channels, settings, hardware.threads)
    check_memory(needed + _BYTES_A_VALUE * noisy.size, comm)

    result, params = denoise(
        *(noisy, settings, comm),
        patch_size=side,
        max_patches=job.patches,
        hardware=hardware,
        callback=lambda state: listener.step(progress(state, settings.n_iterations)),
    )
    sigma = params.sigma if params else 0.0
    listener.say(f"noise level {sigma:.4g}")
    if job.keep_observed:
        result = np.where(np.isnan(noisy), result, noisy)
    on_root(comm, lambda: write_image(out, result, dtype))
    listener.say(f"wrote {out}")
    if clean is None:
        return Denoised(out, sigma, {})
    results = {"before": noisy, "after": result}
    if job.compare:
        level = job.add_noise or float(np.std(noisy - clean))
        results["non-local means"] = on_root(comm, lambda: _non_local_means(noisy, level))
    scores = {name: _psnr(values, clean) for name, values in results.items()}
    listener.say("PSNR: " + ", ".join(f"{name} {score:.2f} dB" for name, score in scores.items()))
    return Denoised(out, sigma, scores)


def _pixels(name: Name, like: np.ndarray | None = None) -> np.ndarray:
    if (path := Path(name)).suffix.lower() != ".npy":
        pixels = read_channels(path)
    else:
        with open_array(path, None, False) as (_, array), reading(path):
            if not isinstance(array, Dense) or array.shape[2:] not in ((), (1,), (3,)):
                raise InputError(f"{path} has shape {array.shape}, which is not that of one image")
            pixels = np.empty(array.shape, array.stored.dtype.type)
            array.fill(range(len(pixels)), pixels)
        pixels = np.atleast_3d(pixels)
    if like is not None and pixels.shape[:2] != like.shape[:2]:
        sizes = ("{1} × {0}".format(*array.shape) for array in (pixels, like))
        raise InputError(f"{path} is {next(sizes)} pixels, but the image is {next(sizes)}")
    return pixels


def _read(path: Path, job: Denoise, seed: int) -> _Task:
    pixels = _pixels(path)
    out = Path(job.out or f"{path.stem}-denoised{default_suffix(path, pixels)}")
    check_format(out, pixels)
    claim_files([out], job.overwrite, [path, job.mask, job.reference])
    image = pixels.astype(np.float32)
    clean = _pixels(job.reference, pixels) if job.reference else None
    if job.add_noise is not None:
        image += job.add_noise * np.random.default_rng(seed).standard_normal(image.shape)
        clean = pixels if clean is None else clean
    if clean is not None and clean.shape != pixels.shape:
        raise InputError(f"--reference {job.reference} and the image differ in their channels")
    if job.compare and (clean is None or job.mask):
        raise InputError("--compare needs --reference or --add-noise, and no --mask")
    absent: Any = np.zeros(image.shape[:2], bool)
    if job.mask:
        absent = _pixels(job.mask, pixels).any(axis=2)
        if absent.all():
            raise InputError(f"--mask {job.mask} marks every pixel missing: observed ones are 0")
    elif job.keep_observed:
        raise InputError("--keep-observed needs --mask")
    if not np.isfinite(image[~absent]).all():
        raise InputError(f"{path} has NaN or infinite pixels: mark them with --mask")
    image[absent] = np.nan
    return _Task(image, clean, pixels.dtype, out)


def _psnr(values: np.ndarray, clean: np.ndarray) -> float:
    """Over the pixels that `values` has, against the clean image's white, or else its range."""
    peak = peak_value(clean) or float(np.ptp(clean.astype(float))) or 1.0
    error = np.nanmean((values.astype(float) - clean) ** 2)
    return 10 * math.log10(peak**2 / error) if error else math.inf


def _non_local_means(image: np.ndarray, sigma: float) -> np.ndarray:
    """The baseline, which unlike MCA is told the noise level."""
    from skimage.restoration import denoise_nl_means

    options = {"patch_size": 7, "patch_distance": 11, "h": 0.6 * sigma, "sigma": sigma}
    return denoise_nl_means(image, channel_axis=-1, **options).reshape(image.shape)
