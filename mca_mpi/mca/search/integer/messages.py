"""Rows of integers between ranks, in as few bytes as their values need.

A message is a run of records, each of which is added to one row of a table. A row of zeros has
none. A record names its row, and then gives each block of values as many planes of four bits as
the largest of them needs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from mca_mpi.compiled.jit import Function, kernel, unwrapped, variant
from mca_mpi.compiled.lines import INTS, fill, load, store, total
from mca_mpi.compiled.vector import aligned_zeros
from mca_mpi.mca.search.integer import sums
from mca_mpi.parallel.comm import Transfer
from mca_mpi.parallel.shares import Level, Shares

_LINES = 8
"""Of a block. Four bits of each fill one line."""
_BLOCK = _LINES * INTS
_HEAD = 3
"""A record's row; 1 if a value is negative; and the bits by which the values are shifted."""
_LOW_BITS = 27
"""A larger value takes two records."""


def _scratch(table: np.ndarray) -> np.ndarray:
    """Two rows of whole blocks."""
    return aligned_zeros((2, -(-table.shape[-1] // _BLOCK) * _BLOCK), np.int32)


def _room(table: np.ndarray) -> np.ndarray:
    """For the longest message of its rows. Memory that is never touched costs nothing."""
    return np.empty(2 * (table.size + table.size // table.shape[-1] * (_BLOCK + _HEAD)), np.int32)


@unwrapped
def _put(values: np.ndarray, row: int, shift: int, out: np.ndarray, at: int) -> int:
    """Write a record of `values`, int32 and padded with zeros, at `at`. Returns where it ends."""
    bits = fill(0)
    for d in range(0, len(values), INTS):
        bits = bits | load(values, d)
    signed = np.int32(total(bits >> 31) != 0)
    if not signed and not total(bits):
        return at
    out[at], out[at + 1], out[at + 2] = row, signed, shift
    at += _HEAD
    for d in range(0, len(values), _BLOCK):
        left, start = fill(0), at
        for i in range(_LINES):  # the sign goes to the lowest bit
            line = load(values, d + i * INTS)
            line = (line << signed) ^ (line >> 31)
            store(values, d + i * INTS, line)
            left = left | line
        at, place = at + 1, np.int32(0)
        while total(left >> place):
            plane = fill(0)
            for i in range(_LINES):
                plane = plane | ((load(values, d + i * INTS) >> place) & 15) << 4 * i
            store(out, at, plane)
            at, place = at + INTS, np.int32(place + 4)
        out[start] = place
    return at


@unwrapped
def _take(message: np.ndarray, at: int, values: np.ndarray) -> int:
    """The inverse of `_put`."""
    signed, at = message[at + 1], at + _HEAD
    for d in range(0, len(values), _BLOCK):
        for i in range(_LINES):
            store(values, d + i * INTS, fill(0))
        n_bits, at = message[at], at + 1
        for place in range(0, n_bits, 4):
            plane, at = load(message, at), at + INTS
            for i in range(_LINES):
                bits = ((plane >> 4 * i) & 15) << place
                store(values, d + i * INTS, load(values, d + i * INTS) | bits)
        for i in range(_LINES):
            line = load(values, d + i * INTS)
            store(values, d + i * INTS, (line >> signed) ^ (fill(0) - (line & signed)))
    return at


@unwrapped
def _move_row(source: np.ndarray, row: int, values: np.ndarray, out: np.ndarray, at: int) -> int:
    """Write the records of a row of any integers, and zero it. `values` is scratch."""
    for shift in (0, _LOW_BITS):
        left = 0
        for d in range(len(source)):
            low = np.int64(source[d]) << 64 - _LOW_BITS >> 64 - _LOW_BITS
            values[d], source[d] = low, (source[d] - low) >> _LOW_BITS
            left |= source[d]
        at = _put(values, row, shift, out, at)
        if not left:
            break
    return at


@cache
def _encoder(dtype: np.dtype) -> Function:
    def encode(table: np.ndarray, first: int, values: np.ndarray, out: np.ndarray) -> int:
        at = 0
        for row in range(len(table)):
            at = _move_row(table[row], first + row, values, out, at)
        return at

    return variant(encode, dtype)


@cache
def _decoder(dtype: np.dtype) -> Function:
    def decode(message: np.ndarray, values: np.ndarray, table: np.ndarray) -> None:
        at = 0
        while at < len(message):
            row, shift = table[message[at]], message[at + 2]
            at = _take(message, at, values)
            for d in range(len(row)):
                row[d] += np.int64(values[d]) << _LOW_BITS if shift else values[d]

    return variant(decode, dtype)


def encoded(table: np.ndarray, first: int = 0) -> np.ndarray:
    """A message of these rows, which are left zeroed. They are numbered from `first`."""
    out = _room(table)
    return out[: _encoder(table.dtype)(table, first, _scratch(table)[0], out)]


def add(message: np.ndarray, table: np.ndarray) -> None:
    """The rows of a C-contiguous `table` lie along its last axis."""
    _decoder(table.dtype)(message, _scratch(table)[0], table.reshape(-1, table.shape[-1]))


@contextmanager
def rewriting(table: np.ndarray, shares: Shares) -> Iterator[np.ndarray]:
    """Collective. Gives room for this rank's rows of the table anew. Only their changes travel."""
    if not shares.levels:
        yield table
        return
    own = np.zeros_like(table[shares.mine])
    yield own
    own -= table[shares.mine]
    add(shares.concatenated(encoded(own, shares.mine.start)), table)


@kernel
def _encode_sums(
    packed: sums.Packed, totals: np.ndarray, bounds: np.ndarray, values: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Move the sums between each two `bounds` to a message of their own. Returns the lengths."""
    n_features, lengths, at = totals.shape[2], np.empty(len(bounds) - 1, np.int64), 0
    for part in range(len(lengths)):
        start = at
        for row in range(bounds[part], bounds[part + 1]):
            if packed.is_drained[row]:
                sums.drain_row(packed, row, totals[row, 0], totals[row, 1])
                packed.is_drained[row] = False
                for i in range(2):
                    at = _move_row(totals[row, i], 2 * row + i, values[i], out, at)
            elif packed.loads[row]:  # its totals are zero, and need not be fetched
                sums.unpack_row(packed, row, n_features, values)
                for i in range(2):
                    at = _put(values[i], 2 * row + i, 0, out, at)
        lengths[part] = at - start
    return lengths


def send(packed: sums.Packed, totals: np.ndarray, shares: Shares) -> Transfer:
    """Collective. Start every rank's sums, packed or drained, on the last leg to their owners."""

    def start(level: Level) -> Transfer:
        out = _room(totals[level.bounds[0] : level.bounds[-1]])
        lengths = _encode_sums(packed, totals, level.bounds, _scratch(totals), out)
        return level.comm.start_exchange(out, lengths)

    for level in shares.levels[:-1]:
        add(start(level).result(), totals)
        packed.is_drained[level.mine] = True
    return start(shares.levels[-1])


def spread(totals: np.ndarray, shares: Shares) -> None:
    """Collective. Give every rank all the totals, of which it has its share."""
    if shares.levels:
        width, mine = totals.shape[2], shares.mine
        message = encoded(totals[mine].reshape(-1, width), 2 * mine.start)
        add(shares.concatenated(message), totals)


def warm_up() -> None:
    """Compile what only several ranks call."""
    packed, totals = sums.make_packed(1, INTS, np.zeros(1, bool)), np.zeros((1, 2, 1), np.int64)
    _encode_sums(packed, totals, np.arange(2), _scratch(totals), _room(totals))
    for table in (totals[0], np.zeros((1, 1), np.int16)):
        add(encoded(table), table)
