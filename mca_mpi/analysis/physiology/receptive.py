"""Receptive fields, estimated as the paper does: the fields through the preprocessing filter."""

import numpy as np
from scipy import signal

from mca_mpi.data.dataset import Description
from mca_mpi.data.options import Preprocessing
from mca_mpi.data.preprocess import filter_kernel


def filtered(fields: np.ndarray, description: Description) -> np.ndarray:
    """Signed pictures (H, height, width), zero beyond their edge, convolved with the filter.

    Where the data was not filtered, this is `fields` itself.
    """
    if description.preprocessing is None or fields.ndim != 3:
        return fields
    kernel = filter_kernel(Preprocessing.from_options(description.preprocessing))
    if kernel is None:
        return fields
    return signal.fftconvolve(fields.astype(np.float64), kernel[None], "same", axes=(1, 2))


def receptive_fields(weights: np.ndarray, description: Description) -> np.ndarray:
    """Estimate each unit's receptive field: ON minus OFF, convolved with the preprocessing filter.

    Parameters
    ----------
    weights : ndarray of shape (H, D)
        A unit a row.
    description : Description
        The data's layout and preprocessing, as a model stores them.

    Returns
    -------
    ndarray of shape (H, height, width)
        Or a vector for each unit, where the rows are not pictures.
    """
    return filtered(description.layout.recombine(weights), description)
