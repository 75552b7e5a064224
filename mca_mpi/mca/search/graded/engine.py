"""The general engine with graded causes: the same sums and updates, from another visit."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mca_mpi.compiled.columns import as_panels
from mca_mpi.compiled.matrices import products
from mca_mpi.compiled.portable import each
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.engine import CHUNK, Engine, Tally
from mca_mpi.mca.search.graded import posterior, visit
from mca_mpi.mca.search.graded.moves import Effort
from mca_mpi.mca.search.graded.projected import Projection
from mca_mpi.mca.search.graded.settle import Slabs, make_fit
from mca_mpi.mca.search.kernels import row
from mca_mpi.mca.search.kernels.draws import NONE, Visit
from mca_mpi.mca.search.kernels.found import N_STATES
from mca_mpi.mca.search.schedule import Plan
from mca_mpi.mca.search.survey import SPARSE
from mca_mpi.parallel.threads import share_out

_EFFORT = Effort(shortlist=8, margin=1.0, tries=2)
_WHILE_LEARNING, _FOR_INFERENCE = 0.02, 1e-3  # nats
_PRIOR_COUNTS, _FEWER = 1.0, 0.1
"""That each weight is taken to have seen, at the share that its column has in all rows. Dense
Poisson counts need fewer."""


def rescaled(params: Params, factors: np.ndarray) -> Params:
    """The same model, with each field times its factor."""
    weights = (params.weights * factors[:, None]).astype(np.float32)
    return replace(params, weights=weights, prior=params.prior.scaled(1 / factors))


def at_typical_size(params: Params) -> Params:
    """The same model, in which each unit's typical amplitude is 1."""
    return rescaled(params, params.prior.amplitudes(params.n_units))


def _nearest(gram: np.ndarray) -> np.ndarray:
    """(H,): for each unit, the other whose field is nearest to its own, or to minus that."""
    return (np.abs(gram) / np.sqrt(gram.diagonal() + 1e-300) * (1 - np.eye(len(gram)))).argmax(1)


class GradedEngine(Engine):
    prices: np.ndarray | float = 0.0
    """(H,): taken off the log odds while learning."""
    holds_fields = False

    @property
    def projects(self) -> bool:
        settings = self.settings
        return settings.fast_paths and settings.rule.additive and settings.noise.is_steady

    @property
    def is_sparse(self) -> bool:
        return self.survey.density < SPARSE

    def _whitened(self, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """The fields times the root of the noise's curvature at their mean, and that root."""
        means = params.weights.mean(axis=0, dtype=float)[None]
        roots = np.sqrt(params.noise.curvatures(means))
        return params.weights * roots, roots

    def most_alike(self, params: Params) -> np.ndarray:
        whitened = self._whitened(params)[0]
        return _nearest(products(whitened, whitened))

    def _slabs(self, params: Params, prices: np.ndarray | float, tolerance: float) -> list[Slabs]:
        """For each thread."""
        n_units, prior, rule = params.n_units, params.prior, params.rule
        negative = prior.negative_shares(n_units) * (not params.is_non_negative)
        signs = [
            each(lambda p: math.log(p) if p else visit.NEVER, it) for it in (1 - negative, negative)
        ]
        odds = np.column_stack(signs) + (params.log_prior.odds - prices)[:, None]
        precisions, of_size = 1 / prior.variances(n_units), 1 / max(params.sizes.variance, 1e-30)
        whitened, roots = self._whitened(params)
        gram, either_sign = products(whitened, whitened), signs[1] > signs[0] - 10
        panels = as_panels(whitened * roots if self.projects else np.zeros((0, 0)))
        others = _nearest(gram), rule.additive, rule.exclusive, tolerance
        return [
            Slabs(
                precisions, odds.copy(), either_sign, of_size, Projection.of(panels, gram), *others
            )
            for _ in self.threads
        ]

    def evaluate(self, params: Params, wanted: Wanted = EVIDENCE) -> Posterior:
        shard, settings = self.shard, self._settings_for(params)
        wanted = wanted._replace(n_states=min(wanted.n_states, N_STATES), candidates=False)
        out = Posterior.empty(shard.n_rows, shard.n_features, settings, wanted)
        out.states[:], out.log_probabilities[:] = NONE, -np.inf
        scaled, typical = at_typical_size(params), params.prior.amplitudes(params.n_units)
        model = row.pack(scaled, settings.max_active, self.pools_zeros)
        slabs = self._slabs(scaled, 0.0, _FOR_INFERENCE)
        rooms = [(row.make_room(model), make_fit(model)) for _ in self.threads]

        def work(thread: int, part: slice) -> None:
            (room, fit), chunk = rooms[thread], self._read(thread, part, self.pools_zeros)
            by_unit = np.empty((3, len(chunk.starts) - 1, params.n_units))
            lists = out.states[part], out.log_probabilities[part]
            results = posterior.Results._make(
                (out.evidence[part], out.errors[part], *by_unit, *lists)
            )
            posterior.infer_rows(model, *room, chunk, slabs[thread], fit, results)
            if wanted.marginals:
                out.marginals[part] = results.marginals
            if wanted.amplitudes:
                out.amplitudes[part], out.standard_errors[part] = by_unit[1:] * typical
            if wanted.means:
                out.means[part] = scaled.mean(results.amplitudes)

        share_out(self.threads, shard.n_rows, CHUNK // 4, work)
        out.evidence[:] += params.log_prior.none
        return out

    def _visitor(self, params: Params, how: Visit) -> tuple[Callable[..., None], Callable]:
        def for_threads(model: row.Model) -> list[visit.GradedVisit]:
            (known, groups, n_pinned), visits = self.shard.pinned, []
            for own in self._slabs(params, self.prices, _WHILE_LEARNING):
                backgrounds = own.log_odds[len(known) : n_pinned]
                visits.append(
                    visit.GradedVisit(own, make_fit(model), _EFFORT, how.key, groups, backgrounds)
                )
            return visits

        return visit.visit_rows, for_threads

    def _learns_resting(self, params: Params) -> bool:
        """Counts have no background but what is learnt as a cause. A baseline of 0 stays so."""
        return (
            super()._learns_resting(params) and bool(params.offsets.any()) and not self.holds_fields
        )

    def _shrunk(self, params: Params, weights: np.ndarray, plan: Plan) -> np.ndarray:
        """Toward the columns' means. Else each row would keep the unit that its own rare counts
        have shaped, and a count that a unit has not seen would be impossible."""
        means = params.noise.typical_means(self.survey.moments)
        exposure = self.running["counts"][:-1] * params.prior.amplitudes(params.n_units)[:, None]
        added = (_FEWER if params.noise.poolable and not self.is_sparse else _PRIOR_COUNTS) * (
            1 - plan.decay
        )
        unseen = np.outer(added * means.sum() / weights.sum(axis=1), 1 / means)
        return (weights * exposure + added) / (exposure + unseen)

    def learn(self, params: Params, batch: range, how: Visit, plan: Plan) -> tuple[Params, Tally]:
        learnt, tally = super().learn(at_typical_size(params), batch, how, plan)
        weights = learnt.weights / params.prior.amplitudes(params.n_units)[:, None]
        if self.holds_fields:
            weights = params.weights
        elif params.noise.is_positive():
            n_known = len(self.shard.pinned.known)
            weights[n_known:] = self._shrunk(params, weights, plan)[n_known:]
        return replace(params, weights=weights.astype(np.float32), noise=learnt.noise), tally
