"""Data with known causes: bars, and the paper's Gabor control."""

from collections.abc import Mapping

import numpy as np

from mca_mpi.data.dataset import Dataset, Demand, Description, Layout, Reserve, Truth
from mca_mpi.data.draws import BLOCK, fill_by_blocks
from mca_mpi.data.options import sides
from mca_mpi.data.synthetic_options import GENERATORS, Bars, Gabors
from mca_mpi.parallel import Comm, together

_GENERATOR_STREAM, _POINT_STREAM = 0x67656E, 0x707473


def gabor(
    shape: tuple[int, int],
    centre: tuple[float, float],
    angle: float,
    frequency: float,
    nx: float,
    ny: float,
    phase: float = 0.0,
) -> np.ndarray:
    """A Gabor function whose envelope has height 1.

    Parameters
    ----------
    shape : (int, int)
        The array's height and width.
    centre : (float, float)
        The envelope's row and column.
    angle : float
        Of the wave vector, in radians from the column axis toward the row axis.
    frequency : float
        In cycles a pixel.
    nx, ny : float
        The frequency times the envelope's σ along and across the wave vector.
    phase : float
        Of the cosine at the centre, in radians.

    Returns
    -------
    ndarray of shape (height, width)
    """
    row, column = np.indices(shape) - np.reshape(centre, (2, 1, 1))
    along = frequency * (column * np.cos(angle) + row * np.sin(angle))
    across = frequency * (row * np.cos(angle) - column * np.sin(angle))
    envelope = np.exp(-0.5 * ((along / nx) ** 2 + (across / ny) ** 2))
    return envelope * np.cos(2 * np.pi * along + phase)


def bars(size: int | str) -> np.ndarray:
    """(height + width, height·width): the horizontal bars of value 1, then the vertical ones."""
    height, width = sides(size)
    across, down = np.repeat(np.eye(height), width, axis=1), np.tile(np.eye(width), height)
    return np.concatenate([across, down])


def _gabors(options: Gabors) -> tuple[np.ndarray, np.ndarray]:
    """Generators split into ON and OFF halves (Eq. 15), and their nx and ny."""
    count, shape = options.generators, sides(options.patch_size)
    rng = np.random.default_rng([_GENERATOR_STREAM, options.seed])
    line = np.radians(options.shape_angle)
    shapes = rng.uniform(options.shape_min, options.shape_max, (count, 1))
    shapes = shapes * np.sqrt(2) * np.array([np.cos(line), np.sin(line)])
    shapes *= np.exp(options.shape_spread * rng.standard_normal((count, 2)))
    margin = options.generator_margin
    centres = rng.uniform(margin, np.array(shape) - 1 - margin, (count, 2))
    angles = rng.uniform(0, np.pi, count)
    phases = rng.uniform(0, np.radians(options.wave_phases), count)
    frequency = options.wave_number / (2 * np.pi)
    signed = np.empty((count, shape[0] * shape[1]))
    for g, (nx, ny) in enumerate(shapes):
        signed[g] = gabor(shape, centres[g], angles[g], frequency, nx, ny, phases[g]).ravel()
    signed[np.abs(signed) < 1e-12] = 0  # far tails would be float32 denormals, which are slow
    return np.concatenate([np.maximum(signed, 0), np.maximum(-signed, 0)], axis=1), shapes


def _points(truth: Truth, indices: range, options: Bars) -> np.ndarray:
    """The active generators combined, with noise. The truth owes nothing to the model's code."""
    count, n_features = truth.weights.shape
    rows = np.empty((len(indices), n_features), np.float32)
    combine = np.add if options.generator_combine == "sum" else np.maximum

    def make(number: int) -> tuple[np.ndarray]:
        rng = np.random.default_rng([_POINT_STREAM, options.seed, options.draw, number])
        block = np.zeros((BLOCK, n_features), np.float32)
        for point, cause in np.argwhere(rng.random((BLOCK, count)) < truth.pi).tolist():
            combine(block[point], truth.weights[cause], out=block[point])
        if options.generator_background:
            block[:] = rng.poisson(np.maximum(block, options.generator_background))
        elif truth.sigma > 0:
            block += truth.sigma * rng.standard_normal(block.shape, np.float32)
        return (block,)

    fill_by_blocks(indices, make, rows)
    return rows


def generate(
    kind: str, given: Mapping[str, object], comm: Comm, reserve: Reserve | None = None
) -> Dataset:
    """This rank's share of `bars` or `gabors` data, the same on any number of ranks."""
    options = GENERATORS[kind].from_options(given)
    n_total, count = options.patches, options.generators
    height, width = sides(options.patch_size)
    layout = Layout((height, width), on_off=kind == "gabors")
    indices = comm.share(n_total)
    if reserve is not None:
        n_features = height * width * (2 if layout.on_off else 1)
        reserve(Demand(n_total, n_features, 4 * n_features * len(indices)))
    with together(comm):
        unit_weights, shapes = (
            _gabors(options) if isinstance(options, Gabors) else (bars(options.patch_size), None)
        )
        weights = (options.generator_amplitude * unit_weights).astype(np.float32)
    # exp and cos may differ in the last bit between CPU types.
    comm.broadcast_array(weights)
    background = options.generator_background
    sigma = np.nan if background else options.generator_noise
    truth = Truth(weights, sigma, options.generator_pi_h / count, shapes)
    noise = f"Poisson noise on a background of {background:g}" if background else f"σ = {sigma:g}"
    with together(comm):
        rows = _points(truth, indices, options)
    summary = (
        f"{n_total:,} generated patches of {height} × {width} from {count} "
        f"{'summed ' * (options.generator_combine == 'sum')}"
        f"{'Gabors' if kind == 'gabors' else 'bars'}, πH = {options.generator_pi_h:g}, {noise}"
    )
    return Dataset(rows, indices.start, n_total, Description(layout), truth=truth, summary=summary)
