"""The methods of `MCA` that say what its causes are, and hand them to other programs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mca_mpi.data.annotations.references import read_references
from mca_mpi.errors import InputError
from mca_mpi.estimators.annotated import fields_by_gene
from mca_mpi.estimators.views import Viewed
from mca_mpi.mca.method import CODES
from mca_mpi.options import whole
from mca_mpi.report.causes.features import feature_columns
from mca_mpi.report.causes.naming import name_causes
from mca_mpi.store.causes import cause_names

if TYPE_CHECKING:
    from pandas import DataFrame


class Studied(Viewed):
    def top_features(self, n: int | None = 10) -> "DataFrame":
        """List the features that tell most about each cause. An unused unit has none.

        Parameters
        ----------
        n : int or None
            The most for a unit. None lists all.

        Returns
        -------
        pandas.DataFrame
            `unit` (from 0), `rank` (from 1), `feature` (its name, or its column from 0) and
            `weight`, the largest magnitude first. Counts also have `log2_ratio`, of the feature's
            share in the cause over its share in all the rest, and its `standard_error`. They are
            ranked by the ratio less two errors.
        """
        import pandas as pd

        if n is not None and not whole().accepts(n):
            raise InputError(f"n must be an integer >= 1, or None, not {n!r}")
        return pd.DataFrame(feature_columns(self._current(), n))

    def match(self, reference: Any) -> "DataFrame":
        """Name each cause by its nearest reference, or by a mixture of up to three.

        Parameters
        ----------
        reference : path, DataFrame or array
            Known causes. Features are matched by name, whichever axis has them.

        Returns
        -------
        pandas.DataFrame
            A row for each `unit`: the nearest `reference` and its `cosine`; a `mixture` and its
            `mixture_cosine`, if that is nearer by 0.02 a part; and as its `name` the better of the
            two, "unmatched" below cosine 0.9, or "unused".
        """
        import pandas as pd

        model = self._current()
        features = model.description.feature_names
        references = read_references(reference, features, model.params.n_features, "reference")
        return (
            pd.DataFrame(name_causes(model, references).matches).rename_axis("unit").reset_index()
        )

    def annotate(self, adata: Any, *, layer: str | None = None) -> None:
        """Write the result into an AnnData, where scanpy looks for it.

        Parameters
        ----------
        adata : anndata.AnnData
            It gets `transform` as `obsm["X_mca"]`, `presence` as `obsm["mca_presence"]`, the
            fields (genes, H) as `varm["mca_fields"]`, and as `uns["mca"]` the `params` and each
            cause's `names`, `usage` and any `stability`. It may have further genes.
        layer : str or None
            None: that of the fit.
        """
        model = self._current()
        fields = fields_by_gene(adata, model.params.weights, model.description.feature_names)
        found = self._infer(self._chosen(adata, layer), CODES)
        adata.obsm["X_mca"], adata.obsm["mca_presence"] = found.codes, found.marginals.copy()
        adata.varm["mca_fields"] = fields
        parts = ("amplitudes", "combine", "noise_model")
        params = {name: getattr(model.settings, name) for name in parts}
        about = {"names": np.array(cause_names(model), object), "usage": model.state.usage.copy()}
        about |= {} if model.stability is None else {"stability": model.stability.copy()}
        adata.uns["mca"] = {"params": params | {"layer": layer or self._layer or "X"}, **about}
