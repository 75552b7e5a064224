"""What the page needs to show any one unit: all fields as one picture, and each unit's figures."""

import base64
import io
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mca_mpi.analysis.study import Study
from mca_mpi.report.causes.drawing import is_series
from mca_mpi.report.causes.naming import Naming
from mca_mpi.report.unit_tables import top_features, unit_table
from mca_mpi.store.mosaic import coloured, tiles_of

_NAMES_SHOWN = 5
_LARGE_PIXELS = 78


@dataclass(frozen=True)
class Units:
    sheets: dict[str, str]
    """PNGs in base 64, with a tile for each unit, row by row."""
    columns: int
    height: int
    width: int
    zoom: float
    """The page's pixels for one of a tile's."""
    large: float
    """The same, beside the chosen unit's figures."""
    names: list[list[str]]
    """What the units show where they are no pictures, if the data had names."""
    details: dict[str, Any]
    """For `report.js`."""


def _sheet(tiles: np.ndarray, columns: int) -> str:
    count, height, width = tiles.shape
    tiles = np.pad(tiles, [(0, -count % columns), (0, 0), (0, 0)])
    whole = tiles.reshape(-1, columns, height, width).swapaxes(1, 2).reshape(-1, columns * width)
    coloured(whole).save(png := io.BytesIO(), "PNG")
    return base64.b64encode(png.getvalue()).decode()


def _rounded(value: Any) -> Any:
    """Four digits, so that thousands of units make a small page."""
    if isinstance(value, list | tuple):
        return list(map(_rounded, value))
    if isinstance(value, float):
        return float(f"{value:.4g}") if math.isfinite(value) else None
    return value


def _pictures(study: Study) -> dict[str, np.ndarray]:
    pictures = {"field": study.fields}
    if study.receptive is not study.fields:
        pictures["receptive"] = study.receptive
    for name in ("gabor", "dog") if study.shapes else ():
        fits = (getattr(shape, name) for shape in study.shapes)
        pictures[name] = np.array([fit.picture(study.fields.shape[1:]) for fit in fits])
    return pictures


def of(study: Study, naming: Naming | None = None) -> Units:
    count, tops = len(study.weights), top_features(study)
    is_named = bool(study.model and not is_series(study.model.description.feature_names))
    is_named &= study.fields.ndim == 2
    tiles = {} if is_named else {name: tiles_of(it) for name, it in _pictures(study).items()}
    _, height, width = tiles["field"].shape if tiles else (0, 1, 1)
    columns = math.ceil(math.sqrt(count))
    sheets = {name: _sheet(it, columns) for name, it in tiles.items()}
    side, pixels = math.sqrt(height * width), 72 if count <= 150 else 44
    zoom, large = (max(1, round(it / side)) if side < it else 1 for it in (pixels, _LARGE_PIXELS))
    shrink = min(1, 200 / max(height, width))
    header, rows = unit_table(study, naming)
    is_counts = study.model and study.model.params.noise.is_positive()
    details = {
        "name": study.name,
        "points": study.model and study.model.n_points,
        "pictures": list(sheets),
        "columns": columns,
        "header": header,
        "rows": _rounded(rows),
        "top": _rounded(tops),
        "ranked": "rates, by how far these stand out" if is_counts else "weights",
        "tuning": {
            name: {key: _rounded(values.tolist()) for key, values in vars(curves).items()}
            for name, curves in (study.tuning.curves.items() if study.tuning else ())
        },
    }
    shown = [top[:_NAMES_SHOWN] for top in tops] if is_named else []
    names = [["− " * (weight < 0) + name for name, weight in top] or ["unused"] for top in shown]
    return Units(sheets, columns, height, width, zoom * shrink, large * shrink, names, details)
