"""The general engine with graded causes: the same sums and updates, from another visit."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mca_mpi.compiled.columns import single_products
from mca_mpi.compiled.lines import INTS
from mca_mpi.compiled.matrices import products
from mca_mpi.compiled.portable import each
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.method import EVIDENCE, Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.search.by_column import ColumnShares, Summed
from mca_mpi.mca.search.engine import CHUNK, Engine, Tally
from mca_mpi.mca.search.graded import posterior, visit
from mca_mpi.mca.search.graded.moves import Effort
from mca_mpi.mca.search.graded.projected import Projection
from mca_mpi.mca.search.graded.projected_sums import Columns, carry_over
from mca_mpi.mca.search.graded.settle import Slabs, make_fit
from mca_mpi.mca.search.kernels import row
from mca_mpi.mca.search.kernels.draws import NONE, Visit
from mca_mpi.mca.search.kernels.found import N_STATES
from mca_mpi.mca.search.kernels.sums import Scales
from mca_mpi.mca.search.schedule import Plan
from mca_mpi.mca.search.survey import SPARSE
from mca_mpi.parallel.shares import Shares
from mca_mpi.parallel.threads import share_out

_EFFORT = Effort(shortlist=8, margin=1.0, tries=2, is_exact=False)
_LIGHT = _EFFORT._replace(shortlist=4, finds_worth=False)
_WHILE_LEARNING, _FOR_INFERENCE = 0.02, 1e-3  # nats
_LARGEST = 1e15
"""Of a projected weight, so that no product overflows."""
_PRIOR_COUNTS, _FEWER = 1.0, 0.1
"""That each weight is taken to have seen, at the share that its column has in all rows. Dense
Poisson counts need fewer."""


def rescaled(params: Params, factors: np.ndarray) -> Params:
    """The same model, with each field times its factor."""
    weights = np.multiply(
        params.weights, factors[:, None], out=np.empty(params.weights.shape, "f4")
    )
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
    is_light = False
    """Whether fewer units are tried. A unit's worth then ignores that others could stand in."""

    @property
    def projects(self) -> bool:
        settings = self.settings
        are_known = settings.rule.is_built_in() and settings.noise.is_built_in()
        return settings.fast_paths and are_known and settings.noise.is_steady

    @property
    def has_sparse_counts(self) -> bool:
        return self.settings.noise.is_positive() and self.survey.density < SPARSE

    def most_alike(self, params: Params) -> np.ndarray:
        means = params.weights.mean(axis=0, dtype=float)[None]
        whitened = params.weights * np.sqrt(params.noise.curvatures(means))
        return _nearest(products(whitened, whitened))

    def _projections(
        self, params: Params, cap: int, shares: Shares
    ) -> tuple[list[Projection], np.ndarray]:
        """For each thread; and the unit that is most like each."""
        n_units, n_features = params.weights.shape if self.projects else (0, 0)
        fields = aligned_zeros((n_units, n_features + -n_features % INTS))
        gram, columns = aligned_zeros((n_units, n_units)), np.zeros((2, n_features), np.float32)
        if self.projects:
            columns[:] = params.offsets, 1 / params.noise.levels(n_features)
            np.multiply(params.weights, columns[1], out=fields[:, :n_features])
            np.clip(fields, 0 if params.is_non_negative else -_LARGEST, _LARGEST, out=fields)
            gram[shares.mine] = single_products(fields[shares.mine], fields)
            shares.join(gram)
        found = Projection.of(params.rule.additive, fields, gram, columns, cap, len(self.threads))
        return found, _nearest(gram.astype(float)) if self.projects else self.most_alike(params)

    def _slabs(
        self, params: Params, cap: int, prices: np.ndarray | float, tolerance: float, shares: Shares
    ) -> list[Slabs]:
        """For each thread."""
        n_units, prior, rule = params.n_units, params.prior, params.rule
        negative = prior.negative_shares(n_units) * (not params.is_non_negative)
        signs = [
            each(lambda p: math.log(p) if p else visit.NEVER, it) for it in (1 - negative, negative)
        ]
        odds = np.column_stack(signs) + (params.log_prior.odds - prices)[:, None]
        precisions, of_size = 1 / prior.variances(n_units), 1 / max(params.sizes.variance, 1e-30)
        projections, alike = self._projections(params, cap, shares)
        either_sign = signs[1] > signs[0] - 10
        others = alike, rule.additive, rule.exclusive, tolerance
        return [
            Slabs(precisions, odds.copy(), either_sign, of_size, it, *others) for it in projections
        ]

    def evaluate(self, params: Params, wanted: Wanted = EVIDENCE) -> Posterior:
        shard, settings = self.shard, self._settings_for(params)
        wanted = wanted._replace(n_states=min(wanted.n_states, N_STATES), candidates=False)
        out = Posterior.empty(shard.n_rows, shard.n_features, settings, wanted)
        out.states[:], out.log_probabilities[:] = NONE, -np.inf
        scaled, typical = at_typical_size(params), params.prior.amplitudes(params.n_units)
        model = row.pack(scaled, settings.max_active, self.pools_zeros)
        slabs = self._slabs(scaled, model.cap, 0.0, _FOR_INFERENCE, Shares())
        rooms = [(row.make_room(model), make_fit(model)) for _ in self.threads]

        def work(thread: int, part: slice) -> None:
            (room, fit), chunk = rooms[thread], self._read(thread, part, self.pools_zeros)
            by_unit = np.empty((3, len(chunk.starts) - 1, params.n_units))
            lists = out.states[part], out.log_probabilities[part]
            results = posterior.Results._make(
                (out.evidence[part], out.errors[part], *by_unit, *lists)
            )
            none = np.zeros((len(by_unit[0]), 0), np.uint16), np.zeros((len(by_unit[0]), 0), "f4")
            posterior.infer_rows(model, *room, chunk, slabs[thread], fit, results, none)
            if wanted.marginals:
                out.marginals[part] = results.marginals
            if wanted.amplitudes:
                out.amplitudes[part], out.standard_errors[part] = by_unit[1:] * typical
            if wanted.means:
                out.means[part] = scaled.mean(results.amplitudes)

        share_out(self.threads, shard.n_rows, CHUNK // 4, work)
        out.evidence[:] += params.log_prior.none
        return out

    def _make_room(self, params: Params) -> None:
        super()._make_room(params)
        self._units = Shares(self.comm, *params.weights.shape)
        """Who finds each unit's products with the others."""
        self._uncarried: list[Columns] = []
        """Each thread's last terms of the batch at hand."""

    def _visitor(self, params: Params, how: Visit) -> tuple[Callable[..., None], Callable]:
        def for_threads(model: row.Model, scales: Scales) -> list[visit.GradedVisit]:
            (known, groups, n_pinned), visits = self.shard.pinned, []
            n = params.n_features * self.projects
            levels = params.noise.levels(params.n_features)[:n]
            constant = math.fsum(model.columns[1, :n].tolist()) if n else 0.0
            effort = _LIGHT if self.is_light else _EFFORT
            has_baseline = self._learns_resting(params)
            for own in self._slabs(params, model.cap, self.prices, _WHILE_LEARNING, self._units):
                of_groups = groups, own.log_odds[len(known) : n_pinned]
                columns = Columns.of(own.projection, scales, levels, constant, has_baseline)
                self._uncarried.append(columns)
                visits.append(
                    visit.GradedVisit(own, make_fit(model), effort, how.key, *of_groups, columns)
                )
            return visits

        return visit.visit_rows, for_threads

    def _collected(
        self, found: Summed, params: Params, fields: np.ndarray, columns: ColumnShares
    ) -> tuple[np.ndarray, np.ndarray]:
        """With what projected rows have left to be done for all at once."""
        while self._uncarried:
            carry_over(self._uncarried.pop(), found.sums)
        (residuals, counts), sums = super()._collected(found, params, fields, columns), found.sums
        sums.columns[1] += sums.columns[1, params.n_features]
        if len(sums.covariances):
            levels = params.noise.levels(params.n_features)[columns.mine]
            whitened = np.divide(fields[:-1], levels, out=np.empty(fields[:-1].shape, "f4"))
            lower = sums.covariances[:-1, :-1]
            uncertain = single_products(np.where(lower, lower, lower.T), whitened.T)
            residuals[:-1] -= uncertain * levels
            variances = np.cumsum(uncertain * whitened, axis=0)[-1:]  # in one order, on any ranks
            sums.columns[0, : params.n_features] += columns.joined(variances)[0]
        return residuals, counts

    def _learns_fields(self) -> bool:
        return super()._learns_fields() and not self.holds_fields

    def _learns_resting(self, params: Params) -> bool:
        """Counts have no background but what is learnt as a cause. A baseline of 0 stays so."""
        return (
            super()._learns_resting(params) and bool(params.offsets.any()) and not self.holds_fields
        )

    def _shrunk(
        self, params: Params, weights: np.ndarray, counts: np.ndarray, plan: Plan
    ) -> np.ndarray:
        """Counts go toward the columns' means. Else each row would keep the unit that its own rare
        counts have shaped, and a count that a unit has not seen would be impossible."""
        if not params.noise.is_positive():
            return weights
        means = params.noise.typical_means(self.survey.moments)
        sizes = params.weights[params.n_units - len(weights) :].sum(axis=1, dtype=float)
        added = _FEWER if params.noise.poolable and not self.has_sparse_counts else _PRIOR_COUNTS
        added *= 1 - plan.decay
        unseen = np.outer(added * means.sum() / sizes, 1 / means[self._columns.mine])
        return (weights * counts + added) / (counts + unseen)

    def learn(self, params: Params, batch: range, how: Visit, plan: Plan) -> tuple[Params, Tally]:
        learnt, tally = super().learn(at_typical_size(params), batch, how, plan)
        weights = params.weights
        if not self.holds_fields:
            weights = np.divide(
                learnt.weights, params.prior.amplitudes(params.n_units)[:, None], out=learnt.weights
            )
        return replace(params, weights=weights, noise=learnt.noise), tally
