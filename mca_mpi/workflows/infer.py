"""The posterior of new data under a stored model."""

from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Demand
from mca_mpi.data.options import Preprocessing, sides
from mca_mpi.errors import InputError
from mca_mpi.mca.inference import check_mass_held, infer, mass_held, warm_up
from mca_mpi.mca.method import Posterior, Wanted
from mca_mpi.options import flag
from mca_mpi.parallel import on_root
from mca_mpi.parallel.sums import N_DIGITS, digits, from_digits
from mca_mpi.store.model import model_path, read_usable
from mca_mpi.store.points import write_inference
from mca_mpi.workflows.call import Call, Name, Names
from mca_mpi.workflows.options import INFER
from mca_mpi.workflows.output import claim_file, exclusive
from mca_mpi.workflows.resources import fit_bytes, has_room
from mca_mpi.workflows.train.data import load_dataset

_STEP_VALUES = 1 << 23
"""Rows and results at a time; more for a large model, which is packed anew for each step."""


@exclusive
def infer_causes(model: Name, inputs: Names, **options: Any) -> Path:
    """Apply a stored model to new data: `mca-mpi infer`.

    Parameters
    ----------
    model : path
        A run's folder, or its `model.h5`.
    inputs : path or list of paths
        Images, folders, or one matrix.
    **options
        The command's flags, `comm` and `listener`.

    Returns
    -------
    Path
        Of the result.
    """
    call, name = Call(INFER, options, inputs, "image or matrix"), str(model)
    comm, given, threads = call.comm, call.given, call.hardware.threads
    stored = on_root(comm, lambda: read_usable(name, call.warn))
    params, settings = (
        stored.params,
        stored.settings.for_units(stored.params.n_units).for_inference(given),
    )
    width, wanted = (
        params.n_features,
        Wanted(True, call["means"], n_states=call["states"], amplitudes=True),
    )
    if steps := stored.description.preprocessing:
        for key, learnt, _ in Preprocessing.differences(steps, steps | given):
            raise InputError(f"{flag(key)} cannot change: the model was learnt with {learnt}")
    if (stride := call["stride"]) and "patches" in given:
        raise InputError("--patches cannot go with --stride, which takes every patch of its grid")
    if given.get("states") and Path(call["out"]).suffix.lower() == ".csv":
        raise InputError("--states has no place in a table: let --out end in .h5")
    if call["truncation"]:
        check_mass_held(settings)
    target = claim_file(call, Path(call["out"]), model_path(name), suffixes=(".h5", ".csv"))

    a_row = (
        3 * settings.n_units
        + width * (2 + wanted.means)
        + wanted.n_states * (settings.max_active + 3)
    )
    step = max(1, max(_STEP_VALUES, 4 * params.weights.size) // a_row)

    def reserve(demand: Demand) -> bool:
        if demand.n_features != width:
            raise InputError(
                f"{call.inputs[0]} gives {demand.n_features} values a point, but {name} has {width}"
            )
        n_rows = len(comm.share(demand.n_total))
        others = fit_bytes(n_rows, width, settings, threads) + 8 * a_row * min(step, n_rows)
        return has_room(demand, others, comm, call["max_memory"])

    config = {"model": name, "inputs": call.inputs, **settings.to_options()}
    config |= {"stride": stride} if stride else {}
    how = {"threads": threads, "stored": stored.description, "reserve": reserve}
    how |= {"compact": True, "few_passes": True, "stride": stride and sides(stride)}
    dataset = load_dataset(given | config | {"seed": call["seed"]}, call.inputs, comm, **how)
    call.say(dataset.summary)
    call.warn(*dataset.warnings)
    on_root(comm, lambda: warm_up(params, settings))
    totals, against = np.zeros((3, N_DIGITS)), ""

    def work(rows: np.ndarray) -> tuple[Posterior, np.ndarray | None]:
        nonlocal against
        found, held = infer(rows, params, settings, wanted, threads), None
        totals[0] += digits(found.marginals.sum(axis=1, dtype=float))
        if call["truncation"]:
            held, against = mass_held(rows, params, settings, threads)
            totals[1:] += digits(np.exp(held)), digits(held)
        return found, held

    config |= dataset.description.normalisation or {}
    free_energy = write_inference(target, dataset, config, work, step)
    active, share, loss = (from_digits(it) / dataset.n_total for it in comm.allreduce(totals))
    call.say(f"free energy {free_energy:.3f}, with {active:.3f} causes a point")
    if call["truncation"]:
        call.say(
            f"the truncated states hold {share:.1%} of the posterior on average, and "
            f"lose {abs(loss):.3f} nats a point, against {against}"
        )
    call.say(f"wrote {target.path}")
    return target.path
