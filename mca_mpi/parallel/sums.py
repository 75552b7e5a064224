"""Sums over points whose bits do not depend on how the points are shared out.

Floating-point addition is exact when every term is a multiple of one power of two and no partial
sum needs more than 53 bits of it. Exact sums can be taken in any order, Allreduce included.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.threads import spans

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_EXPONENTS = 2100  # np.frexp gives -1073 to 1024
N_DIGITS = 3 * _EXPONENTS


def grid_offset(n_terms: int, bound: float) -> float:
    """C such that (x + C) - C rounds x to a grid on which `n_terms` of |x| <= bound add exactly.

    C plus any partial sum stays between two neighbouring powers of two, so an accumulator that
    starts at C does the same rounding by itself.
    """
    return math.ldexp(1.5, math.frexp(4.0 * max(n_terms, 16) * bound)[1])


def column_sums(
    rows: np.ndarray, n_total: int, bound: float, about: np.ndarray | None = None
) -> np.ndarray:
    """Column sums of rows (n, D), or the sums of squares `about` a centre (D,), on the grid.

    `bound` limits the magnitude of all `n_total` terms, on every rank. NaN counts as absent.
    """
    offset, total = grid_offset(n_total, bound), np.zeros(rows.shape[1])
    for part in spans(*rows.shape):
        block = rows[part].astype(np.float64)
        if about is not None:
            block -= about
            block *= block
        block += offset
        block -= offset
        sums = block.sum(axis=0)
        total += np.nansum(block, axis=0) if np.isnan(sums).any() else sums
    return total


def sparse_column_sums(
    rows: "csr_array", n_total: int, bound: float, about: np.ndarray | None = None
) -> np.ndarray:
    """The bits of `column_sums`, for a CSR array."""
    offset, (n, width) = grid_offset(n_total, bound), rows.shape
    terms, each_zero = rows.data.astype(np.float64), np.zeros(width)
    if about is not None:
        terms, each_zero = (terms - about[rows.indices]) ** 2, (about * about + offset) - offset
    stored = np.bincount(rows.indices, np.nan_to_num((terms + offset) - offset), width)
    return stored + each_zero * (n - np.bincount(rows.indices, minlength=width))


def digits(values: np.ndarray) -> np.ndarray:
    """The sum of finite `values`, with no bound known, as integers held in float64.

    The digits of several arrays add exactly, up to 2**35 values in all; `from_digits` reads them.
    """
    total = np.zeros((3, _EXPONENTS))
    for part in spans(len(values)):
        mantissa, exponent = np.frexp(values[part].astype(np.float64))
        exponent += 1074
        for place, bits in enumerate((17, 18, 18)):
            mantissa *= 1 << bits
            whole = np.trunc(mantissa)
            mantissa -= whole
            total[place] += np.bincount(exponent, whole, _EXPONENTS)
    return total.reshape(-1)


def from_digits(total: np.ndarray) -> float:
    """The correctly rounded value of summed `digits`."""
    table = total.reshape(3, _EXPONENTS)
    place, exponent = np.nonzero(table)
    return math.fsum(np.ldexp(table[place, exponent], exponent - 1074 - 17 - 18 * place))


def exact_sum(values: np.ndarray, comm: Comm) -> float:
    """The correctly rounded sum of all ranks' values."""
    return from_digits(comm.allreduce(digits(values)))
