"""What a noise provides: the probability of a value, given its mean."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from mca_mpi.parts.loops import NoiseLoops, noise_loops, tabulate
from mca_mpi.parts.part import Part


class Moments(NamedTuple):
    """What a noise starts from. Each is (D,), over the observed values of a sample of the rows.

    Attributes
    ----------
    counts, totals : ndarray
        The number of values, and their sum.
    squares : ndarray
        The sum of their squares about the column's mean.
    """

    counts: np.ndarray
    totals: np.ndarray
    squares: np.ndarray

    @property
    def means(self) -> np.ndarray:
        """Of each column."""
        return self.totals / np.maximum(self.counts, 1)

    @property
    def variance(self) -> float:
        """Of all values about their columns' means."""
        return math.fsum(self.squares) / max(self.counts.sum(), 1)


class Values(NamedTuple):
    """The noise's compiled functions of some values and their means. All are 0 at a NaN."""

    losses: np.ndarray
    constants: np.ndarray
    curvatures: np.ndarray


class Noise(Part, ABC):
    """The distribution of a value about its mean.

    The static methods are compiled by Numba, and take single numbers. Their `column` holds that
    column's entries of `columns`. They never see a missing value, nor a mean beyond the `limits`.

    Attributes
    ----------
    limits : (float, float)
        The range of the values. If it starts at 0, the noise is *positive*, and so are the weights.
    discrete : bool
        Whether the values are whole numbers.
    resting_parameter : str or None
        The parameter (D,) that is the mean of a row without causes. It is learnt as a unit that is
        always on. With None that mean is 0. Under a positive noise it joins the causes' terms by
        the rule; under another it is added to what they come to.
    poolable : bool
        Whether the loss of a zero is proportional to its mean, alike in all columns. Under the sum
        a row then costs only its non-zeros.
    is_steady : bool
        Whether the loss is a parabola about y of a fixed curvature, and `statistic` twice that.
    """

    option = "noise_model"
    limits: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    discrete: ClassVar[bool] = False
    resting_parameter: ClassVar[str | None] = None
    poolable: ClassVar[bool] = False
    is_steady: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def loss(y: float, mean: float, column: np.ndarray) -> float:
        """−log p(y | mean), less any `constant`."""

    @staticmethod
    @abstractmethod
    def derivatives(y: float, mean: float, column: np.ndarray) -> tuple[float, float]:
        """The slope of log p(y | mean) in the mean, and the expected curvature of the loss.

        For the usual distributions these are (y − mean) / variance and 1 / variance.
        """

    @staticmethod
    def constant(y: float, column: np.ndarray) -> float:
        """The terms of −log p(y | mean) that do not depend on the mean."""
        return 0.0

    @staticmethod
    def statistic(y: float, mean: float, column: np.ndarray) -> tuple[float, float]:
        """A number whose sum the update of the parameters needs, and its weight.

        Each is about 1, and at most a million.
        """
        return 0.0, 1.0

    @classmethod
    def by_column(cls) -> "type[Noise]":
        """The noise that `--column-noise` asks for."""
        return cls

    @classmethod
    @abstractmethod
    def start(cls, moments: Moments) -> Self:
        """The noise that a fit begins with."""

    @abstractmethod
    def draw(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Noisy rows about these means (n, D)."""

    def columns(self, n_features: int) -> np.ndarray:
        """The numbers (any count, D) that the compiled functions need of the parameters."""
        return np.zeros((0, n_features))

    def statistics(self, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What to add up over batches, from each column's sums of `statistic`."""
        return np.array([sums.sum(), weights.sum()])

    def shown(self, n_features: int) -> dict[str, np.ndarray | float]:
        """What an estimator has as attributes: the parameters, and any that follow from them."""
        return self.stored()

    def updated(self, statistics: np.ndarray) -> Self:
        """The parameters, from the running sum of `statistics`."""
        return self

    @property
    def level(self) -> float:
        """A typical standard deviation, or NaN if that depends on the mean."""
        return math.nan

    def levels(self, n_features: int) -> np.ndarray:
        """That of each column."""
        return np.full(n_features, self.level)

    def with_levels(self, levels: np.ndarray) -> Self:
        """With these, if it has one for each column."""
        return self

    def at_least(self, level: float | np.ndarray) -> Self:
        """The same noise, but no weaker than this, to which the values are rounded."""
        return self

    def first_weights(self, moments: Moments, n_units: int, rng: np.random.Generator) -> np.ndarray:
        """Fields near the data's mean that differ enough to part."""
        shape = n_units, len(moments.counts)
        if self.is_positive():
            return self.typical_means(moments) * (0.5 + rng.random(shape))
        return moments.means + math.sqrt(moments.variance) / 4 * rng.standard_normal(shape, "f4")

    def __str__(self) -> str:
        figures = (f"{name} {np.mean(it, dtype=float):.4g}" for name, it in self.stored().items())
        return ", ".join(figures)

    def checked(self, n_units: int, n_features: int) -> Self:
        if not (name := self.resting_parameter):
            return self
        resting = getattr(self, name)
        if resting.size not in (1, n_features) or resting.min() < self.limits[0] + 1e-30:
            raise ValueError(f"{name} must be one positive number, or one a value")
        return self.with_resting(np.resize(resting, n_features))

    @classmethod
    def is_positive(cls) -> bool:
        return cls.limits[0] >= 0

    @classmethod
    def is_of_counts(cls) -> bool:
        return cls.discrete and cls.limits == (0, math.inf)

    @classmethod
    def typical_means(cls, moments: Moments) -> np.ndarray:
        """The columns' means. Half a count is added to counts, so that none is 0."""
        return (moments.totals + 0.5 * cls.discrete) / np.maximum(moments.counts, 1)

    def resting(self, n_features: int) -> np.ndarray:
        name = self.resting_parameter
        return getattr(self, name) if name else np.zeros(n_features, np.float32)

    def with_resting(self, means: np.ndarray) -> Self:
        name = self.resting_parameter
        return replace(self, **{name: means.astype(np.float32)}) if name else self

    def evaluate(self, rows: np.ndarray, means: np.ndarray) -> Values:
        """For values (n, D), and means that can be broadcast to them."""
        rows, means = (np.array(it, float, order="C") for it in np.broadcast_arrays(rows, means))
        loops = self.loops.losses, self.loops.constants
        losses, constants = (self._table(loop, rows, means, False) for loop in loops)
        return Values(losses, constants, self.curvatures(means, rows))

    def curvatures(self, means: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Only those of `evaluate`. Without rows, the values are at their means."""
        means = np.array(means, float, order="C")
        rows = means if rows is None else np.array(rows, float, order="C")
        return self._table(self.loops.derivatives, rows, means, True)

    def _table(self, loop: int, rows: np.ndarray, means: np.ndarray, is_second: bool) -> np.ndarray:
        found, columns = np.empty(rows.shape), np.array(self.columns(rows.shape[1]), float)
        tabulate(loop, columns, rows, means, is_second, found)
        return found

    @property
    def loops(self) -> NoiseLoops:
        label = type(self).__name__ if self.is_built_in() else None
        functions = self.loss, self.derivatives, self.constant, self.statistic
        return noise_loops(*functions, self.limits, label)
