"""Data with negative values, which a maximum of non-negative weights cannot produce."""

import numpy as np

from mca_mpi.data.dataset import Dataset, Description, Layout
from mca_mpi.data.rows import Index, Rows, RowSource, is_on_disk, is_sparse
from mca_mpi.parallel import Comm

# Data that is symmetric about zero has half. Bars of height 10 have 3% at noise 2, 22% at noise 8.
_NEGATIVE_SHARE = 0.25


class Split(Rows):
    """Signed rows, which become ON and OFF halves as they are read, and so take half the room."""

    def __init__(self, signed: Rows | np.ndarray) -> None:
        self.source, self.shape = signed, (len(signed), 2 * signed.shape[1])
        self.dtype, self.on_disk = signed.dtype, is_on_disk(signed)

    def read(self, index: Index, out: np.ndarray) -> np.ndarray:
        from mca_mpi.data.preprocess.kernel import splitter

        if isinstance(self.source, Rows):
            signed, which = np.array(self.source[index], order="C", copy=None), np.arange(len(out))
        else:
            signed, which = self.source, np.array(self.numbers(index), np.int64)
        splitter(self.dtype.name)(signed, which, out)
        return out


def split_signs(rows: RowSource) -> RowSource:
    """The positive parts, and beside them the negative parts. A CSR array stays one."""
    if not is_sparse(rows):
        return Split(rows)
    from scipy import sparse

    halves = sparse.hstack([rows, -rows], "csr")
    halves.data[halves.data < 0] = 0
    halves.eliminate_zeros()
    return halves


def fold_signs(rows: np.ndarray, out: np.ndarray) -> bool:
    """ON minus OFF. False if splitting that would not give these rows again."""
    on, off = np.hsplit(rows, 2)
    np.subtract(on, off, out=out)
    return not np.minimum(on, off).any()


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
    negative, positive = dataset.known(comm).energies
    total = negative + positive
    if not negative > _NEGATIVE_SHARE * total:
        return None
    return (
        f"negative values hold {negative / total:.0%} of the data's energy, and MCA's non-negative "
        "weights cannot explain them. Split each value into ON and OFF halves with --on-off, "
        "or learn signed weights with --signed or --combine sum"
    )
