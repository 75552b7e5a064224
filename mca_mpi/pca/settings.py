"""The options of a fit, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from mca_mpi.errors import InputError

METHODS = ("search", "published")


def whole(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int, or an InputError that names the option."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


@dataclass(frozen=True)
class Settings:
    n_components: int = 1
    """L."""
    cardinality: int | Sequence[int] | None = None
    """K: the most non-zero loadings, for all components or for each. None sets no limit."""
    nonneg: bool = False
    center: bool = True
    scale: bool = False
    disjoint: bool | None = None
    """No column serves two components. None: only for non-negative loadings without `alpha`."""
    alpha: float | None = None
    """α: the largest |cosine| between two components."""
    joint: bool = False
    method: str = "search"
    restarts: int = 10
    max_iter: int = 200
    tol: float = 1e-6
    """EM stops when 1 - cosine between successive loadings falls below this."""
    seed: int = 0

    def __post_init__(self) -> None:
        import numpy as np  # not at the top, since `--help` needs this module

        for name in ("n_components", "restarts", "max_iter"):
            whole(name, getattr(self, name))
        whole("seed", self.seed, 0)
        for name in ("nonneg", "center", "scale", "joint", "disjoint"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_) and (name, value) != ("disjoint", None):
                raise InputError(f"{name} must be True or False, not {value!r}")
        if self.method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, not {self.method!r}")
        for name in ("tol",) if self.alpha is None else ("tol", "alpha"):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise InputError(f"{name} must be between 0 and 1, not {value!r}")
        if self.disjoint and self.alpha is not None:
            raise InputError("alpha cannot go with disjoint supports, which are already orthogonal")
        if self.cardinality is not None:
            given = self._given()
            if len(given) not in (1, self.n_components):
                raise InputError(
                    f"cardinality has {len(given)} values for {self.n_components} components: "
                    "give one value, or one for each"
                )

    def _given(self) -> list[int]:
        import numpy as np

        values = np.atleast_1d(np.array(self.cardinality, dtype=object))
        return [whole("cardinality", value) for value in values]

    def cardinalities(self, n_features: int) -> list[int]:
        """K of each component. It is an upper limit, so K > D means D."""
        given = [n_features] if self.cardinality is None else self._given()
        return [min(k, n_features) for k in given] * (self.n_components // len(given))

    @property
    def disjoint_supports(self) -> bool:
        if self.nonneg and self.alpha == 0:
            return True
        return bool(self.nonneg and self.alpha is None if self.disjoint is None else self.disjoint)

    @property
    def max_cosine(self) -> float | None:
        """α, where it constrains anything."""
        if self.alpha is None or self.alpha >= 1 or self.disjoint_supports:
            return None
        return float(self.alpha)
