"""Data with negative values, which a maximum of non-negative weights cannot produce."""

import numpy as np

from mca_mpi.data.dataset import Dataset, Description, Layout
from mca_mpi.parallel import Comm, spans

# Data that is symmetric about zero has half. Bars of height 10 have 3% at noise 2, 22% at noise 8.
_NEGATIVE_SHARE = 0.25


def split_signs(rows: np.ndarray) -> None:
    """In place: the left half's positive part stays, and its negative part moves to the right."""
    for part in spans(*rows.shape):
        on, off = np.hsplit(rows[part], 2)
        off[:] = np.where(on >= 0, 0, -on)  # NaN stays, in both
        on[:] = np.where(on <= 0, 0, on)


def split_description(whole: Description) -> Description:
    """What `split_signs` makes of the features."""
    names = whole.feature_names
    halves = names and tuple(f"{name} {half}" for half in ("ON", "OFF") for name in names)
    steps = whole.preprocessing and whole.preprocessing | {"on_off": True}
    return Description(Layout(whole.layout.shape, on_off=True), steps, halves)


def signed_data_warning(dataset: Dataset, comm: Comm) -> str | None:
    """A warning if the negative values are more than noise about non-negative data. Collective."""
    if dataset.description.layout.on_off:
        return None
    squares = np.zeros(2)
    for part in spans(*dataset.rows.shape):
        block = dataset.rows[part].astype(np.float64)
        squares += np.square(np.fmin(block, 0)).sum(), np.square(np.fmax(block, 0)).sum()
    negative, positive = comm.allreduce(squares)  # fmin and fmax make a hole 0
    total = negative + positive
    if not negative > _NEGATIVE_SHARE * total:
        return None
    return (
        f"negative values hold {negative / total:.0%} of the data's energy, and MCA's non-negative "
        "weights cannot explain them. Split each value into ON and OFF halves with --on-off, "
        "or learn signed weights with --signed or --combine sum"
    )
