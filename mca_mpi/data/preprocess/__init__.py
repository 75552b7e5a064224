"""Preprocessing: from windows of grey values to rows of data."""

from dataclasses import replace

import numpy as np

from mca_mpi.data.dataset import Description, Layout
from mca_mpi.data.options import Preprocessing
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, on_root


def _gaussians(steps: Preprocessing) -> np.ndarray:
    """The centre's and the surround's unit-sum profiles, (2, 2·margin + 1)."""
    widths = np.maximum([[steps.dog_center], [steps.dog_surround]], 1e-3)
    profiles = np.exp(-0.5 * (np.arange(-steps.margin, steps.margin + 1) / widths) ** 2)
    return profiles / profiles.sum(axis=1, keepdims=True)


def filter_kernel(preprocessing: Preprocessing) -> np.ndarray | None:
    """The difference of Gaussians, square with side 2·margin + 1; None if it is turned off."""
    if not preprocessing.dog:
        return None
    centre, surround = _gaussians(preprocessing)
    return np.outer(centre, centre) - np.outer(surround, surround)


def intensities(grey: np.ndarray, steps: Preprocessing, name: object) -> np.ndarray:
    """Grey values as `make_rows` takes them: contiguous float32, and logarithmic if asked."""
    values = np.require(grey, np.float32, ["C", "W", "A"])
    if values.size and max(values.max(), -values.min()) > 1e37:
        raise InputError(f"{name} holds values beyond 1e37, which would overflow when filtered")
    if not steps.log_intensity:
        return values
    values = values + np.float32(steps.log_offset)
    if values.size and values.min() <= 0:
        raise InputError(
            f"{name} holds the value {grey.min():g}, which has no logarithm with --log-offset "
            f"{steps.log_offset:g}: raise the offset, or leave out --log-intensity"
        )
    return np.log(values, out=values)


def make_rows(
    image: np.ndarray, tops: np.ndarray, lefts: np.ndarray, steps: Preprocessing
) -> tuple[np.ndarray, np.ndarray]:
    """The rows (n, D) of the windows with these corners, and their peaks (n,) before scaling."""
    from mca_mpi.data.preprocess.kernel import Steps, make_patches

    rows = np.empty((len(tops), steps.n_features), np.float32)
    peaks = np.empty(len(tops), np.float32)
    taps = _gaussians(steps)[:, steps.margin :].astype(np.float32)
    taps[taps < 1e-12] = 0  # below float32's resolution, and denormals are slow
    area = steps.window[0] * steps.window[1]
    n_clamped = min(int(steps.clamp * area + 1e-9), area - 1)
    peak = steps.peak if steps.gain == "patch" else 0.0
    gain = 1.0 if isinstance(steps.gain, str) else steps.gain
    plan = Steps(*steps.shape, n_clamped, taps, steps.subtract_mean, peak, gain)
    make_patches(image, np.array([tops, lefts], np.int64), plan, rows, peaks)
    return rows, peaks


def rows_of_windows(
    raw: np.ndarray, steps: Preprocessing, name: object
) -> tuple[np.ndarray, np.ndarray]:
    """`make_rows` for separate windows (n, height, width)."""
    height, width = steps.window
    if raw.shape[1:] != steps.window:
        raise ValueError(f"windows must have shape (n, {height}, {width}): {raw.shape}")
    tall = intensities(raw, steps, name).reshape(-1, width)
    return make_rows(tall, np.arange(len(raw)) * height, np.zeros(len(raw), int), steps)


def compile_kernel(comm: Comm) -> None:
    """Compile on rank 0 while the others sleep; they then find the kernel in the cache."""
    steps = Preprocessing()
    on_root(comm, lambda: rows_of_windows(np.zeros((1, *steps.window)), steps, ""))


def settle_gain(
    rows: np.ndarray | None, peaks: np.ndarray, steps: Preprocessing, comm: Comm
) -> Preprocessing:
    """Scale the rows in place if the gain is yet to be found, and return the steps with it."""
    if steps.gain != "fixed":
        return steps
    largest = float(comm.allreduce(np.array([peaks.max(initial=0)], np.float64), "max")[0])
    steps = replace(steps, gain=steps.peak / largest if largest > 0 else 1.0)
    if rows is not None:
        rows *= np.float32(steps.gain)  # as the kernel will when this gain is applied to new data
    return steps


def gains(peaks: np.ndarray, steps: Preprocessing) -> np.ndarray:
    """The factor by which each patch was scaled."""
    if steps.gain == "patch":
        return steps.peak / np.where(peaks > 0, peaks.astype(np.float64), steps.peak)
    return np.full(len(peaks), 1.0 if isinstance(steps.gain, str) else steps.gain)


def describe(steps: Preprocessing) -> Description:
    return Description(Layout(steps.shape, steps.on_off), steps.to_options())


def preprocess_patches(raw: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Turn windows of grey values into rows of data. A flat one is kept.

    Parameters
    ----------
    raw : ndarray of shape (n, height, width)
        Each is a patch with `preprocessing.margin` more pixels all round.
    preprocessing : Preprocessing
        A "fixed" gain is found from these windows; a stored one is a number, and is used as it is.

    Returns
    -------
    ndarray of shape (n, preprocessing.n_features)
        In float32.
    """
    rows, peaks = rows_of_windows(np.asarray(raw), preprocessing, "a patch")
    settle_gain(rows, peaks, preprocessing, Comm())
    return rows
