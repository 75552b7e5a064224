"""The units that a user names: known causes, and a background for each batch."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mca_mpi.data.annotations.references import References
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Pinned, Shard
from mca_mpi.parallel import Comm

_PARTS = {"amplitudes": "graded", "combine": "sum"}
_MOST_GROUPS = 200


def with_their_parts(given: Mapping[str, Any], option: str) -> dict[str, Any]:
    """The options, with the parts that `--known` or `--groups` needs."""
    for name, needed in _PARTS.items():
        if given.get(name, needed) != needed:
            raise InputError(f"{option} is built only for --{name} {needed}")
    return _PARTS | dict(given)


def pin(
    shard: Shard,
    known: References | None,
    labels: Sequence[str] | np.ndarray | None,
    settings: Settings,
    comm: Comm,
) -> tuple[Shard, dict[str, Any]]:
    """Collective. `labels` are those of this rank's rows. Also returns what a config keeps."""
    if known is None and labels is None:
        return shard, {}
    fields, names = (
        (known.fields, [*known.names]) if known else (np.zeros((0, shard.n_features)), [])
    )
    if fields.min(initial=0) < 0 and settings.noise.is_positive():
        raise InputError("--known has negative weights, which counts cannot")
    groups = np.zeros(0, int)
    if labels is not None:
        batches, groups = np.unique(np.concatenate(comm.allgather(labels)), return_inverse=True)
        if not batches[0]:
            raise InputError(f"--groups: {(groups == 0).sum():,} row(s) have no label")
        if len(batches) > _MOST_GROUPS:
            raise InputError(f"--groups names {len(batches):,} batches, and takes {_MOST_GROUPS}")
        names += [f"background_{it}" for it in batches]
    if not settings.is_auto and settings.n_units < len(names):
        raise InputError(
            f"--units is {settings.n_units}, but the known causes and the batches' backgrounds are "
            f"{len(names)} already"
        )
    pinned = Pinned(fields.astype(np.float32), groups.astype(np.int32), len(names))
    digest = hashlib.sha256(pinned.known.tobytes() + pinned.groups.tobytes()).hexdigest()[:32]
    return replace(shard, pinned=pinned), {"pinned_names": names, "pinned_digest": digest}
