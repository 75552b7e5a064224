"""Whether causes come back in other fits: their likeness, and refits to halves of the rows."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mca_mpi.data.rows import blocks, subset
from mca_mpi.errors import InputError
from mca_mpi.mca import em
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.params import DEAD_USAGE, Params
from mca_mpi.mca.search.graded.sample import products
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm, on_root
from mca_mpi.parallel.sums import column_sums
from mca_mpi.parallel.workers import Workers

FEWEST_ROWS = 10
MOST_COPIED_VALUES = 1 << 24
"""Data of up to so many values, or non-zeros, is copied to every rank."""
_SWITCHED_OFF = 1e-8  # a probability
_NEARLY_ALWAYS = 0.9
"""A unit that is on in more of the rows than this is by degrees a background."""
_ROUNDING = 1e-6  # of a float32 field, as a share of its length
_HALVES, _STARTS = 0x68616C, 0x737461  # streams of random numbers


class Causes(NamedTuple):
    """A model's used units, as far as `likeness` needs them."""

    fields: np.ndarray
    """(K, D): what each typically adds to a row without causes."""
    presence: np.ndarray
    """(K,): the share of the rows in which it is on."""
    negative_shares: np.ndarray
    """(K,): of its amplitudes. Where there are any, a field and its negative are one cause."""
    variances: np.ndarray
    """(D,): of each column's noise, up to a factor."""

    @classmethod
    def of(cls, params: Params, presence: np.ndarray, used: np.ndarray) -> Self:
        """`presence` is (H,), and `used` a mask (H,)."""
        fields, presence = (params.alone() - params.resting)[used].astype(float), presence[used]
        if params.noise.is_positive():  # the variance of counts goes with their mean
            variances = params.resting + (presence[:, None] * fields).sum(axis=0)
        else:
            variances = np.nan_to_num(np.square(params.noise.levels(params.n_features)), nan=1)
        return cls(fields, presence, params.prior.negative_shares(params.n_units)[used], variances)


def _own_directions(causes: Causes, scales: np.ndarray) -> np.ndarray:
    """Each field at right angles to the mean of the others, and of length 1; 0 if nothing is left.

    A background is itself what all rows share, so it counts among its own others.
    """
    fields = causes.fields * scales
    means = fields * (causes.presence * (1 - 2 * causes.negative_shares))[:, None]
    as_cause = np.clip((1 - causes.presence) / (1 - _NEARLY_ALWAYS), 0, 1)
    shared = _normalised(means.sum(axis=0) - as_cause[:, None] * means, _lengths(means))
    return _normalised(fields - shared * (fields * shared).sum(axis=1)[:, None], _lengths(fields))


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(rows).sum(axis=1, keepdims=True))


def _normalised(rows: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Of length 1, or 0 if they are just the rounding of vectors that were `before` long."""
    lengths = _lengths(rows)
    return rows / np.where(lengths > _ROUNDING * before, lengths, np.inf)


def likeness(one: Causes, other: Causes) -> np.ndarray:
    """(K, K′), from −1 to 1: the cosines of what sets each cause apart within its own model.

    Each column is in units of its noise.
    """
    scales = 1 / np.sqrt(np.maximum(one.variances + other.variances, 1e-200))
    cosines = products(_own_directions(one, scales), _own_directions(other, scales)).clip(-1, 1)
    either_sign = (one.negative_shares[:, None] > 0) | (other.negative_shares > 0)
    return np.where(either_sign, np.abs(cosines), cosines)


def check_enough_rows(n_rows: int) -> None:
    if n_rows < FEWEST_ROWS:
        raise InputError(
            f"--replicates fits halves of the rows, and {n_rows} are too few: it needs at least "
            f"{FEWEST_ROWS}"
        )


def stability(
    shard: Shard, settings: Settings, params: Params, count: int, comm: Comm, hardware: Hardware
) -> np.ndarray:
    """Collective. (H,), from 0 to 1: how well each cause comes back in `count` refits.

    Refits come in pairs, on the two halves of a random split, so an odd `count` is rounded up. A
    refit shares rows with the model and may repeat the noise that it fitted; the two of a pair
    share none.
    """
    if count < 1:
        raise InputError(f"--replicates must be at least 1, not {count}")
    check_enough_rows(shard.n_total)
    usage = _usage(shard, settings, params, comm, hardware)
    used = (usage >= DEAD_USAGE) & (params.probabilities > _SWITCHED_OFF)
    found = np.zeros(params.n_units)
    if used.any():
        causes = Causes.of(params, usage / shard.n_total, used)
        # A fresh start has no given values to hold.
        fresh = replace(settings.for_units(int(used.sum())), freeze=())
        refits = _refits(shard, fresh, count + count % 2, comm, hardware)
        pairs = zip(refits[::2], refits[1::2], strict=True)
        agreement = np.mean([_agreement(causes, *pair) for pair in pairs], axis=0)
        chance = 1 / math.sqrt(shard.n_features + 1)  # about the cosine of two random directions
        found[used] = np.maximum(agreement - chance, 0) / (1 - chance)
    return found


def _usage(
    shard: Shard, settings: Settings, params: Params, comm: Comm, hardware: Hardware
) -> np.ndarray:
    """Collective. (H,): Σ_n q(s_h = 1) over all rows."""
    on_root(comm, lambda: warm_up(params, settings, shard.missing))
    usage, wanted = np.zeros(params.n_units), Wanted(marginals=True)
    for _, block in blocks(shard.rows, comm):
        found = infer(block, params, settings, wanted, hardware.threads, shard.missing)
        usage += column_sums(found.marginals, shard.n_total, 1.0)
    return comm.allreduce(usage)


def _agreement(causes: Causes, first: Causes | None, second: Causes | None) -> np.ndarray:
    """(K,): the least likeness among a cause and its partners in two refits; 0 without them."""
    from scipy.optimize import linear_sum_assignment

    least = np.ones(len(causes.fields))
    if first is None or second is None:
        return 0 * least
    partners = np.zeros((2, len(least)), int)
    for refit, partner in zip((first, second), partners, strict=True):
        table, alike = likeness(causes, refit).clip(0), np.zeros(len(least))
        own, theirs = linear_sum_assignment(np.square(table), maximize=True)
        partner[own], alike[own] = theirs, table[own, theirs]
        least = np.minimum(least, alike)
    return np.minimum(least, likeness(first, second)[partners[0], partners[1]].clip(0))


def _refits(
    shard: Shard, settings: Settings, count: int, comm: Comm, hardware: Hardware
) -> list[Causes | None]:
    """Collective. Ranks share out the refits of small data, and do each of large data together.

    The result is the same either way. A sample of large data would lose its rare causes.
    """
    whole = _copied(shard, comm) if hardware.device == "cpu" else None
    if whole is None:
        return [_refit(shard, settings, number, comm, hardware) for number in range(count)]
    on_root(comm, lambda: em.compile_kernels(settings, shard.n_features, shard.missing))
    return Workers(comm).map(lambda it: _refit(whole, settings, it, Comm(), hardware), count)


def _copied(shard: Shard, comm: Comm) -> Shard | None:
    """Collective. All rows on each of several ranks, if they are in memory and few enough."""
    if comm.size == 1 or shard.rows.on_disk:
        return None
    n_values = shard.rows.n_stored or shard.n_rows * shard.n_features
    if sum(comm.allgather(n_values)) > MOST_COPIED_VALUES:
        return None
    return Shard.of(shard.sample(shard.n_total, comm), Comm(), shard.missing)


def _refit(
    shard: Shard, settings: Settings, number: int, comm: Comm, hardware: Hardware
) -> Causes | None:
    """Collective. The causes of one half of a split, or None if it has none."""
    split, side = divmod(number, 2)
    sides = np.random.default_rng([settings.seed, _HALVES, split]).permutation(shard.n_total) % 2
    mine = sides[shard.start : shard.start + shard.n_rows] == side
    half = Shard.of(subset(shard.rows, mine), comm, shard.missing)
    if not half.largest:
        return None
    seed = int(np.random.default_rng([settings.seed, _STARTS, number]).integers(1 << 31))
    state = em.fit(half, replace(settings, seed=seed), comm, hardware=hardware)
    used = (state.usage >= DEAD_USAGE) & (state.params.probabilities > _SWITCHED_OFF)
    return Causes.of(state.params, state.usage / half.n_total, used) if used.any() else None
