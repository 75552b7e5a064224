"""Showing pictures to a model, the way its training data reached it."""

from dataclasses import dataclass

import numpy as np

from mca_mpi.data.options import Preprocessing
from mca_mpi.data.preprocess import preprocess_patches
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import Wanted
from mca_mpi.store.model import Model

# Stimuli are contrasts about this grey level, so that every intensity is positive.
_GREY = 10.0


@dataclass(frozen=True)
class Screen:
    """Turns contrast patterns of `shape`, the patch with its margin, into rows of data."""

    model: Model
    preprocessing: Preprocessing | None
    margin: int
    shape: tuple[int, int]
    peak: float
    """The largest magnitude in a typical data point."""

    @classmethod
    def of(cls, model: Model) -> "Screen":
        options, patch = model.description.preprocessing, model.description.layout.shape
        if patch is None:
            raise ValueError("only a model of pictures can be shown stimuli")
        preprocessing = None if options is None else Preprocessing.from_options(options)
        margin = 0 if preprocessing is None else preprocessing.margin
        peaks = np.abs(np.nan_to_num(model.samples)).max(axis=1)
        peak = float(np.median(peaks[peaks > 0])) if peaks.any() else 1.0
        shape = (patch[0] + 2 * margin, patch[1] + 2 * margin)
        return cls(model, preprocessing, margin, shape, peak)

    def compile(self) -> None:
        """Compile the kernels, so that other ranks find them in the cache."""
        warm_up(self.model.params, self.model.settings)
        self.rows(np.zeros((1, *self.shape)))

    def crop(self, stimuli: np.ndarray) -> np.ndarray:
        (height, width), margin = self.shape, self.margin
        return stimuli[:, margin : height - margin, margin : width - margin]

    def rows(self, stimuli: np.ndarray) -> np.ndarray:
        """Stimuli (n, *shape) as data (n, D), with the contrast of a typical data point."""
        if self.preprocessing is not None:
            rows = preprocess_patches(_GREY + stimuli, self.preprocessing)
        else:
            rows = stimuli.reshape(len(stimuli), -1)
            if self.model.description.layout.on_off:
                rows = np.concatenate([rows, -rows], axis=1)
            if self.model.params.is_non_negative:
                rows = np.maximum(rows, 0)
        # One factor a row. It is 1 where the preprocessing has scaled the peak already.
        peaks = np.abs(rows).max(axis=1, keepdims=True)
        return np.ascontiguousarray(rows * (self.peak / np.where(peaks > 0, peaks, 1)), np.float32)

    def respond(self, rows: np.ndarray) -> np.ndarray:
        """q(s_h = 1) for each row and unit, under the run's own inference setting."""
        return infer(rows, self.model.params, self.model.settings, Wanted(marginals=True)).marginals
