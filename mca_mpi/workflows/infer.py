"""The posterior of new data under a stored model."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions, Preprocessing
from mca_mpi.errors import InputError
from mca_mpi.mca.inference import infer, warm_up
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.published import truncation
from mca_mpi.mca.settings import Hardware
from mca_mpi.options import flag
from mca_mpi.parallel.failure import on_root, together
from mca_mpi.parallel.sums import exact_sum
from mca_mpi.store.inference import write_inference
from mca_mpi.store.model import model_path, read_model
from mca_mpi.workflows.listener import Listener, Name, Names, announce, begin, listed
from mca_mpi.workflows.options import INFER, Infer
from mca_mpi.workflows.output import claim_files
from mca_mpi.workflows.resources import check_memory, fit_bytes


def infer_causes(
    model: Name,
    inputs: Names,
    *,
    comm: Any = None,
    listener: Listener | None = None,
    **options: Any,
) -> Path:
    """`mca-mpi infer`. Returns the file that it wrote."""
    given, comm, listener = begin(INFER, options, comm, listener)
    job, name, inputs = Infer.from_options(given), os.fspath(model), listed(inputs)
    out, threads = Path(job.out), Hardware.chosen(given).threads
    stored = on_root(comm, lambda: read_model(name))
    params, settings, about = (
        stored.params,
        stored.settings.for_inference(given),
        stored.description,
    )
    width = params.weights.shape[1]
    if steps := about.preprocessing:
        for key, learnt, _ in Preprocessing.differences(steps, steps | given):
            raise InputError(f"{flag(key)} cannot change: the model was learnt with {learnt}")
    on_root(comm, lambda: claim_files([out], job.overwrite, [model_path(name), *inputs]))

    def reserve(n_total: int, n_features: int) -> None:
        if n_features != width:
            source = inputs[0] if inputs else "the data"
            raise InputError(f"{source} gives {n_features} values a point, but {name} has {width}")
        n_rows = len(comm.share(n_total))
        a_row = settings.n_units + width * job.means + job.states * (settings.max_active + 2)
        check_memory(fit_bytes(n_rows, width, settings, threads) + 4 * a_row * n_rows, comm)

    data = DataOptions.from_options(given)
    dataset = load(inputs, data, comm, threads=threads, stored=about, reserve=reserve)
    announce(listener, dataset)
    on_root(comm, lambda: warm_up(settings, width))
    with together(comm):
        wanted = Wanted(marginals=True, means=job.means, n_states=job.states)
        found, held = infer(dataset.rows, params, settings, wanted, threads), None
        if job.truncation:
            held = truncation.log_mass_held(dataset.rows, params, settings, threads)

    def mean(values: np.ndarray) -> float:
        return exact_sum(values, comm) / dataset.n_total

    free_energy, active = mean(found.evidence), mean(found.marginals.sum(axis=1, dtype=float))
    listener.say(f"free energy {free_energy:.3f}, with {active:.3f} causes a point")
    if held is not None:
        against = truncation.describe_search(truncation.wider_search(settings))
        listener.say(
            f"the truncated states hold {mean(np.exp(held)):.1%} of the posterior on average, and "
            f"lose {abs(mean(held)):.3f} nats a point, against {against}"
        )
    config = {"model": name, "inputs": inputs, **settings.to_options()}
    write_inference(out, found, held, dataset, config, comm, job.overwrite)
    listener.say(f"wrote {out}")
    return out
