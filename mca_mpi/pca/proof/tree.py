"""Branch and bound: has any support of at most K columns an eigenvalue above a level t?

Let N be C off the diagonal, with row and column j divided by √(t − C_jj). A support exceeds t just
if its block of N has an eigenvalue above 1. Taking column i into the support leaves a question of
the same form about the others, by a Schur complement: N_jk + N_ij N_ik, with row and column j
divided by √(1 − N_ij²). So every node is such a matrix of links, and the number of columns that may
still be taken.

Two bounds close a node. Gershgorin's is the largest sum of a row's magnitudes. Wolkowicz and
Styan's, for m columns, is the root of (m − 1) / m times the sum of the squares. Both take only the
m − 1 largest entries of each row.
"""

from typing import NamedTuple

import numpy as np

from mca_mpi.compiled.jit import unwrapped, unwrapped_kernel

CLOSED, PAUSED, EXCEEDED = range(3)
_TIE = 1e-9


class Tree(NamedTuple):
    """A walk in depth, which can be paused. The first five hold a node for each depth."""

    links: np.ndarray
    """(K, n²): a matrix with rows of `strides[depth]` values, of which `sizes[depth]` count."""
    strides: np.ndarray
    sizes: np.ndarray
    columns: np.ndarray
    """(K, n): what each row of `links` stands for."""
    exceeds: np.ndarray
    """(K, n): whether that column and those taken already exceed the level."""
    taken: np.ndarray
    scratch: np.ndarray
    """(K + 3, n)."""
    place: np.ndarray
    """The depth, and the number of nodes made near the root."""

    def support(self) -> np.ndarray:
        """After `EXCEEDED`."""
        return np.sort(self.taken[: self.place[0]])


def new_tree(links: np.ndarray, k: int) -> Tree:
    n = len(links)
    k = min(k, n)
    tree = Tree(
        links=np.empty((k, n * n)),
        strides=np.full(k, n),
        sizes=np.full(k, n),
        columns=np.tile(np.arange(n), (k, 1)),
        exceeds=np.zeros((k, n), bool),
        taken=np.zeros(k, int),
        scratch=np.empty((k + 3, n)),
        place=np.zeros(2, int),
    )
    tree.links[0] = links.ravel()
    return tree


@unwrapped
def _remove(tree: Tree, depth: int, row: int) -> None:
    """The last column takes the place of this one."""
    links, stride, last = tree.links[depth], tree.strides[depth], tree.sizes[depth] - 1
    for j in range(last):
        links[row * stride + j] = links[j * stride + row] = links[last * stride + j]
    links[row * stride + row] = 0
    tree.columns[depth, row] = tree.columns[depth, last]
    tree.exceeds[depth, row] = tree.exceeds[depth, last]
    tree.sizes[depth] = last


@unwrapped
def _take(tree: Tree, depth: int, row: int, descend: bool) -> None:
    """Move a column from the node to the support, and make the node below."""
    links, stride, n = tree.links[depth], tree.strides[depth], tree.sizes[depth] - 1
    border, factor, exceeded = tree.scratch[0], tree.scratch[1], tree.exceeds[depth, row]
    has_links = depth + 1 < len(tree.taken)
    tree.taken[depth] = tree.columns[depth, row]
    if not has_links:
        tree.columns[depth, row] = tree.columns[depth, n]
        tree.exceeds[depth, row] = tree.exceeds[depth, n]
        tree.sizes[depth] = n
        return
    for j in range(n + 1):
        border[j] = links[row * stride + j]
    border[row] = border[n]
    _remove(tree, depth, row)
    tree.strides[depth + 1] = tree.sizes[depth + 1] = n if descend else 0
    for j in range(n):
        beyond = exceeded or tree.exceeds[depth, j] or border[j] ** 2 >= 1
        tree.columns[depth + 1, j], tree.exceeds[depth + 1, j] = tree.columns[depth, j], beyond
        factor[j] = 0.0 if beyond else 1 / np.sqrt(1 - border[j] ** 2)
    for j in range(n if descend and depth + 2 < len(tree.taken) else 0):
        old, new = links[j * stride :], tree.links[depth + 1, j * n :]
        own_link, own_factor = border[j], factor[j]
        for i in range(n):
            new[i] = (old[i] + own_link * border[i]) * (own_factor * factor[i])
        new[j] = 0


@unwrapped
def _row_sums(tree: Tree, depth: int, count: int) -> None:
    """Of each row's `count` largest links: the squares in scratch row 0, the magnitudes in 1."""
    links, stride, n = tree.links[depth], tree.strides[depth], tree.sizes[depth]
    squares, magnitudes, passing = tree.scratch[0], tree.scratch[1], tree.scratch[2]
    tree.scratch[: count + 3, :n] = 0
    # An insertion sort for all rows at once, which has no branch and so runs in vectors.
    for j in range(n):
        row = links[j * stride :]
        for i in range(n):
            passing[i] = abs(row[i])
        for rank in range(min(count, j + 1)):
            top = tree.scratch[3 + rank]
            for i in range(n):
                held, new = top[i], passing[i]
                top[i] = held if held > new else new
                passing[i] = new if held > new else held
    for rank in range(count):
        for i in range(n):
            squares[i] += tree.scratch[3 + rank, i] ** 2
            magnitudes[i] += tree.scratch[3 + rank, i]


@unwrapped
def _largest_sum(values: np.ndarray, n: int, count: int, top: np.ndarray) -> float:
    """Of `count` of the first n values, none negative. They are left in `top`, largest first."""
    top[:count] = 0
    for i in range(n):
        if values[i] > top[count - 1]:
            rank = count - 1
            while rank and top[rank - 1] < values[i]:
                top[rank] = top[rank - 1]
                rank -= 1
            top[rank] = values[i]
    total = 0.0
    for rank in range(count):
        total += top[rank]
    return total


@unwrapped
def _all_fit(tree: Tree, depth: int) -> bool:
    """Whether even all the node's columns stay below the level: I − N has a Cholesky factor."""
    links, stride, n = tree.links[depth], tree.strides[depth], tree.sizes[depth]
    factor = tree.links[depth + 1]
    for i in range(n):
        for j in range(i + 1):
            rest = (i == j) - links[i * stride + j]
            for k in range(j):
                rest -= factor[i * n + k] * factor[j * n + k]
            if i == j and not rest > 0:
                return False
            factor[i * n + j] = np.sqrt(rest) if i == j else rest / factor[j * n + j]
    return True


@unwrapped
def _branch(tree: Tree, depth: int) -> int:
    """Drop the columns that the bounds rule out. The row to branch on, or -1 if none is left."""
    for row in range(tree.sizes[depth]):
        if tree.exceeds[depth, row]:
            return row
    squares, magnitudes, top = tree.scratch[0], tree.scratch[1], tree.scratch[2]
    n = 0
    while n != tree.sizes[depth]:
        n = tree.sizes[depth]
        m = min(len(tree.taken) - depth, n)
        if m < 2:
            return -1
        _row_sums(tree, depth, m - 1)
        spare = _largest_sum(squares, n, m, top) - m / (m - 1)
        least = top[m - 1] - spare  # for a column that takes the place of the m-th best
        if spare < 0 or _largest_sum(magnitudes, n, 1, top) < 1:
            return -1
        for row in range(n - 1, -1, -1):
            if squares[row] < least:
                _remove(tree, depth, row)
    if n <= 2 * min(len(tree.taken) - depth, n) and _all_fit(tree, depth):
        return -1
    best = 0
    for row in range(n):
        if squares[row] > squares[best] * (1 + _TIE):
            best = row
    return best


@unwrapped_kernel
def advance(tree: Tree, worker: int, n_workers: int, work: int) -> int:
    """Walk on until the tree is closed, a support exceeds the level, or `work` is done.

    All workers make the same nodes near the root, and take turns at the subtrees below those.
    """
    k = len(tree.taken)
    shared = min(3, max(1, (k + 1) // 4))
    while work > 0:
        depth = tree.place[0]
        if depth < 0:
            return CLOSED
        row = -1
        if depth < k:
            work -= 100 + tree.sizes[depth] ** 2 * (k - depth - 1)
            row = _branch(tree, depth)
        if row < 0:
            tree.place[0] -= 1
            continue
        tree.place[1] += depth < shared
        exceeded = tree.exceeds[depth, row]
        _take(tree, depth, row, depth + 1 != shared or tree.place[1] % n_workers == worker)
        tree.place[0] += 1
        if exceeded:
            return EXCEEDED
    return PAUSED
