"""The data of a run: loaded or generated as its config says, with some of it held out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Dataset, Description, Reserve
from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.data.rows import dense, n_stored, subset
from mca_mpi.data.synthetic import generate
from mca_mpi.errors import InputError
from mca_mpi.mca.params import FitState, Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.suitability import refuse_unsuited
from mca_mpi.parallel import Comm, together
from mca_mpi.parts.noise import Moments
from mca_mpi.store.model import Model
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.resources import fit_bytes, has_room
from mca_mpi.workflows.train import holdout

VALIDATION_PATCHES = 5_000
_STORED_ROWS, _STORED_HELD = 100, 1_000
# Not the run's seed, so that runs with different seeds are scored on the same patches.
_VALIDATION_SEED = 0x76616C6964


def load_dataset(config: dict[str, Any], inputs: Sequence[str], comm: Comm, **how: Any) -> Dataset:
    """`how` is as for `load`. It has its facts, unless it is to be read only a few times."""
    settings, kind = Settings.from_options(config), config.get("generated")
    if kind and not inputs:
        dataset = generate(kind, config, comm, how.get("reserve"))
    else:
        dataset = load(
            inputs, DataOptions.from_options(config), comm, missing=settings.missing, **how
        )
    if not how.get("few_passes"):
        dataset = replace(dataset, facts=dataset.known(comm, how.get("outliers", False)))
    name = ", ".join(inputs[:3]) or "the preset's data"
    with together(comm):
        refuse_unsuited(dataset.rows, settings, name, dataset.start, dataset.facts)
    return dataset


def _beside_the_rest(comm: Comm, most: int | None, others: int = 0) -> Reserve:
    return lambda demand: has_room(demand, others, comm, most)


def reload_dataset(model: Model, comm: Comm, n_rows: int) -> Dataset:
    """A run's own data again: up to `n_rows` evenly spaced rows. Collective."""
    if "inputs" not in model.config:
        raise InputError("this model was fitted in Python, so it does not know where its data is")
    how = {"compact": True, "reserve": _beside_the_rest(comm, None)}
    dataset = load_dataset(model.config, model.config["inputs"], comm, **how)
    if dataset.known(comm).fingerprint != model.fingerprint:
        source = ", ".join(model.config["inputs"][:3]) or "the preset's data"
        raise InputError(f"{source} no longer gives the data that the run learnt from")
    n_rows = min(n_rows, dataset.n_total)
    with together(comm):
        rows = dense(dataset.rows[holdout.spaced_mask(dataset, n_rows)])
    return replace(dataset, rows=rows, facts=None, start=comm.sum_before(len(rows)), n_total=n_rows)


def split_validation(
    dataset: Dataset, whole: Shard, config: dict[str, Any], call: Call
) -> tuple[Shard, Shard | None, np.ndarray | slice]:
    """The training rows, the held-out ones or None, and which of this rank's rows the first are."""
    rows, source, about = dataset.rows, config["validation"], dataset.description
    comm, threads, settings = call.comm, call.hardware.threads, Settings.from_options(config)
    if source is None:
        return whole, None, slice(None)
    if holdout.validation_fraction(source):
        held, kept = holdout.choose(dataset, config, call)
        learnt, others = (Shard.of(subset(rows, it), comm, whole.missing) for it in (kept, held))
        return learnt, others, kept
    options = config | {"patches": VALIDATION_PATCHES, "seed": _VALIDATION_SEED, "exclude": []}
    n_rows, width = rows.shape
    needed = 2 * fit_bytes(n_rows, width, settings, threads, n_stored(rows))  # two E-steps
    how = {"compact": True, "reserve": _beside_the_rest(comm, call["max_memory"], needed)}
    other = load_dataset(options, [source], comm, threads=threads, stored=about, **how)
    if other.rows.shape[1] != width:
        raise InputError(
            f"--validation {source} has {other.rows.shape[1]} values a row, "
            f"but the data has {width}"
        )
    return whole, Shard.of(other.rows, comm, whole.missing, other.facts), slice(None)


def new_model(
    config: dict[str, Any],
    shard: Shard,
    held_out: Shard | None,
    about: Description,
    digest: str,
    comm: Comm,
) -> Model:
    """Collective. What a model file remembers of the data, with an empty state for the fit's."""
    settings, ones = Settings.from_options(config), np.ones(shard.n_features)
    parts = (
        settings.prior.start(1),
        settings.rule(),
        settings.noise.start(Moments(ones, ones, ones)),
    )
    nothing = Params(np.zeros((0, shard.n_features), np.float32), *parts)
    other = held_out and held_out.facts.fingerprint
    state, config = FitState(nothing, (), np.zeros(0)), config | {"validation_fingerprint": other}
    rows, kept = (
        shard.spaced(_STORED_ROWS, comm),
        held_out.spaced(_STORED_HELD, comm) if held_out else None,
    )
    return Model(
        state, config, about, rows, shard.n_total, digest, config["iterations"], validation=kept
    )
