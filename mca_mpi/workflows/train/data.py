"""The data of a run: loaded or generated as its config says, with some of it held out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Dataset, Description, Reserve
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.data.rows import RowSource, dense, subset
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
    """`how` is as for `load`."""
    settings, kind = Settings.from_options(config), config.get("generated")
    if kind and not inputs:
        dataset = generate(kind, config, comm, how.get("reserve"))
    else:
        dataset = load(
            inputs, DataOptions.from_options(config), comm, missing=settings.missing, **how
        )
    with together(comm):
        refuse_unsuited(
            dataset.rows, settings, ", ".join(inputs[:3]) or "the preset's data", dataset.start
        )
    return dataset


def _beside_the_rest(comm: Comm, most: int | None, others: int = 0) -> Reserve:
    return lambda demand: has_room(demand, others, comm, most)


def reload_dataset(model: Model, comm: Comm, n_rows: int) -> Dataset:
    """A run's own data again: up to `n_rows` evenly spaced rows. Collective."""
    if "inputs" not in model.config:
        raise InputError("this model was fitted in Python, so it does not know where its data is")
    how = {"compact": True, "reserve": _beside_the_rest(comm, None)}
    dataset = load_dataset(model.config, model.config["inputs"], comm, **how)
    if fingerprint(dataset.rows, dataset.start, comm) != model.fingerprint:
        source = ", ".join(model.config["inputs"][:3]) or "the preset's data"
        raise InputError(f"{source} no longer gives the data that the run learnt from")
    n_rows = min(n_rows, dataset.n_total)
    with together(comm):
        rows = dense(dataset.rows[holdout.spaced_mask(dataset, n_rows)])
    return replace(dataset, rows=rows, start=comm.sum_before(len(rows)), n_total=n_rows)


def split_validation(
    dataset: Dataset, config: dict[str, Any], call: Call
) -> tuple[RowSource, RowSource | None, np.ndarray | slice]:
    """This rank's training rows, its held-out rows or None, and which of its rows the first are."""
    rows, source, about = dataset.rows, config["validation"], dataset.description
    comm, threads = call.comm, call.hardware.threads
    if source is None:
        return rows, None, slice(None)
    if holdout.validation_fraction(source):
        held, kept = holdout.choose(dataset, config, call)
        return subset(rows, kept), subset(rows, held), kept
    options = config | {"patches": VALIDATION_PATCHES, "seed": _VALIDATION_SEED, "exclude": []}
    n_rows, width = rows.shape
    others = 2 * fit_bytes(n_rows, width, Settings.from_options(config), threads)  # two E-steps
    how = {"compact": True, "reserve": _beside_the_rest(comm, call["max_memory"], others)}
    held_out = load_dataset(options, [source], comm, threads=threads, stored=about, **how).rows
    if held_out.shape[1] != rows.shape[1]:
        raise InputError(
            f"--validation {source} has {held_out.shape[1]} values a row, "
            f"but the data has {rows.shape[1]}"
        )
    return rows, held_out, slice(None)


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
    other = held_out and fingerprint(held_out.rows, held_out.start, comm)
    state, config = FitState(nothing, (), np.zeros(0)), config | {"validation_fingerprint": other}
    rows, kept = (
        shard.spaced(_STORED_ROWS, comm),
        held_out.spaced(_STORED_HELD, comm) if held_out else None,
    )
    return Model(
        state, config, about, rows, shard.n_total, digest, config["iterations"], validation=kept
    )
