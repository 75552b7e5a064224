"""Some rows with their present amplitudes, on every rank, and what their residuals show."""

import math
from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.matrices import leading_directions, orthogonalised, products
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.engine import Engine
from mca_mpi.mca.search.proposals import causes_of

_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 4096, 1 << 21, 32
_PURE_SHARE = 8  # one in so many of a unit's rows is taken to be nearly pure


def sample_size(n_features: int) -> int:
    """So that the work on a sample does not grow with the data."""
    return min(max(_MOST_VALUES // n_features, _FEWEST_ROWS), _MOST_ROWS)


class Sample(NamedTuple):
    rows: np.ndarray
    """A missing value is at its mean here, and has no curvature."""
    causes: np.ndarray
    means: np.ndarray
    curvatures: np.ndarray

    @classmethod
    def of(cls, engine: Engine, params: Params, among: range, first: int = 0) -> "Sample":
        """Collective. Evenly spaced rows, for a model whose typical amplitudes are 1."""
        step = -(-len(among) // sample_size(params.n_features))
        indices = np.array(among[first % step :: step])
        rows = engine.shard.pick(indices, engine.comm)
        causes = causes_of(engine, indices, params.n_units)
        means = params.mean(causes)
        curvatures = params.noise.curvatures(means, rows)
        return cls(np.where(rows == rows, rows, means), causes, means, curvatures)

    @property
    def residuals(self) -> np.ndarray:
        """In standard deviations of the noise."""
        return (self.rows - self.means) * np.sqrt(self.curvatures)

    def information(self) -> np.ndarray:
        """(H, D): one over the variance of each weight, were it learnt from these rows alone."""
        return products(np.square(self.causes).T, self.curvatures.T)

    def distinctions(self) -> np.ndarray:
        """(H,): the nats by which a row with the unit differs from the mean row, at any scale."""
        usual, is_on = self.means.mean(axis=0), self.causes != 0
        weighted = self.curvatures * usual
        factors = (weighted * self.means).sum(axis=1) / ((weighted * usual).sum(axis=1) + 1e-300)
        nats = (self.curvatures * np.square(self.means - np.outer(factors, usual))).sum(axis=1) / 2
        return (is_on * nats[:, None]).sum(axis=0) / np.maximum(is_on.sum(axis=0), 1)

    def misfit(self, rng: np.random.Generator) -> float:
        """The variance of the residuals along their strongest direction: 1 for a true model.

        The direction comes from half of the rows and the variance from the others.
        """
        halves = self.residuals[::2], self.residuals[1::2]
        if len(halves[1]) < 2:
            return 1.0
        along = (products(halves[1 - i], leading_directions(halves[i], 1, rng)) for i in (0, 1))
        return math.fsum(np.square(it).mean() for it in along) / 2

    def purest(self, params: Params, units: np.ndarray) -> np.ndarray:
        """Fields for the corners of a mixture, within the span of these units.

        By successive projection: a corner is the mean of the rows that lie farthest from the span
        of the other corners.
        """
        usual, totals = self.means.mean(axis=0)[None], np.maximum(self.rows.sum(axis=1), 1e-30)
        scales = np.sqrt(params.noise.curvatures(usual))
        basis = orthogonalised(params.weights[units] * scales)
        points = products(self.rows * scales, basis) / totals[:, None]
        corners, count = np.zeros((len(units),) * 2), len(points) // (_PURE_SHARE * len(units)) + 1
        for corner in np.tile(np.arange(len(units)), 3):
            others = orthogonalised(np.delete(corners, corner, axis=0))
            left = points - products(products(points, others), others.T)
            farthest = left[np.square(left).sum(axis=1).argmax()]
            if (own := corners[corner, None]).any():  # a mean is steadier than one row
                farthest = (own - products(products(own, others), others.T))[0]
            group = np.argsort(-products(left, farthest[None])[:, 0], kind="stable")[:count]
            corners[corner] = points[group].mean(axis=0)
        fields = products(corners, basis.T) / np.maximum(scales, 1e-300) * np.median(totals)
        return np.maximum(fields, 0.02 * usual).astype(np.float32) / 2

    def _plain_rows(self, params: Params, count: int, rng: np.random.Generator) -> np.ndarray:
        """Weak rows that take several units. Each may be one cause, which those units share."""
        terms = self.means - params.resting
        several = np.flatnonzero(np.count_nonzero(self.causes, axis=1) > 1)
        strengths = (self.curvatures * terms * terms).sum(axis=1)[several]
        weak = several[np.argsort(strengths, kind="stable")[: len(several) // 4]]
        return terms[rng.permutation(weak)[:count]]

    def births(self, params: Params, count: int, rng: np.random.Generator) -> np.ndarray:
        """Fields for what badly fitted rows, and those with like residuals, have in excess."""
        residuals, found = self.residuals, []
        if not params.noise.is_positive():
            found += list(self._plain_rows(params, count // 2, rng))
        for _ in range(count - len(found)):
            errors = np.square(residuals).mean(axis=1)
            excess = np.maximum(errors - np.median(errors), 0) ** 2 + 1e-30
            seed = rng.choice(len(errors), p=excess / excess.sum())
            alike = products(residuals, residuals[seed, None])[:, 0] / np.sqrt(errors + 1e-30)
            group = np.argsort(-alike, kind="stable")[: rng.choice([2, 8, 32])]
            rows, means = self.rows[group].mean(axis=0), self.means[group].mean(axis=0)
            if params.noise.is_positive():  # a weight of 0 would stay so
                found.append(np.maximum(rows - rng.choice([0.5, 0.9]) * means, 0.02 * means))
            else:
                found.append(rows - means)
            residuals[group] = 0
        return np.array(found, np.float32).reshape(count, params.n_features)
