"""The general engine with graded causes: the same sums and updates, from another visit."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mca_mpi.compiled.matrices import products
from mca_mpi.compiled.portable import each
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.engine import CHUNK, Engine, Tally
from mca_mpi.mca.search.graded import posterior, visit
from mca_mpi.mca.search.graded.moves import Effort
from mca_mpi.mca.search.graded.settle import Slabs, make_fit
from mca_mpi.mca.search.kernels import row
from mca_mpi.mca.search.kernels.draws import NONE, Visit
from mca_mpi.mca.search.kernels.found import N_STATES
from mca_mpi.mca.search.schedule import Plan
from mca_mpi.parallel.threads import share_out

_EFFORT = Effort(shortlist=8, margin=1.0, tries=2)
_WHILE_LEARNING, _FOR_INFERENCE = 0.02, 1e-3  # nats
_PRIOR_COUNTS = 1
"""That each weight is taken to have seen, at the share that its column has in all rows."""


def rescaled(params: Params, factors: np.ndarray) -> Params:
    """The same model, with each field times its factor."""
    weights = (params.weights * factors[:, None]).astype(np.float32)
    return replace(params, weights=weights, prior=params.prior.scaled(1 / factors))


def at_typical_size(params: Params) -> Params:
    """The same model, in which each unit's typical amplitude is 1."""
    return rescaled(params, params.prior.amplitudes(params.n_units))


class GradedEngine(Engine):
    prices: np.ndarray | float = 0.0
    """(H,): taken off the log odds while learning."""
    holds_fields = False

    def _gram(self, params: Params) -> np.ndarray:
        """(H, H): of the fields, each value weighted by the noise's curvature at their mean."""
        means = params.weights.mean(axis=0, dtype=float)[None]
        whitened = params.weights * np.sqrt(params.noise.evaluate(means, means).curvatures)
        return products(whitened, whitened)

    def most_alike(self, params: Params, gram: np.ndarray | None = None) -> np.ndarray:
        """(H,): for each unit, the other whose field is nearest to its own, or to minus that."""
        gram = self._gram(params) if gram is None else gram
        return (np.abs(gram) / np.sqrt(gram.diagonal() + 1e-300) * (1 - np.eye(len(gram)))).argmax(
            1
        )

    def _slabs(self, params: Params, prices: np.ndarray | float, tolerance: float) -> Slabs:
        n_units, prior, rule, gram = params.n_units, params.prior, params.rule, self._gram(params)
        negative = prior.negative_shares(n_units) * (not params.is_non_negative)
        signs = [
            each(lambda p: math.log(p) if p else visit.NEVER, it) for it in (1 - negative, negative)
        ]
        odds = np.column_stack(signs) + (params.log_prior.odds - prices)[:, None]
        of_prior = 1 / prior.variances(n_units), odds, 1 / max(params.sizes.variance, 1e-30)
        is_fixed = rule.additive and params.noise.is_steady and not self.shard.missing
        of_fields = gram if is_fixed else np.zeros((0, 0)), self.most_alike(params, gram)
        return Slabs(*of_prior, *of_fields, rule.additive, rule.exclusive, tolerance)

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
            posterior.infer_rows(model, *room, chunk, slabs, fit, results)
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
            slabs, visits = self._slabs(params, self.prices, _WHILE_LEARNING), []
            known, groups, n_pinned = self.shard.pinned
            for _ in self.threads:
                own = slabs._replace(log_odds=slabs.log_odds.copy())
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
        usual = np.outer(weights.sum(axis=1), means / means.sum())
        exposure = self.running["counts"][:-1] * params.prior.amplitudes(params.n_units)[:, None]
        added = _PRIOR_COUNTS * (1 - plan.decay)
        return (weights * exposure + added) / (exposure + added / usual)

    def learn(self, params: Params, batch: range, how: Visit, plan: Plan) -> tuple[Params, Tally]:
        learnt, tally = super().learn(at_typical_size(params), batch, how, plan)
        weights = learnt.weights / params.prior.amplitudes(params.n_units)[:, None]
        if self.holds_fields:
            weights = params.weights
        elif params.noise.is_positive():
            n_known = len(self.shard.pinned.known)
            weights[n_known:] = self._shrunk(params, weights, plan)[n_known:]
        return replace(params, weights=weights.astype(np.float32), noise=learnt.noise), tally
