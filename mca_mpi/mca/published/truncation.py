"""How much of a point's posterior the truncated set K_n holds."""

import math
from dataclasses import replace

import numpy as np

from mca_mpi.data.rows import RowSource
from mca_mpi.mca.method import Posterior, Wanted
from mca_mpi.mca.params import Params
from mca_mpi.mca.published.cpu.engine import CpuEngine
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard

EXACT_UNITS = 16
_MORE_CANDIDATES, _MORE_ACTIVE = 4, 4
_LIKELIEST = 12
_MOST_STATES = 1 << 17


def wider_search(settings: Settings) -> Settings:
    """Every state of a small model. Otherwise more candidates and larger states, within reason."""
    n_units = settings.n_units
    if settings.method == "search":
        count = n_units if n_units <= EXACT_UNITS else _LIKELIEST
        published = {"method": "published", "candidates": count, "max_active": count}
        return settings.for_inference(published)
    if n_units <= EXACT_UNITS:
        return replace(settings, n_candidates=n_units, max_active=n_units)
    for more in range(_MORE_CANDIDATES, 0, -1):
        count = min(n_units, settings.n_candidates + more)
        for depth in range(min(count, settings.max_active + _MORE_ACTIVE), 0, -1):
            n_states = sum(math.comb(count, k) for k in range(2, depth + 1))
            if depth >= settings.max_active and n_states <= max(
                _MOST_STATES, min(8 * settings.n_multi_states, 8 * _MOST_STATES)
            ):
                return replace(settings, n_candidates=count, max_active=depth)
    return settings


def describe_search(wide: Settings) -> str:
    if wide.max_active == wide.n_units:
        return "exact enumeration"
    return f"a wider search (H′ = {wide.n_candidates}, γ = {wide.max_active})"


def log_mass_held(
    rows: RowSource, params: Params, settings: Settings, threads: int = 1
) -> np.ndarray:
    """(n,): the log of K_n's share of the mass of `wider_search`, whose states include K_n's.

    Against enumeration it is exact. Otherwise it is an upper bound.
    """
    wide, shard = wider_search(settings), Shard.alone(rows, params, settings.missing)

    def under(search: Settings, candidates: np.ndarray | None = None) -> Posterior:
        engine = CpuEngine(shard, search, threads, candidates)
        return engine.evaluate(params, Wanted(candidates=True))

    own = under(settings)
    # The further places go first to the units of a greedy explanation, then to the runners-up.
    depth = wide.max_active
    rankings = [
        replace(wide, selection="greedy", n_candidates=depth, greedy_rounds=depth),
        replace(wide, selection="greedy", greedy_rounds=depth),
    ]
    priority = np.zeros((shard.n_rows, settings.n_units), np.int8)
    for level, ranking in zip((2, 1), rankings, strict=True):
        found = under(replace(ranking, max_active=1)).candidates
        priority[np.arange(shard.n_rows)[:, None], found] += level
    np.put_along_axis(priority, own.candidates, 4, axis=1)
    candidates = np.concatenate(
        [
            np.argsort(-block, axis=1, kind="stable")[:, : wide.n_candidates].astype(np.int32)
            for block in np.array_split(priority, 1 + shard.n_rows // 4096)
        ]
    )
    return np.minimum(own.evidence - under(wide, candidates).evidence, 0)


def log_mass_listed(
    rows: RowSource, params: Params, own: Posterior, wide: Settings, threads: int = 1
) -> np.ndarray:
    """The same for the states that `own` lists, against them and any set of likely units."""
    candidates = np.argsort(-own.marginals, axis=1, kind="stable")[:, : wide.n_candidates]
    shard = Shard.alone(rows, params, wide.missing)
    inside = CpuEngine(shard, wide, threads, candidates).evaluate(params).evidence - own.evidence
    is_candidate = np.zeros((len(candidates), params.n_units + 1), bool)
    np.put_along_axis(is_candidate, candidates, True, axis=1)
    is_candidate[:, -1] = True  # the padding of a state
    within = is_candidate[np.arange(len(candidates))[:, None, None], own.states].all(axis=2)
    within |= (own.states >= 0).sum(axis=2) == 1
    outside = np.logaddexp.reduce(np.where(within, -np.inf, own.log_probabilities), axis=1)
    return np.minimum(-np.logaddexp(inside, outside), 0)
