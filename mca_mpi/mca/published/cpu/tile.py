"""The E-step for one tile of points: scratch arrays, and the kernels in their order."""

from functools import cached_property

import numpy as np

from mca_mpi.compiled.vector import SLAB, aligned_zeros
from mca_mpi.mca.method import Posterior
from mca_mpi.mca.published.cpu import bounds, choice, coarse, errors, gram, posterior, scores
from mca_mpi.mca.published.cpu.arrays import (
    GROUP,
    PIXEL_BLOCK,
    UNUSED,
    Nonzeros,
    Odds,
    Points,
    Ranking,
)
from mca_mpi.mca.published.cpu.packed import Packed
from mca_mpi.mca.published.engine import log_evidence
from mca_mpi.mca.stopwatch import Stopwatch
from mca_mpi.parallel import spans

_FAR = 1e9
"""Stands for a missing value: no weight overshoots it, and none displaces it in an explanation."""


class Tile:
    """One thread's workspace. After `evaluate`, `points` describes those rows."""

    def __init__(self, model: Packed, size: int, missing: bool) -> None:
        self.model, self.size, self.missing, self.rule = model, size, missing, model.rule
        n_candidates, width, n_places = model.settings.n_candidates, model.width, len(model.prior)
        self.clock = Stopwatch()
        self.buffer = np.empty((size, model.n_features), np.float32)
        self.points = self._room = Points(
            y=aligned_zeros((size, width)),
            observed=aligned_zeros((size if missing else 0, width)),
            candidates=np.zeros((size, n_candidates), np.int32),
            errors=aligned_zeros((size, n_places)),
            q=aligned_zeros((size, n_places)),
            listed=np.zeros(n_places + 2, np.int64),
            starts=np.zeros(n_candidates, np.int64),
        )
        self.points.errors[:] = UNUSED
        self._marginals, self._scores = aligned_zeros((2, size, model.first_multi))
        self._scores[:] = np.inf  # for the places beyond the last block of units
        self._summary = np.zeros((2, size))
        self._norms = np.zeros(size, np.float32)
        lists = (-(-width // PIXEL_BLOCK), min(size, GROUP) * min(width, PIXEL_BLOCK))
        ends = np.zeros((lists[0], GROUP), np.int64)
        self._nonzeros = Nonzeros(np.zeros(lists, np.uint32), np.zeros(lists, np.float32), ends)
        self._ranking: Ranking | None = None
        n_states, cost = len(model.states), errors.cost_of_ranking(n_candidates, width)
        if model.coarse and model.tree:
            room = bounds.make_room(model.tree, model.units, n_candidates)
            self._coarse, most = coarse.make_data(size, width), int(min(n_states, cost)) // 2
            self._bounding = bounds.Bounding(model.coarse, self._coarse, model.tree, room, most)
        if model.can_rank and cost < n_states:
            slabs = aligned_zeros((3, 2 * n_candidates * SLAB), np.int32)
            table = aligned_zeros(errors.table_size(n_candidates), np.int32)
            self._ranking = Ranking(model.states.complements(n_candidates), slabs, table)
        else:
            self._rows = aligned_zeros((n_candidates + model.settings.max_active, width))

    @cached_property
    def _pixels(self) -> np.ndarray:
        return aligned_zeros((self.size, self.model.width))

    def evaluate(
        self, rows: np.ndarray, candidates: np.ndarray | None = None, split: bool = False
    ) -> None:
        """Find the posterior of `rows` (n, D), in which NaN is missing if the tile allows it.

        `candidates` (n, H′), if given, replace those of the selection. With `split`, the points
        are the ON and OFF halves of the rows.
        """
        self.clock.restart()
        model, points = self.model, self._load(rows, split)
        left = np.arange(len(rows))
        n = len(rows) * (model.coarse is not None and model.distinct)
        estimated = model.coarse is not None and model.settings.selection == "l1"
        # A warm-up has to compile every kernel, so the coarse ones are called even for no point.
        if model.coarse:
            rounded = model.coarse, model.step, self._coarse
            coarse.round_points(
                points.y[:n], model.step, model.coarse.dither, self._coarse, estimated
            )
        if estimated:
            coarse.overlaps(*rounded, points.errors, self._scores[:n])
            undone = coarse.choose(model.units, points, *rounded[1:], self._scores[:n])
        self._select(points, undone if estimated and n else left)
        if candidates is not None:
            points.candidates[:] = candidates
        points.candidates.sort(axis=1)
        self.clock.lap("selection")
        odds = Odds(model.prior.copy(), model.odds_differ, model.precision, self._magnitudes())
        if model.coarse:
            some = odds._replace(magnitudes=odds.magnitudes[:n])
            undone = bounds.likely_errors(model.units, points, some, model.step, self._bounding)
        if model.overlaps is not None:
            gram.state_errors(model.units, points, model.overlaps)
        elif not n:
            self._multi_unit_errors(left)
        else:
            self._all_errors(undone)
        self.clock.lap("state errors")
        posterior.normalise(self.rule)(model.units, points, odds, self._summary)
        self.clock.lap("posterior")

    def _magnitudes(self) -> np.ndarray:
        return self._norms[: len(self.points.y)] + np.float64(self.model.largest_norm)

    def _all_errors(self, which: np.ndarray) -> None:
        if len(which):
            self._single_unit_errors(self.points.y, which)
            self._multi_unit_errors(which)

    def _multi_unit_errors(self, which: np.ndarray) -> None:
        model, points = self.model, self.points
        if self._ranking is None:
            return errors.directly(self.rule)(model.units, points, which, self._rows)
        # No state's error exceeds the sum of its units' errors.
        worst = np.take_along_axis(points.errors, points.candidates, axis=1).max(axis=1)
        limits = model.settings.max_active * (worst + 1e-4 * self._magnitudes()) + 1e-20
        by_ranking = errors.by_ranking(model.settings.n_candidates)
        by_ranking(model.units, points, which, limits, self._ranking)

    def _load(self, rows: np.ndarray, split: bool) -> Points:
        model, n = self.model, len(rows)
        by_point = [array[:n] for array in self._room[:5]]
        points = self.points = Points._make([*by_point, *self._room[5:]])
        if self.missing:
            absent = np.isnan(rows)
            points.observed[:, : model.n_features] = ~absent
            rows = np.where(absent, np.float32(0), rows)
        rows = np.ascontiguousarray(rows).view()
        rows.flags.writeable = False  # one type for the kernel, whatever the caller passed
        scores.load_points(rows, split, model.scale, points.y, self._norms)
        points.errors[:, model.empty] = self._norms[:n]
        return points

    def _single_unit_errors(self, y: np.ndarray, which: np.ndarray) -> np.ndarray:
        """Fill them for the points `which`. Returns their scores, less the errors for `l2`."""
        model, errors, selection = self.model, self.points.errors, self.model.settings.selection
        scores.start_errors(self._norms, model.norms, which, errors)
        score, overlaps = self._scores[: len(which)], scores.overlaps(selection)
        score[:] = model.sums if selection == "l1" else 0
        for part in spans(len(which), 1, GROUP):
            scores.list_nonzeros(y, model.n_features, which[part], self._nonzeros)
            overlaps(model.units.panels, self._nonzeros, which[part], errors, score[part])
        return score

    def _select(self, points: Points, which: np.ndarray) -> None:
        """Fill the candidates and the single-unit errors. Only `l1` can leave points out."""
        model, y, selection = self.model, points.y, self.model.settings.selection
        score = self._scores[: len(y)]
        if not len(which):
            return None
        if self.missing or selection == "greedy":
            explanation = self._pixels[: len(y)]
            explanation[:] = (1 - points.observed) * _FAR if self.missing else 0
        if self.missing:
            y = y + explanation
        if not (self.missing and selection == "greedy"):
            score = self._single_unit_errors(y if selection == "l1" else points.y, which)
        if self.missing:
            self._residuals(y, points.errors)
        if selection != "greedy":
            if selection == "l2":
                score += points.errors[:, : model.first_multi]
            chosen = points.candidates[which]
            choice.take_best(score, 0, model.settings.n_candidates, chosen)
            points.candidates[which] = chosen
            return None
        score[:] = points.errors[:, : model.first_multi]
        choice.take_best(score, 0, 1, points.candidates)
        best, taken = 0, 1
        joined = None if model.overlaps is None else points.errors[:, : model.first_multi].copy()
        for end in model.settings.greedy_round_ends:
            joining = points.candidates[:, best].copy()
            if model.overlaps is None:
                choice.explain(self.rule)(model.units.weights, joining, explanation)
                self._residuals(y, score)
            else:
                score[:] = joined = joined + model.overlaps[joining]
            choice.take_best(score, taken, end, points.candidates)
            best, taken = taken, end

    def _residuals(self, y: np.ndarray, out: np.ndarray) -> None:
        model, n_units = self.model, self.model.settings.n_units
        out[:, :n_units] = 0
        scores.residuals(self.rule)(model.units.panels, y, self._pixels, out)
        out[:, n_units : model.first_multi] = UNUSED

    def marginals(self) -> np.ndarray:
        """q(s_h = 1), (n, Hp)."""
        posterior.marginalise(self.model.units, self.points, self.model.masks, self._marginals)
        return self._marginals[: len(self.points.y)]

    def describe(self, found: Posterior, part: slice) -> None:
        """Write whatever `found` has room for into its rows `part`."""
        model, points, n = self.model, self.points, len(self.points.y)
        n_observed = points.observed.sum(1, float) if self.missing else model.n_features
        summed, mean_errors = self._summary[:, :n]
        found.evidence[part] = log_evidence(model.params, summed, n_observed)
        found.errors[part] = mean_errors / model.scale**2
        if found.marginals.size:
            found.marginals[part] = self.marginals()[:, : model.settings.n_units]
        if found.means.size:
            posterior.means(self.rule)(model.units, points, self._pixels)
            found.means[part] = self._pixels[:n, : model.n_features] / np.float32(model.scale)
        if found.candidates.size:
            found.candidates[part] = points.candidates
        if count := found.states.shape[1]:
            found.states[part], found.log_probabilities[part] = self._top_states(count)

    def _top_states(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest states' units (n, count, γ), padded with −1, and their log q (n, count)."""
        model, points, states = self.model, self.points, self.model.states
        n_units, depth = model.settings.n_units, model.settings.max_active
        if model.coarse and count > 1:  # the runners-up may be negligible
            known = points.errors.copy()
            self._all_errors(np.arange(len(known)))
            np.copyto(points.errors, known, where=known < np.float32(UNUSED))
        places = np.r_[model.empty, :n_units, model.first_multi : model.empty]
        in_use = np.arange(depth) < states.sizes[:, None]
        candidate_odds = model.prior[points.candidates].astype(float)
        odds = np.tile(model.prior[places].astype(float), (len(points.y), 1))
        odds[:, 1 + n_units :] = (candidate_odds[:, states.members] * in_use).sum(axis=2)
        odds -= model.precision * points.errors[:, places].astype(float)
        best = np.argsort(-odds, axis=1, kind="stable")[:, :count]
        units = np.full((*best.shape, depth), -1, np.int32)
        units[..., 0] = best - 1
        point, rank = np.nonzero(best > n_units)
        s = best[point, rank] - n_units - 1
        members = points.candidates[point[:, None], states.members[s]]
        units[point, rank] = np.where(in_use[s], members, -1)
        odds -= odds.max(axis=1, keepdims=True)
        log_norm = np.log(np.exp(odds).sum(axis=1, keepdims=True))
        return units, np.take_along_axis(odds, best, axis=1) - log_norm


def make_tiles(model: Packed, n_points: int, threads: int, missing: bool) -> list[Tile]:
    """A tile a thread: large enough to pay for a pass over W, small enough to stay in cache."""
    size = min(1024, (7 << 19) // (3 * model.width + 2 * len(model.prior)))
    size = max(1, min(size, max(n_points // threads, 256), n_points))
    return [Tile(model, size, missing) for _ in range(max(1, min(threads, -(-n_points // size))))]
