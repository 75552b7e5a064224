"""The methods of `MCA` that show a fitted model: its picture, its table and its report."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mca_mpi.analysis.physiology.receptive import filtered
from mca_mpi.data.annotations.labels import read_labels
from mca_mpi.data.annotations.references import read_references
from mca_mpi.data.dataset import Description, Layout, guessed_square
from mca_mpi.data.options import sides
from mca_mpi.errors import InputError, rewording
from mca_mpi.estimators.annotated import row_names
from mca_mpi.estimators.base import Estimator, Matrix, Shape
from mca_mpi.options import COUNTS, keywords, whole
from mca_mpi.store.model import Model, steps_of
from mca_mpi.store.points import Points
from mca_mpi.workflows.options import REPORT
from mca_mpi.workflows.posterior import points_of
from mca_mpi.workflows.report import Subject, measure_units, report_models

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

_MOST_CHARTS = 24


def shaped(about: Description, n_features: int, shape: Shape, guess: bool = False) -> Description:
    """With rows drawn in this `shape`, or as no pictures for "none".

    `guess` takes unnamed rows of a square length for pictures, as the commands do.
    """
    if shape is None:
        is_open = guess and about.layout == Layout() and not about.feature_names
        return replace(about, layout=Layout(guessed_square(n_features))) if is_open else about
    if isinstance(shape, str) and shape == "none":
        return replace(about, layout=Layout(on_off=about.layout.on_off))
    try:
        height, width = COUNTS.normal(sides(shape) if isinstance(shape, str) else shape)
        halves = n_features / (height * width) if height > 0 else 0
    except (ValueError, TypeError, ZeroDivisionError):
        halves = 0
    if halves not in (1, 2):
        raise InputError(f"shape {shape} does not fit {n_features} values a point")
    return replace(about, layout=Layout((height, width), on_off=halves == 2))


def chosen_units(units: ArrayLike | None, order: np.ndarray, columns: int | None) -> np.ndarray:
    """All in this order, the first few of them, or those that are listed."""
    if columns is not None and not whole().accepts(columns):
        raise InputError(f"columns must be an integer >= 1, not {columns!r}")
    if units is None or whole().accepts(units):
        return order[:units]
    listed = np.asarray(units)
    is_list = listed.ndim == 1 and listed.size and listed.dtype.kind in "iu"
    if not is_list or not np.isin(listed, order).all():
        raise InputError(f"units must be a count, or a list of numbers from 0 to {len(order) - 1}")
    return listed


class Viewed(Estimator):
    def plot_fields(
        self,
        units: ArrayLike | None = None,
        *,
        receptive: bool = False,
        columns: int | None = None,
        shape: Shape = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw the units under their numbers, the most used first.

        Pictures are red where positive (ON) and blue where negative (OFF), each on its own scale.
        With named features, each of the first 24 units is a chart of its `top_features`; spectra
        and mutational signatures are drawn whole.

        Parameters
        ----------
        units : int, sequence of int or None
            How many to draw, or which.
        receptive : bool
            Convolve the fields with the preprocessing filter, as the report's fits do.
        shape : (height, width), "none" or None
            How to draw the rows that `fit` was given. None: as squares, if their length is one and
            they have no names.
        ax : Axes or None
            Draw there, and not in a new figure.
        """
        from mca_mpi.report.sheets import plot_causes, plot_tiles

        model = self._current(shape, guess=True)
        about, order = model.description, np.argsort(-model.state.usage, stable=True)
        numbers = chosen_units(units, order, columns)
        weights, labels = model.params.weights[numbers], list(map(str, numbers))
        if about.layout.scene or (about.feature_names and not about.layout.shape):
            return plot_causes(
                model, numbers[: _MOST_CHARTS if units is None else None], columns, ax
            )
        fields = about.layout.recombine(weights)
        return plot_tiles(filtered(fields, about) if receptive else fields, labels, columns, ax)

    def plot_amplitudes(self, X: Matrix, labels: Any = None) -> "Figure":
        """Draw the amplitudes of some rows: stacked bars for graded counts, or else a heat map.

        A model of a movie or a cube draws each cause's map beside its trace or spectrum, unless
        there are labels.

        Parameters
        ----------
        X : array-like, sparse matrix or AnnData of shape (n, D)
        labels : array-like, str or None
            To group the rows by: the labels, a key of `obs`, or a file.
        """
        from mca_mpi.report.sheets import plot_points

        subject = self._subject("", None, X, labels)
        assert subject.points
        return plot_points(subject.model, subject.points, subject.labels)

    def field_table(self, *, shape: Shape = None, **options: object) -> "DataFrame":
        """The report's table of units as a DataFrame: usage, top features, kind and both fits.

        Parameters
        ----------
        shape : (height, width), "none" or None
            As for `plot_fields`.
        **options
            The report's. `gabor=True` asks for fits of data that gets none by default;
            `probe=True` and `reverse_correlation=20000` add the physiology, which takes longer.
        """
        import pandas as pd

        with rewording(keywords(REPORT)):
            options.setdefault("threads", self._hardware().threads)
            header, rows = measure_units(self._current(shape, guess=True), **options)
        table = pd.DataFrame(rows, columns=header).set_index("unit")
        return table.astype({name: float for name in table if table[name].isna().all()})

    def report(
        self,
        out: str | Path | None = None,
        *,
        name: str | None = None,
        beside: Mapping[str, "Viewed"] | None = None,
        shape: Shape = None,
        data: Matrix | None = None,
        labels: Any = None,
        reference: Any = None,
        **options: object,
    ) -> Path:
        """Write the report of `mca-mpi report`, and return the path of its page.

        Parameters
        ----------
        out : path or None
            A folder. None: `report` in the checkpoint's, or else `mca-report`.
        name : str or None
            What the report calls this model.
        beside : mapping of str to MCA, or None
            Other fitted models under their names, to compare this one with.
        shape : (height, width), "none" or None
            As for `plot_fields`.
        data : array-like, sparse matrix, AnnData or None
            Rows to show as the data points.
        labels : array-like, str or None
            A label for each of them: the labels, a key of `obs`, or a file.
        reference : path, DataFrame, array or None
            As for `match`.
        **options
            The command's flags.
        """
        folder = None if self.checkpoint is None else Path(self.checkpoint)
        named = [(name or str(folder or "MCA"), self), *(beside or {}).items()]
        if not all(isinstance(model, Viewed) for _, model in named):
            raise InputError("beside must hold fitted MCA estimators, under their names")
        if labels is not None and data is None:
            raise InputError("labels needs the rows that they belong to: pass them as data")
        subjects = [
            model._subject(str(key), shape, data, labels, reference) for key, model in named
        ]
        out = out or (folder / "report" if folder and not beside else "mca-report")
        with rewording(keywords(REPORT)):
            options.setdefault("threads", self._hardware().threads)
            return report_models(subjects, out=out, **options)

    def _subject(
        self, name: str, shape: Shape, data: Any, labels: Any, reference: Any = None
    ) -> Subject:
        model = self._current(shape, guess=True)
        subject, features = Subject(name, model), model.description.feature_names
        if reference is not None:
            known = read_references(reference, features, model.params.n_features, "reference")
            subject = subject._replace(references=known)
        if data is not None:
            subject = subject._replace(points=(points := self._points(data)))
            if labels is not None:
                texts = read_labels(labels, len(points.codes), points.names, data, "labels")
                subject = subject._replace(labels=texts)
        return subject

    def _points(self, X: Matrix) -> Points:
        params, settings, threads = self._for_inference()
        with self._in_own_words():
            rows = self._new_rows(X, settings)
        return points_of(rows, row_names(X), params, settings, threads)

    def _current(self, shape: Shape = None, guess: bool = False) -> Model:
        """From the fitted attributes, which a user may edit and every release's pickles have."""
        params, model = self._params(), self._model
        guess = guess and "inputs" not in model.config
        about = shaped(model.description, params.weights.shape[1], shape, guess)
        state = replace(model.state, params=params, history=steps_of(self.history_))
        return replace(model, state=state, description=about)
