"""What is asked of the readers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mca_mpi.data.dataset import Demand, Description, Reserve
from mca_mpi.data.limits import shape_text
from mca_mpi.data.options import DataOptions, Preprocessing
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, together


@dataclass(frozen=True)
class Request:
    options: DataOptions
    comm: Comm
    dtype: DTypeLike = np.float32
    threads: int = 1
    stored: Description | None = None
    """A model's, whose preprocessing replaces that of `options`."""
    reserve: Reserve | None = None
    compact: bool = False
    """Whether the rows may be a CSR array or `Rows`, and float32 where that holds them exactly."""
    few_passes: bool = False
    """Whether they are read so seldom that patches of images may be cut anew each time."""
    strided: bool = False
    """Whether they are read in batches of every k-th row."""
    by_values: bool = False
    """Whether the work on a sparse row follows its non-zeros, so that the ranks share those."""
    outliers: bool = False
    """Whether the facts should list the values that are far from their columns' others."""
    missing: bool | None = None
    """Whether a matrix may hold NaN. None: the command has no option for that."""
    arrays: Sequence[np.ndarray] = ()
    """Images or stacks of them, the same on every rank, in the place of named inputs."""
    stride: tuple[int, int] | None = None
    """Cover each image with patches so far apart, and draw none at random."""

    def preprocessing(self) -> Preprocessing:
        """The steps of the stored model, if there is one; otherwise the user's."""
        if self.stored is None:
            return self.options.preprocessing
        if self.stored.preprocessing is None:
            raise InputError(
                "the model was learnt from a matrix, so it has no preprocessing to apply to "
                "images or raw patches: give a matrix like the one that it was learnt from"
            )
        return Preprocessing.from_options(self.stored.preprocessing)

    def allocate(
        self,
        name: str,
        shape: tuple[int, int],
        split: bool,
        may_stay: bool,
        dtype: DTypeLike = np.float32,
    ) -> np.ndarray | None:
        """Collective. Room for this rank's rows of the whole `shape`; None if they stay on disk.

        `split` says that they will be read as ON and OFF halves.
        """
        mine = len(self.comm.share(shape[0])), shape[1]
        size = mine[0] * mine[1] * np.dtype(dtype).itemsize
        demand = Demand(shape[0], shape[1] * (1 + split), size, may_stay and self.compact)
        if self.reserve is not None and not self.reserve(demand):
            return None
        with together(self.comm):
            try:
                rows = np.empty(mine, dtype)
            except MemoryError:
                raise InputError(
                    f"{name}: {shape_text(demand[:2])} values need {size / 1e9:,.1f} GB "
                    "a rank, which is more memory than there is. Use less data, or more nodes"
                ) from None
        return rows
