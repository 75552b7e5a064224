"""How near a result is to the clean image, beside other methods."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from mca_mpi.data.images.pixels import peak_value
from mca_mpi.store.images import as_type
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.denoise.subject import Subject

Filter = Callable[[np.ndarray], np.ndarray]
_BLURS = 0.25 * 2 ** (np.arange(25) / 4)


def _psnr(frames: Iterable[np.ndarray], clean: np.ndarray, peak: float) -> float:
    """Over the pixels that both have."""
    total, count = 0.0, 0
    for frame, truth in zip(frames, clean, strict=True):
        squares = (frame.astype(float) - truth) ** 2
        total, count = total + np.nansum(squares), count + int(np.isfinite(squares).sum())
    return 10 * math.log10(peak**2 * count / total) if total else math.inf


def _baselines() -> dict[str, Filter]:
    """Each takes a frame with noise of about 1 in every channel."""
    from skimage.restoration import denoise_nl_means

    def non_local_means(frame: np.ndarray) -> np.ndarray:
        return denoise_nl_means(frame, 7, 11, 0.6, sigma=1, channel_axis=-1).reshape(frame.shape)

    baselines: dict[str, Filter] = {"non-local means": non_local_means}
    with suppress(ImportError):
        from bm3d import bm3d

        baselines["bm3d"] = lambda frame: np.dstack(
            [bm3d(it, 1) for it in frame.transpose(2, 0, 1)]
        )
    return baselines


def score(subject: Subject, result: np.ndarray, clean: np.ndarray, call: Call) -> dict[str, float]:
    """Say and return the PSNRs. Every method's result is rounded as the one that is written."""
    from scipy.ndimage import gaussian_filter

    known = clean[np.isfinite(clean)]
    peak = call["peak"] or peak_value(clean) or float(np.ptp(known.astype(float))) or 1.0
    numbers = range(len(clean))

    def of(method: Callable[..., np.ndarray], **options: object) -> float:
        frames = (as_type(method(subject.frame(n), **options), result.dtype) for n in numbers)
        return _psnr(frames, clean, peak)

    scores = {"before": _psnr(map(subject.frame, numbers), clean, peak)}
    scores["after"], notes = _psnr(result, clean, peak), {}
    if subject.mask is not None and subject.mask.any():
        filled = (np.where(subject.missing(n), result[n], np.nan) for n in numbers)
        scores["missing pixels"], notes["before"] = _psnr(filled, clean, peak), " (those observed)"
    if call["compare"]:
        errors = [(subject.frame(n) - clean[n]).var(axis=(0, 1)) for n in numbers]
        sigmas = call["add_noise"] or np.maximum(np.sqrt(np.mean(errors, axis=0)), 1e-9 * peak)
        for name, baseline in _baselines().items():
            scores[name] = of(lambda frame, run: run(frame / sigmas) * sigmas, run=baseline)
        blurs = {width: of(gaussian_filter, sigma=width, axes=(0, 1)) for width in _BLURS}
        best = max(blurs, key=blurs.__getitem__)
        scores["Gaussian blur"], notes["Gaussian blur"] = blurs[best], f" (best width, {best:.2g})"
    texts = {name: f"{name} {it:.2f} dB{notes.get(name, '')}" for name, it in scores.items()}
    if math.isinf(scores["before"]):
        texts["before"] = "the observed pixels had no error"
    call.say(f"PSNR: {', '.join(texts.values())}; peak {peak:.6g}")
    return scores
