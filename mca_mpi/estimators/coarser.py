"""The methods of `MCA` that tell of its coarser models."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from mca_mpi.errors import InputError
from mca_mpi.estimators.studies import Studied
from mca_mpi.mca.params import Level

if TYPE_CHECKING:
    from pandas import DataFrame


class Reducible(Studied):
    @property
    def path_(self) -> "DataFrame":
        """A row for each number of causes up to that found. It has none if the number was given."""
        import pandas as pd

        if "_model" not in vars(self):
            raise AttributeError("path_ comes with the fit")
        figures = [
            (it.params.n_units, it.evidence, it.score, it.params.causes_a_row)
            for it in self._model.state.path
        ]
        return pd.DataFrame(figures, columns=["n_components", "evidence", "score", "causes_a_row"])

    def reduce(self, k: int) -> Self:
        """A coarser model, with no new fit.

        Parameters
        ----------
        k : int
            Its number of causes: one of `path_["n_components"]`.

        Returns
        -------
        MCA
            A new fitted estimator.
        """
        model, reduced = self._current(), copy.deepcopy(self)
        reduced.comm = self.comm
        if k == model.params.n_units:
            return reduced
        levels: dict[int, Level] = {it.params.n_units: it for it in model.state.path}
        if not levels:
            raise InputError('only a finished fit with n_components="auto" has coarser models')
        if k not in levels:
            raise InputError(f"k must be from {min(levels)} to {max(levels)}, not {k!r}")
        params, path = levels[k].params, tuple(levels[it] for it in levels if it <= k)
        usage = params.probabilities * model.n_points * ~params.is_unused
        state = replace(model.state, params=params, usage=usage, path=path)
        reduced.n_components = int(k)
        reduced._adopt(replace(model, state=state, stability=None))
        return reduced
