"""The E-step for one tile of points: scratch arrays, and the kernels in their order."""

import numpy as np

from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.kernels import choice, errors, posterior, scores
from mca_mpi.mca.kernels.blocking import PIXEL_BLOCK, SLAB, UNUSED
from mca_mpi.mca.packed import Packed, log_evidence
from mca_mpi.mca.stopwatch import Stopwatch

_FAR = 1e9
"""Stands for a missing value: no weight overshoots it, and none displaces it in an explanation."""


class Tile:
    """One thread's workspace. After `evaluate`, its first `n` rows describe those points."""

    def __init__(self, model: Packed, size: int, missing: bool) -> None:
        self.model, self.size, self.missing, self.n = model, size, missing, 0
        settings, width, n_places = model.settings, model.width, len(model.prior)
        self.clock = Stopwatch()
        self.y = aligned_zeros((size, width))
        self.observed = aligned_zeros((size if missing else 0, width))
        self.candidates = np.zeros((size, settings.n_candidates), np.int32)
        self.errors = aligned_zeros((size, n_places))
        self.errors[:] = UNUSED
        self.q = aligned_zeros((size, n_places))
        self.listed = np.zeros(n_places + 1, np.int64)
        self._marginals = aligned_zeros((size, model.first_multi))
        self._scores = aligned_zeros((size, model.first_multi))
        self._summary = np.zeros((2, size))
        self._starts = np.zeros(settings.n_candidates, np.int64)
        self._pixels = aligned_zeros((size, width))
        self._norms = np.zeros(size, np.float32)
        n_blocks = -(-width // PIXEL_BLOCK)
        self._nonzeros = (
            np.zeros((n_blocks, size * min(width, PIXEL_BLOCK)), np.uint32),
            np.zeros((n_blocks, size * min(width, PIXEL_BLOCK)), np.float32),
            np.zeros((n_blocks, size), np.int64),
        )
        self.by_ranking = not (settings.signed or missing) and errors.ranking_is_faster(
            settings.n_candidates, len(model.states), width
        )
        if self.by_ranking:
            self._complements = model.states.complements(settings.n_candidates)
            self._steps = aligned_zeros((3, 2 * settings.n_candidates * SLAB), np.int32)
            self._table = aligned_zeros(errors.table_size(settings.n_candidates), np.int32)
        else:
            self._rows = aligned_zeros((settings.n_candidates + settings.max_active, width))

    def evaluate(self, rows: np.ndarray, candidates: np.ndarray | None = None) -> None:
        """Find the posterior of `rows` (n, D), in which NaN is missing if the tile allows it.

        `candidates` (n, H′), if given, replace those of the selection.
        """
        self.clock.restart()
        self._load(rows)
        self._select()
        if candidates is not None:
            self.candidates[: self.n] = candidates
        self.candidates[: self.n].sort(axis=1)
        self.clock.lap("selection")
        magnitudes = self.errors[: self.n, self.model.empty] + np.float64(self.model.largest_norm)
        self._multi_unit_errors(magnitudes)
        self.clock.lap("state errors")
        self._normalise(magnitudes)
        self.clock.lap("posterior")

    def _load(self, rows: np.ndarray) -> None:
        model, n = self.model, len(rows)
        if self.missing:
            absent = np.isnan(rows)
            self.observed[:n, : model.n_features] = ~absent
            rows = np.where(absent, np.float32(0), rows)
        self._list(rows, model.scale, self.y)
        self.n, self.errors[:n, model.empty] = n, self._norms[:n]
        np.add(self._norms[:n, None], model.norms, out=self.errors[:n, : model.first_multi])

    def _list(self, rows: np.ndarray, scale: float, out: np.ndarray) -> None:
        rows = np.ascontiguousarray(rows).view()
        rows.flags.writeable = False  # one type for the kernel, whatever the caller passed
        scores.load_points(rows, scale, out, self._norms, *self._nonzeros)

    def _select(self) -> None:
        """Fill the candidates and the single-unit errors."""
        model, n, selection = self.model, self.n, self.model.settings.selection
        y = self.y
        explanation = self._pixels
        if self.missing or selection == "greedy":
            explanation[:n] = (1 - self.observed[:n]) * _FAR if self.missing else 0
        if self.missing:
            y = y[:n] + explanation[:n]
            if selection == "l1":
                self._list(y[:, : model.n_features], 1.0, np.zeros_like(y))
        if not (self.missing and selection == "greedy"):
            self._scores[:n] = model.sums if selection == "l1" else 0
            scores.overlaps(selection)(model.panels, *self._nonzeros, n, self.errors, self._scores)
        if self.missing:
            self._residuals(y, self.errors)
        if selection == "greedy":
            return self._select_greedily(y)
        if selection == "l2":
            self._scores[:n] += self.errors[:n, : model.first_multi]
        choice.take_best(self._scores, n, 0, model.settings.n_candidates, self.candidates)

    def _residuals(self, y: np.ndarray, out: np.ndarray) -> None:
        model, n_units = self.model, self.model.settings.n_units
        out[: self.n, :n_units] = 0
        scores.residuals(model.settings.signed)(model.panels, y, self._pixels, self.n, out)
        out[: self.n, n_units : model.first_multi] = UNUSED

    def _select_greedily(self, y: np.ndarray) -> None:
        model, n = self.model, self.n
        self._scores[:n] = self.errors[:n, : model.first_multi]
        choice.take_best(self._scores, n, 0, 1, self.candidates)
        best, taken = 0, 1
        for end in model.settings.greedy_round_ends:
            choice.explain(model.weights, self.candidates, best, n, self._pixels)
            self._residuals(y, self._scores)
            choice.take_best(self._scores, n, taken, end, self.candidates)
            best, taken = taken, end

    def _multi_unit_errors(self, magnitudes: np.ndarray) -> None:
        model, n, settings = self.model, self.n, self.model.settings
        if self.by_ranking:
            # No state's error exceeds the sum of its units' errors.
            worst = np.take_along_axis(self.errors[:n], self.candidates[:n], axis=1).max(axis=1)
            bounds = settings.max_active * (worst + 1e-4 * magnitudes) + 1e-20
            errors.by_ranking(settings.n_candidates)(
                *(model.weights, self.y, n, self.candidates, bounds, self._complements),
                *(model.first_multi, self.errors, self._starts, *self._steps, self._table),
            )
        else:
            errors.directly(settings.signed)(
                *(model.weights, self.y, self.observed, n, *self.states),
                *(model.first_multi, self.errors, self._rows),
            )

    def _normalise(self, magnitudes: np.ndarray) -> None:
        model = self.model
        posterior.normalise(
            *(model.weights, self.y, self.observed, self.n, *self.states),
            *(model.prior.copy(), model.params.pi.ndim > 0, model.precision, magnitudes),
            *(self.errors, self.q, self._summary, self.listed, self._starts),
        )

    @property
    def states(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What turns a multi-unit place into units: candidates, members and sizes."""
        return self.candidates, self.model.states.members, self.model.states.sizes

    def evidence(self) -> np.ndarray:
        """L_n, (n,)."""
        model = self.model
        n_observed = self.observed[: self.n].sum(1, float) if self.missing else model.n_features
        return log_evidence(self._summary[0, : self.n], model.params, n_observed)

    def mean_errors(self) -> np.ndarray:
        """⟨‖y − mean(s)‖²⟩, (n,)."""
        return self._summary[1, : self.n] / self.model.scale**2

    def marginals(self) -> np.ndarray:
        """q(s_h = 1), (n, Hp)."""
        posterior.marginalise(self.q, self.n, *self.states, self._marginals, self.listed)
        return self._marginals[: self.n]

    def means(self) -> np.ndarray:
        """The posterior mean of each noise-free point, (n, D)."""
        model = self.model
        posterior.posterior_means(
            model.weights, self.q, self.n, *self.states, self._pixels, self.listed, self._starts
        )
        return self._pixels[: self.n, : model.n_features] / np.float32(model.scale)

    def top_states(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest states' units (n, count, γ), padded with −1, and their log q (n, count)."""
        model, n, states = self.model, self.n, self.model.states
        n_units, depth = model.settings.n_units, model.settings.max_active
        places = np.r_[model.empty, :n_units, model.first_multi : model.empty]
        in_use = np.arange(depth) < states.sizes[:, None]
        candidate_odds = model.prior[self.candidates[:n]].astype(float)
        odds = np.tile(model.prior[places].astype(float), (n, 1))
        odds[:, 1 + n_units :] = (candidate_odds[:, states.members] * in_use).sum(axis=2)
        odds -= model.precision * self.errors[:n, places].astype(float)
        best = np.argsort(-odds, axis=1, kind="stable")[:, :count]
        units = np.full((*best.shape, depth), -1, np.int32)
        units[..., 0] = best - 1
        point, rank = np.nonzero(best > n_units)
        s = best[point, rank] - n_units - 1
        members = self.candidates[point[:, None], states.members[s]]
        units[point, rank] = np.where(in_use[s], members, -1)
        odds -= odds.max(axis=1, keepdims=True)
        log_norm = np.log(np.exp(odds).sum(axis=1, keepdims=True))
        return units, np.take_along_axis(odds, best, axis=1) - log_norm


def make_tiles(model: Packed, n_points: int, threads: int, missing: bool) -> list[Tile]:
    """A tile a thread: large enough to pay for a pass over W, small enough to stay in cache."""
    size = min(1024, (1 << 21) // (3 * model.width + 2 * len(model.prior)))
    size = max(1, min(size, max(n_points // threads, 256), n_points))
    return [Tile(model, size, missing) for _ in range(max(1, min(threads, -(-n_points // size))))]
