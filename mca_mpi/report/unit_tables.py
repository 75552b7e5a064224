"""What was measured of each unit, as the header and rows of a table."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from mca_mpi.analysis.features import strengths, strongest
from mca_mpi.analysis.fits.shapes import Shape
from mca_mpi.analysis.study import Study
from mca_mpi.analysis.summary import plain

Table = tuple[list[str], list[list[Any]]]
_TOP = 10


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
        [(names[at], float(unit[at])) for at in strongest(sizes, _TOP)]
        for unit, sizes in zip(study.weights, strengths(study.model.params), strict=True)
    ]


def unit_table(study: Study) -> Table:
    """A row a unit. A value that does not exist is None."""
    columns: dict[str, Any] = {
        "unit": range(len(study.weights)),
        "usage": study.usage,
        "dead": study.dead.astype(int),
    }
    if study.model and (params := study.model.params).prior.is_graded:
        columns["amplitude"] = params.prior.amplitudes(params.n_units)
        columns["amplitude_spread"] = np.sqrt(params.prior.variances(params.n_units))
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
