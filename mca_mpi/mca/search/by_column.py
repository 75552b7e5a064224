"""The general engine's update, shared out among the ranks by columns, since a sum couples units."""

from typing import NamedTuple

import numpy as np

from mca_mpi.mca.search.kernels.sums import Scales, Sums
from mca_mpi.parallel import Comm
from mca_mpi.parallel.shares import Shares


class Summed(NamedTuple):
    """What one rank's rows of a batch add up to."""

    message: np.ndarray
    sums: Sums
    scales: Scales


class ColumnShares:
    """Arrays have a row for each field. Making one is collective, and so is all but `own`."""

    def __init__(self, comm: Comm, n_features: int, n_fields: int) -> None:
        """With no fields, every rank has all columns."""
        self._shares = Shares(comm, n_features, n_fields) if n_fields else Shares()
        self._comm, self._n_features = comm, n_features
        self.mine = self._shares.mine

    def own(self, array: np.ndarray) -> np.ndarray:
        """This rank's columns, unless one stands for all."""
        return array[:, self.mine] if array.shape[1] > 1 else array

    def collected(self, found: Summed, are_even: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals and the counts in this rank's columns, and the term after the residuals.

        Counts that `are_even` have one column. The other sums are added up in place.
        """
        comm, fields, n_features = self._comm, found.sums.fields, self._n_features
        totals, after = fields[:, : 2 - are_even, :n_features], fields[..., n_features]
        after[:, 1] += fields[:, 1, 0] * are_even
        if self._shares.levels:
            small = comm.allreduce(np.append(after, found.message[fields.size :]))
            after[:] = small[: after.size].reshape(after.shape)
            found.message[fields.size :] = small[after.size :]
            totals = self._shares.summed(totals.transpose(2, 0, 1).copy()).transpose(1, 2, 0).copy()
        else:
            comm.allreduce(found.message)
        counts = after[:, 1:] if are_even else totals[:, 1] + after[:, 1:]
        return totals[:, 0], counts, after[:, :1]

    def joined(self, own: np.ndarray) -> np.ndarray:
        """All columns, from each rank's own."""
        if not self._shares.levels:
            return own
        by_column = np.empty((self._n_features, len(own)), own.dtype)
        by_column[self.mine] = own.T
        self._shares.join(by_column)
        return by_column.T.copy()

    def join(self, array: np.ndarray) -> None:
        """Fill in the other ranks' columns."""
        if self._shares.levels and array.shape[1] > 1:
            array[:] = self.joined(array[:, self.mine])
