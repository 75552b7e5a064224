"""What was measured of each unit, as the header and rows of a table."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from mca_mpi.analysis.fits.shapes import Shape
from mca_mpi.analysis.study import Study
from mca_mpi.analysis.summary import plain
from mca_mpi.report.causes.features import feature_columns, rank_features
from mca_mpi.report.causes.naming import Match, Naming
from mca_mpi.store.causes import cause_names

Table = tuple[list[str], list[list[Any]]]
_TOP, _TOP_SHOWN, _TOP_STORED, _MOST_SHOWN = 10, 6, 50, 200


def _shape_columns(prefix: str, shapes: Sequence[Shape]) -> dict[str, Any]:
    columns: dict[str, Any] = {"kind": [shape.kind for shape in shapes]}
    for name in (field.name for field in fields(shapes[0].gabor)):
        columns[name] = [getattr(shape.gabor, name) for shape in shapes]
    columns["peak_frequency"] = [shape.peak_frequency for shape in shapes]
    for name in ("eigenvalue_ratio", *(field.name for field in fields(shapes[0].dog))):
        columns[f"dog_{name}"] = [getattr(shape.dog, name) for shape in shapes]
    return {prefix + name: values for name, values in columns.items()}


def top_features(study: Study) -> list[list[tuple[str, float]]]:
    """Each unit's most telling names and their weights, if the data had names."""
    if not (study.model and (names := study.model.description.feature_names)):
        return []
    return [
        [(names[at], float(unit[at])) for at in columns]
        for unit, columns in zip(study.weights, rank_features(study.model, _TOP)[0], strict=True)
    ]


def unit_table(study: Study, naming: Naming | None = None) -> Table:
    """A row a unit. A value that does not exist is None."""
    columns: dict[str, Any] = {
        "unit": range(len(study.weights)),
        "usage": study.usage,
        "dead": study.dead.astype(int),
    }
    if study.model and (params := study.model.params).prior.is_graded:
        columns["amplitude"] = params.prior.amplitudes(params.n_units)
        columns["amplitude_spread"] = np.sqrt(params.prior.variances(params.n_units))
    if study.model and study.model.stability is not None:
        columns["stability"] = study.model.stability
    if naming:
        columns |= dict(zip(Match._fields, zip(*naming.matches, strict=True), strict=True))
    if tops := top_features(study):
        texts = ((f"{name} ({weight:.3g})" for name, weight in top) for top in tops)
        columns["top_features"] = list(map(", ".join, texts))
    if study.shapes:
        columns |= _shape_columns("", study.shapes) | _shape_columns("raw_", study.raw_shapes)
    if matching := study.matching:
        columns |= {"generator": matching.nearest, "generator_cosine": matching.cosine}
        columns["matched"] = matching.matched.astype(int)
        if study.truth and study.truth.shapes is not None:
            shapes = study.truth.shapes[matching.nearest]
            columns["generator_nx"], columns["generator_ny"] = shapes.T
    if reverse := study.reverse:
        columns |= {"reverse_responses": reverse.responses, "reverse_cosine": reverse.cosine}
        columns["reverse_corrected_cosine"] = reverse.corrected_cosine
    if tuning := study.tuning:
        columns["peak_response"] = tuning.peak_response
        columns["circular_variance"] = tuning.circular_variance
        for name, curves in tuning.curves.items():
            columns[f"preferred_{name}"] = _wrapped(name, curves.preferred)
    return list(columns), plain(list(zip(*columns.values(), strict=True)))


def cause_table(study: Study, naming: Naming | None) -> Table:
    """For the page: the most used first, if there is more to say of them than their usage."""
    model, tops = study.model, top_features(study)
    if not model or not (tops or naming or model.stability is not None):
        return [], []
    columns = {"On in": [f"{used / model.n_points:.1%}" for used in study.usage]}
    if model.stability is not None:
        columns["Stability"] = [f"{it:.2f}" for it in model.stability]
    if naming:
        found = naming.matches
        columns["Nearest reference"] = [f"{it.reference} ({it.cosine:.3f})" for it in found]
        if any(it.mixture for it in found):
            columns["Mixture"] = [
                it.mixture and f"{it.mixture} ({it.mixture_cosine:.3f})" for it in found
            ]
    if tops:
        columns["Top features"] = [", ".join(name for name, _ in top[:_TOP_SHOWN]) for top in tops]
    names, unused = cause_names(model), ["unused", *[""] * (len(columns) - 1)]
    return list(columns), [
        [names[unit], *(unused if study.dead[unit] else (it[unit] for it in columns.values()))]
        for unit in study.by_usage[:_MOST_SHOWN]
    ]


def feature_table(study: Study) -> Table:
    """The tidy table of `MCA.top_features`."""
    assert study.model
    columns = feature_columns(study.model, _TOP_STORED)
    return list(columns), plain(list(zip(*(it.tolist() for it in columns.values()), strict=True)))


def _wrapped(dimension: str, values: np.ndarray) -> np.ndarray:
    period = {"orientation": np.pi, "phase": 2 * np.pi}.get(dimension)
    return values if period is None else values % period


def tuning_table(study: Study) -> Table:
    """A row for each grating that was shown to a unit."""
    rows = [
        (unit, name, *point)
        for unit in range(len(study.weights))
        for name, curves in (study.tuning.curves.items() if study.tuning else ())
        for point in zip(
            _wrapped(name, curves.values[unit]),
            curves.response[unit],
            curves.drive[unit],
            strict=True,
        )
    ]
    return ["unit", "varied", "value", "response", "drive"], plain(rows)
