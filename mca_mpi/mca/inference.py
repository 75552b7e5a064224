"""Apply a model to rows. Local work: no collectives."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from mca_mpi.mca.packed import Packed, unit_scale
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import largest_magnitude
from mca_mpi.mca.tile import Tile, make_tiles
from mca_mpi.parallel.threads import share_out


@dataclass(frozen=True)
class Inference:
    """What was not wanted has no columns."""

    evidence: np.ndarray
    """(n,): L_n."""
    marginals: np.ndarray
    """(n, H): q(s_h = 1)."""
    means: np.ndarray
    """(n, D): the posterior mean of the noise-free point."""
    candidates: np.ndarray
    """(n, H′), ascending."""
    states: np.ndarray
    """(n, K, γ): the units of the K most probable states, padded with −1."""
    log_probabilities: np.ndarray
    """(n, K): their log q."""


def infer(
    rows: np.ndarray,
    params: Params,
    settings: Settings,
    *,
    threads: int = 1,
    wanted: Collection[str] = ("marginals",),
    n_states: int = 0,
    missing: bool = False,
    candidates: np.ndarray | None = None,
) -> Inference:
    """The truncated posterior of rows (n, D). A row's result does not depend on the others.

    `wanted` may hold "marginals", "means" and "candidates". With `missing`, NaN marks the values
    that were not observed. `candidates` (n, H′) replace those of the selection.
    """
    rows = np.asarray(rows, np.float32)
    (n, n_features), n_units = rows.shape, settings.n_units
    if params.weights.shape != (n_units, n_features):
        raise ValueError(f"W is {params.weights.shape}, not {n_units} units by {n_features} values")
    largest = max(largest_magnitude(rows), largest_magnitude(params.weights), params.sigma)
    model = Packed(settings, n_features, unit_scale(largest))
    model.update(params)
    n_states = min(n_states, 1 + n_units + len(model.states))
    result = Inference(
        np.empty(n),
        np.empty((n, n_units * ("marginals" in wanted)), np.float32),
        np.empty((n, n_features * ("means" in wanted)), np.float32),
        np.empty((n, settings.n_candidates * ("candidates" in wanted)), np.int32),
        np.empty((n, n_states, settings.max_active), np.int32),
        np.empty((n, n_states)),
    )

    def work(tile: Tile, part: slice) -> None:
        tile.evaluate(rows[part], None if candidates is None else candidates[part])
        result.evidence[part] = tile.evidence()
        if "marginals" in wanted:
            result.marginals[part] = tile.marginals()[:, :n_units]
        if "means" in wanted:
            result.means[part] = tile.means()
        if "candidates" in wanted:
            result.candidates[part] = tile.candidates[: tile.n]
        if n_states:
            result.states[part], result.log_probabilities[part] = tile.top_states(n_states)

    tiles = make_tiles(model, n, threads, missing)
    share_out(tiles, n, tiles[0].size, work)
    return result


def warm_up(settings: Settings, n_features: int = 512, missing: bool = False) -> None:
    """Compile, or load from the cache, what `infer` calls for rows of this length."""
    small = replace(settings, n_units=settings.n_candidates)
    params = Params(np.ones((small.n_units, n_features), np.float32), 1.0, np.asarray(0.5))
    infer(params.weights[:1], params, small, wanted=("marginals", "means"), missing=missing)
