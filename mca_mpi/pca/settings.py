"""The options of a PCA fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from mca_mpi.errors import InputError
from mca_mpi.options import COUNTS, DURATION, SWITCH, Kind, Options, number, one_of, option, whole

_FRACTION = number(0, 1, "[]")
_CARDINALITY = Kind(
    f"{COUNTS.wanted}, or auto",
    lambda value: value == "auto" if isinstance(value, str) else COUNTS.accepts(value),
    lambda value: value if isinstance(value, str) else COUNTS.normal(value),
    "N,...|auto",
    lambda text: text if text == "auto" else COUNTS.parse(text),
    since=lambda value: 3 if value == "auto" else 1,
)
_SECONDS = replace(
    DURATION,
    wanted="a time above zero, such as 10 or 5m",
    accepts=lambda value: not isinstance(value, bool) and 0 < DURATION.normal(value) < 1e9,
    metavar="SECONDS",
)


@dataclass(frozen=True)
class Settings(Options):
    n_components: int = option(1, whole(), "how many components, L", "components")
    cardinality: Sequence[int] | Literal["auto"] | None = option(
        None,
        _CARDINALITY,
        "the most non-zero loadings, K: one value, one for each, or `auto` (default: all)",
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
    seed: int = option(0, whole(0), "of the random starts, folds and halves")
    replicates: int = option(
        0, whole(0), "refits to halves of the rows, which show what is stable", since=3
    )
    certify: float | None = option(
        None, _SECONDS, "seconds of branch and bound for each component, to bound it", since=3
    )

    def _check_combination(self) -> None:
        if self.disjoint and self.alpha is not None:
            raise InputError("--alpha cannot go with disjoint supports, which are orthogonal")
        if self.certify and (self.joint or self.max_cosine is not None):
            raise InputError(
                f"--certify cannot go with {'--joint' if self.joint else '--alpha'}: it proves a "
                "component the best after the earlier ones, under no limit but on K and the signs"
            )
        if len(self.limits) not in (0, 1, self.n_components):
            raise InputError(
                f"--cardinality has {len(self.limits)} values for {self.n_components} "
                "components: give one value, or one for each"
            )

    @property
    def limits(self) -> Sequence[int]:
        """The values of K that were given."""
        return () if self.cardinality is None or self.cardinality == "auto" else self.cardinality

    @property
    def resampled_by(self) -> str | None:
        """The option that asks for fits to parts of the rows, if one does."""
        if self.cardinality == "auto":
            return "--cardinality auto"
        return "--replicates" if self.replicates else None

    def cardinalities(self, n_features: int) -> list[int]:
        """K of each component. It is an upper limit, so K > D means D."""
        given = self.limits or [n_features]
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
