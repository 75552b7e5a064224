"""The two factors of a movie or a cube: each cause's map, and its trace or spectrum."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mca_mpi.data.dataset import Description
from mca_mpi.report.causes.drawing import MOST_PANELS, NewFigure, draw_profile, new_figure


class Factors(NamedTuple):
    maps: np.ndarray
    """(H, height, width)."""
    curves: np.ndarray
    """(H, frames)."""
    frame_names: Sequence[str] | None
    of_maps: str
    of_curves: str
    """What their values are."""


def factors_of(
    fields: np.ndarray, codes: np.ndarray, about: Description, row_names: Sequence[str] | None
) -> Factors:
    """From fields (H, D) and amplitudes (N, H), as the layout has it."""
    layout = about.layout
    fields = layout.recombine(fields)
    if not layout.scene:
        return Factors(fields, codes.T, row_names, "weight", "amplitude")
    names = None if layout.on_off else about.feature_names
    return Factors(codes.T.reshape(-1, *layout.scene), fields, names, "amplitude", "weight")


def maps_and_curves(
    factors: Factors, units: Sequence[int], titles: Sequence[str], new: NewFigure = new_figure
) -> Figure:
    """A line for each of the first units, in two columns if there are many."""
    units = units[:MOST_PANELS]
    columns = 1 + (len(units) > 4)
    rows = -(-len(units) // columns)
    figure = new(12 if columns > 1 else 9, (1.7 if columns > 1 else 2.3) * rows + 0.2)
    grid = figure.add_gridspec(rows, 2 * columns, width_ratios=(1, 2.2) * columns)
    for at, unit in enumerate(units):
        left, right = (figure.add_subplot(grid[2 * at + side]) for side in (0, 1))
        picture = factors.maps[unit]
        peak = float(np.abs(picture).max()) or 1.0
        is_signed = picture.min() < -0.25 * peak
        colours, low = ("RdBu_r", -peak) if is_signed else ("viridis", min(0, picture.min()))
        shown = left.imshow(picture, colours, vmin=low, vmax=peak)
        left.locator_params(integer=True, nbins=5)
        bar = figure.colorbar(shown, left.inset_axes((1.04, 0, 0.06, 1)))
        bar.set_label(factors.of_maps, size=8)
        for axes in (left, bar.ax):
            axes.tick_params(labelsize=7)
        draw_profile(right, factors.curves[unit], factors.frame_names)
        right.set_title(titles[unit], size=9, loc="left", parse_math=False)
        right.set_ylabel(factors.of_curves, size=8)
        if at >= len(units) - columns:
            left.set_xlabel("pixel", size=8)
            right.set_xlabel("frame or band", size=8)
    return figure
