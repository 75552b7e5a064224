"""`mca-mpi denoise`: read, restore, score and write."""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.cli.model_options import threads
from mca_mpi.cli.preflight import check_memory, fit_bytes
from mca_mpi.cli.progress import Progress
from mca_mpi.data.images import peak_value, read_channels
from mca_mpi.denoising import denoise
from mca_mpi.errors import InputError
from mca_mpi.mca.em import Hardware
from mca_mpi.mca.settings import Settings, fit_sizes
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root
from mca_mpi.store.files import check_target
from mca_mpi.store.images import check_format, default_suffix, write_image

DEFAULTS = {
    "patch_size": 10,
    "patches": 100_000,
    "units": 512,
    "candidates": 6,
    "max_active": 6,
    "iterations": 30,
    "selection": "greedy",
    "greedy_rounds": 3,
    "signed": True,
    "unit_priors": True,
    "cut": "none",
    "prune": 0.01,
}
_PATCHES_A_UNIT = 100
_BYTES_A_VALUE = 60  # the image, its copies and the sums of the overlapping patches


@dataclass(frozen=True)
class Task:
    image: np.ndarray
    """float32 (height, width, channels), NaN where missing."""
    clean: np.ndarray | None
    dtype: np.dtype
    out: Path


def run(args: argparse.Namespace, comm: Comm) -> int:
    task = on_root(comm, lambda: _read(args))
    options = {**DEFAULTS, **vars(args)}
    side, (height, width, channels) = options["patch_size"], task.image.shape
    count = min(options["patches"], max(0, height - side + 1) * max(0, width - side + 1))
    if "units" not in args:
        options["units"] = max(8, min(options["units"], count // _PATCHES_A_UNIT))
    settings = Settings.from_options(options | fit_sizes(vars(args), options))
    hardware = Hardware(threads(args), options.get("device", "cpu"))
    needed = fit_bytes(len(comm.share(count)), side**2 * channels, settings, hardware.threads)
    check_memory(needed + _BYTES_A_VALUE * task.image.size, comm)

    progress = Progress(comm)
    result, params = denoise(
        *(task.image, settings, comm),
        patch_size=side,
        max_patches=options["patches"],
        hardware=hardware,
        callback=lambda state: progress.step(state, settings.n_iterations),
    )
    progress.say(f"noise level {params.sigma if params else 0:.4g}")
    if args.keep_observed:
        result = np.where(np.isnan(task.image), result, task.image)
    on_root(comm, lambda: write_image(task.out, result, task.dtype))
    progress.say(f"wrote {task.out}")
    if comm.is_root and task.clean is not None:
        results = {"before": task.image, "after": result}
        if args.compare:
            results["non-local means"] = _non_local_means(
                task.image, args.add_noise or float(np.std(task.image - task.clean))
            )
        scores = (f"{name} {_psnr(values, task.clean):.2f} dB" for name, values in results.items())
        progress.say(f"PSNR: {', '.join(scores)}")
    return 0


def _pixels(path: Path, like: np.ndarray | None = None) -> np.ndarray:
    pixels = read_channels(path) if path.suffix.lower() != ".npy" else _read_array(path)
    if like is not None and pixels.shape[:2] != like.shape[:2]:
        sizes = ("{1} × {0}".format(*array.shape) for array in (pixels, like))
        raise InputError(f"{path} is {next(sizes)} pixels, but the image is {next(sizes)}")
    return pixels


def _read_array(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error
    if array.dtype.kind not in "fiub" or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"{path} holds {array.dtype} of shape {array.shape}, not the numbers of one image"
        )
    return np.atleast_3d(array).astype(array.dtype.newbyteorder("="), subok=False)


def _read(args: argparse.Namespace) -> Task:
    pixels = _pixels(args.image)
    out = args.out or Path(f"{args.image.stem}-denoised{default_suffix(args.image, pixels)}")
    check_format(out, pixels)
    sources = [path for path in (args.image, args.mask, args.reference) if path]
    check_target(out, args.overwrite, sources)
    image = pixels.astype(np.float32)
    clean = _pixels(args.reference, pixels) if args.reference else None
    if args.add_noise is not None:
        if not 0 <= args.add_noise < 1e30:
            raise InputError(f"--add-noise must be a number >= 0, not {args.add_noise}")
        rng = np.random.default_rng(getattr(args, "seed", 0))
        image += args.add_noise * rng.standard_normal(image.shape)
        clean = pixels if clean is None else clean
    if clean is not None and clean.shape != pixels.shape:
        raise InputError(f"--reference {args.reference} and the image differ in their channels")
    if args.compare and (clean is None or args.mask):
        raise InputError("--compare needs --reference or --add-noise, and no --mask")
    absent: Any = np.zeros(image.shape[:2], bool)
    if args.mask:
        absent = _pixels(args.mask, pixels).any(axis=2)
        if absent.all():
            raise InputError(f"--mask {args.mask} marks every pixel missing: observed ones are 0")
    elif args.keep_observed:
        raise InputError("--keep-observed needs --mask")
    if not np.isfinite(image[~absent]).all():
        raise InputError(f"{args.image} has NaN or infinite pixels: mark them with --mask")
    image[absent] = np.nan
    return Task(image, clean, pixels.dtype, out)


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
