"""The options of a PCA fit."""

from collections.abc import Sequence
from dataclasses import dataclass

from mca_mpi.errors import InputError
from mca_mpi.options import COUNTS, SWITCH, Options, number, one_of, option, whole

_FRACTION = number(0, 1, "[]")


@dataclass(frozen=True)
class Settings(Options):
    n_components: int = option(1, whole(), "how many components, L", "components")
    cardinality: Sequence[int] | None = option(
        None, COUNTS, "the most non-zero loadings, K: one value, or one for each (default: all)"
    )
    nonneg: bool = option(False, SWITCH, "allow no negative loading")
    center: bool = option(True, SWITCH, "subtract each column's mean")
    scale: bool = option(False, SWITCH, "divide each column by its standard deviation")
    disjoint: bool | None = option(
        None, SWITCH, "give no column to two components (default: with --nonneg, unless --alpha)"
    )
    alpha: float | None = option(
        None, _FRACTION, "the largest absolute cosine between two components"
    )
    joint: bool = option(False, SWITCH, "after deflation, optimise all components together")
    method: str = option(
        "search",
        one_of("search", "published"),
        "`published` is EM from random starts; `search` adds better starts and a polish",
    )
    restarts: int = option(10, whole(), "random starts, and as many from the covariance")
    max_iter: int = option(200, whole(), "the most EM iterations from one start", "iterations")
    tol: float = option(1e-6, _FRACTION, "EM stops when 1 - cosine of two loadings is below this")
    seed: int = option(0, whole(0), "of the random starts")

    def _check_combination(self) -> None:
        if self.disjoint and self.alpha is not None:
            raise InputError("--alpha cannot go with disjoint supports, which are orthogonal")
        if self.cardinality is not None and len(self.cardinality) not in (1, self.n_components):
            raise InputError(
                f"--cardinality has {len(self.cardinality)} values for {self.n_components} "
                "components: give one value, or one for each"
            )

    def cardinalities(self, n_features: int) -> list[int]:
        """K of each component. It is an upper limit, so K > D means D."""
        given = self.cardinality or [n_features]
        return [min(k, n_features) for k in given] * (self.n_components // len(given))

    @property
    def disjoint_supports(self) -> bool:
        if self.nonneg and self.alpha == 0:
            return True
        return bool(self.nonneg and self.alpha is None if self.disjoint is None else self.disjoint)

    @property
    def max_cosine(self) -> float | None:
        """α, where it constrains anything."""
        return None if self.alpha in (None, 1) or self.disjoint_supports else self.alpha
