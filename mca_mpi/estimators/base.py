"""What the estimators share."""

import copy
import inspect
import mmap
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import validate_data

from mca_mpi.data.dataset import Dataset, Description
from mca_mpi.data.rows import Rows, RowSource, canonical
from mca_mpi.errors import InputError, reworded, rewording
from mca_mpi.estimators.annotated import Layer, is_annotated, layer_of, row_names
from mca_mpi.options import Option, Options, flag
from mca_mpi.parallel import Comm
from mca_mpi.store.files import check_suffix

Seed: TypeAlias = int | np.random.RandomState | None
Matrix: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix
Shape: TypeAlias = tuple[int, int] | str | None


def integer_seed(random_state: Seed) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def unmasked(values: Any, remedy: str | None) -> Any:
    """Refuse masked values with the `remedy`; or, if there is none, turn them into NaN.

    scikit-learn's checks would drop the mask, and use the values that lie under it. They would
    also let the sum of a sparse matrix's repeated entries wrap, so that is taken here.
    """
    if sparse.issparse(values) and values.ndim == 2:
        return canonical(values)
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = np.ma.stack(values)
    if not np.ma.is_masked(values):
        return values
    if remedy:
        raise InputError(f"{np.ma.count_masked(values):,} of the values are masked: {remedy}")
    return values.astype(np.promote_types(values.dtype, np.float32)).filled(np.nan)


def is_mapped(values: Any) -> bool:
    """Whether an array of numbers is a memory map, or a view of one, and so is not to be copied."""
    base = values
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base, mmap.mmap) and values.dtype.kind in "buif"


def refuse_to_replace(path: Path, overwrite: bool, holds_the_same: Callable[[], bool]) -> None:
    check_suffix(path)
    if path.exists() and not overwrite:
        with suppress(InputError):
            if holds_the_same():
                return
        raise FileExistsError(f"{path} exists: choose another path, or pass overwrite=True")


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Each field of `_SETTINGS` is the parameter of the same name, unless `_RENAMED` gives another.

    A communicator cannot be copied: a clone shares it, and a pickle goes without it.
    """

    _SETTINGS: ClassVar[type[Options]]
    _RENAMED: ClassVar[dict[str, str]] = {"seed": "random_state"}
    _layer: str | None = None
    """Of the AnnData that was fitted."""

    def __init_subclass__(cls, **how: object) -> None:
        """An option that the docstring does not describe is described by its declaration."""
        super().__init_subclass__(**how)
        if (text := cls.__doc__) and "_SETTINGS" in vars(cls):
            cls.__doc__ = inspect.cleandoc(text) + "\n\nOther Parameters\n----------------"
            for name, option in cls._options().items():
                if not re.search(rf"\b{name}(, \w+)? : ", text):
                    meaning = reworded(option.help, cls._words())
                    cls.__doc__ += f"\n{name} : {option.kind.wanted}\n    {meaning}"

    def _remember(self, arguments: dict[str, Any]) -> None:
        """Keep the constructor's `locals()` as attributes."""
        for name in self._defaults():
            setattr(self, name, arguments[name])

    @classmethod
    def _options(cls) -> dict[str, Option]:
        """Under the names of their parameters."""
        return {cls._RENAMED.get(key, key): it for key, it in cls._SETTINGS.by_field().items()}

    @classmethod
    def _words(cls) -> dict[str, str]:
        others = {"--init": "init", "--device": "device", "--threads": "n_jobs"}
        others |= {"--out": "checkpoint", "--checkpoint-every": "checkpoint_every"}
        others |= {"--overwrite": "overwrite=True", "--known": "known", "--groups": "groups"}
        others |= {"--on-off": "np.hstack([X.clip(0), (-X).clip(0)])"}
        others |= {"--ignore-columns": "np.delete or DataFrame.drop"}
        others |= {flag(option.name): name for name, option in cls._options().items()}
        for name, option in cls._options().items():
            for choice in option.kind.how.get("choices", ()):
                others[f"{flag(option.name)} {choice}"] = f'{name}="{choice}"'
        others["--no-fast-paths"] = "fast_paths=False"
        return others

    def _in_own_words(self) -> AbstractContextManager[None]:
        return rewording(self._words())

    def _warn(self, texts: Iterable[str], category: type[Warning] = UserWarning) -> None:
        for text in texts if Comm(self.comm).is_root else ():
            warnings.warn(reworded(text, self._words()), category, stacklevel=3)

    def _chosen(self, X: Any, layer: str | None = None) -> Any:
        """The `Layer` of an AnnData, by default that of the fit. Any other X stays as it is."""
        return layer_of(X, self._layer if layer is None and is_annotated(X) else layer)

    def _take_layer(self, X: Any, layer: str | None) -> Any:
        """As `_chosen`, at the start of a fit."""
        chosen, self._layer = layer_of(X, layer), layer
        return chosen

    def _validated(self, X: Any, reset: bool = True, compact: bool = False, **how: Any) -> Any:
        """scikit-learn's `validate_data`, which also takes an AnnData and its names.

        With `compact`, a backed one may give `Rows`, whose values are for the caller to check.
        """
        if not isinstance(X := self._chosen(X), Layer):
            return validate_data(self, X, reset=reset, **how)
        if reset:
            self.feature_names_in_ = np.array(X.features, object)
            self.n_features_in_ = len(X.features)
        if (names := getattr(self, "feature_names_in_", None)) is None:
            values = X.values(None, compact)
            how["skip_check_array"] = isinstance(values, Rows)
            return validate_data(self, unmasked(values, None), reset=False, **how)
        if isinstance(values := X.values(names.tolist(), compact), Rows):
            return values
        return check_array(unmasked(values, None), input_name="X", estimator=self, **how)

    def _dataset(self, X: Any, rows: RowSource, comm: Comm) -> Dataset:
        """Collective. The checked `rows` of X, with the names that it gave them."""
        counts = comm.allgather(rows.shape[0])
        about = Description(feature_names=tuple(getattr(self, "feature_names_in_", ())) or None)
        return Dataset(rows, sum(counts[: comm.rank]), sum(counts), about, row_names(X))

    def _given(self, role: str | None = None) -> dict[str, Any]:
        """The parameters as checked options, without those left to None where that is allowed."""
        given, usual = {}, self._defaults()
        for name, option in self._options().items():
            value = getattr(self, name)
            if role in (None, option.role):
                value = integer_seed(value) if name == "random_state" else value
                unset = value is None or (isinstance(value, str) and not value)
                if not (unset and (role or usual[name] is None)):
                    given[option.name] = option.checked(value)
        return given

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, Any]:
        """Of the package's own class, whatever a subclass takes."""
        own = next(kind for kind in cls.__mro__ if "_SETTINGS" in vars(kind))
        return {name: it.default for name, it in inspect.signature(own).parameters.items()}

    @property
    def _least_rows(self) -> int:
        return 1 if self.comm is None else 0

    def __sklearn_clone__(self) -> Any:
        twin = super(Estimator, copy.copy(self)).__sklearn_clone__()
        twin.comm = self.comm
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "comm": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that came after the pickle was made takes its default."""
        super().__setstate__(self._defaults() | state)
