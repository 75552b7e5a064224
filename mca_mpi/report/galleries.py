"""Which units a report shows, and their mosaics: None where a study has nothing to show."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from mca_mpi.analysis.study import Study
from mca_mpi.report.causes import figures
from mca_mpi.report.causes.drawing import MOST_PANELS, is_series
from mca_mpi.store.mosaic import mosaic

_SHOWN, _COLUMNS = 24, 8


def fields(study: Study, units: Sequence[int]) -> Image | Figure:
    """Under their numbers. Of those that are no pictures, the first few as charts."""
    if study.model and study.fields.ndim == 2:
        return figures.fields(study.model, units[:MOST_PANELS])
    columns = _COLUMNS if len(units) <= _SHOWN and study.fields.ndim == 3 else None
    return mosaic(study.fields[list(units)], columns and min(columns, len(units)), numbers=units)


def receptive_fields(study: Study) -> Image | None:
    if study.receptive is study.fields:
        return None
    return mosaic(study.receptive[study.by_usage], numbers=study.by_usage)


def all_units(study: Study) -> list[int]:
    return study.by_usage.tolist()


def most_globular(study: Study) -> list[int]:
    shapes = study.shapes
    units = [unit for unit, shape in enumerate(shapes) if shape.kind == "globular"]
    return sorted(units, key=lambda h: shapes[h].gabor.r2 - shapes[h].dog.r2)[:_SHOWN]


def most_elongated(study: Study) -> list[int]:
    fits = {h: shape.gabor for h, shape in enumerate(study.shapes) if shape.kind == "elongated"}
    # By the envelope's aspect ratio, which is ny/nx.
    return sorted(fits, key=lambda h: fits[h].nx / fits[h].ny)[:_SHOWN]


def flagged(study: Study) -> list[int]:
    """Poor fits, then dead units: all of them."""
    poor = [unit for unit, shape in enumerate(study.shapes) if shape.kind == "poor"]
    return poor + np.flatnonzero(study.dead).tolist()


def real_and_generated(study: Study) -> Image | Figure | None:
    """Data on the left; on the right, draws from the model without noise, on the same scale."""
    model = study.model
    if model is None or not len(model.samples):
        return None
    names, are_pictures = model.description.feature_names, study.fields.ndim == 3
    if not (are_pictures or is_series(names)):
        return None
    width, count = (_COLUMNS // 2, _SHOWN) if are_pictures else (1, 3)
    count = min(len(model.samples), count)
    width = min(width, count)
    count -= count % width
    real = model.samples[np.arange(count) * len(model.samples) // count]
    drawn, _ = model.params.sample(range(count), 0, noise=False)
    halves = [rows.reshape(count // width, width, -1) for rows in (real, drawn)]
    rows = np.concatenate(halves, axis=1).reshape(2 * count, -1)
    tiles, have_sizes = model.description.layout.recombine(rows), bool(model.params.sizes.variance)
    if not are_pictures:
        names = names if tiles.shape == rows.shape else None
        return figures.profiles(tiles, ["data", "generated"] * count, names, "value", columns=2)
    return mosaic(tiles, 2 * width, own_scale=have_sizes, halves=True)


def reverse_correlation(study: Study) -> Image | None:
    """Rows of convolved fields, each above the same units' fields by reverse correlation."""
    if study.reverse is None:
        return None
    measured = int(np.isfinite(study.reverse.cosine).sum())
    columns = min(_COLUMNS, measured)
    if not measured:
        return None
    count = min(_SHOWN, measured - measured % columns)
    # Evenly through the measured units, not just the best of them.
    units = np.argsort(-study.reverse.responses, kind="stable")[
        np.arange(count) * measured // count
    ]
    shape = study.receptive.shape[1:]
    both = [
        of[units].reshape(-1, columns, *shape) for of in (study.receptive, study.reverse.fields)
    ]
    numbers = np.tile(units.reshape(-1, columns), 2).ravel()
    return mosaic(np.concatenate(both, axis=1).reshape(-1, *shape), columns, numbers=numbers)


def generators(study: Study) -> Image | None:
    """Each unit's nearest generator, under the unit's number."""
    if study.model is None or study.truth is None or study.matching is None:
        return None
    nearest = study.truth.weights[study.matching.nearest[study.by_usage]]
    return mosaic(study.model.description.layout.recombine(nearest), numbers=study.by_usage)
