"""The posterior of new data under a stored model."""

from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Demand
from mca_mpi.data.load import rows_as_learnt
from mca_mpi.data.options import Preprocessing, sides
from mca_mpi.data.rows import Block
from mca_mpi.errors import InputError
from mca_mpi.mca.inference import check_mass_held, infer, mass_held, warm_up
from mca_mpi.mca.method import Wanted
from mca_mpi.mca.outliers.marks import counted
from mca_mpi.options import flag
from mca_mpi.parallel import on_root
from mca_mpi.parallel.sums import N_DIGITS, digits, from_digits
from mca_mpi.store.model import model_path, read_usable
from mca_mpi.store.points import TABLE_SUFFIXES, write_inference
from mca_mpi.store.sharded import Arrays
from mca_mpi.workflows.call import Call, Name, Names
from mca_mpi.workflows.options import INFER
from mca_mpi.workflows.output import claim_file, exclusive
from mca_mpi.workflows.posterior import (
    filled_share,
    for_fits,
    row_fits,
    rows_a_step,
    stored_arrays,
    values_a_row,
)
from mca_mpi.workflows.resources import fit_bytes, has_room
from mca_mpi.workflows.train.data import load_dataset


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
    wanted = for_fits(params, wanted) if call["fit"] else wanted
    if steps := stored.description.preprocessing:
        for key, learnt, _ in Preprocessing.differences(steps, steps | given):
            raise InputError(f"{flag(key)} cannot change: the model was learnt with {learnt}")
    if (stride := call["stride"]) and "patches" in given:
        raise InputError("--patches cannot go with --stride, which takes every patch of its grid")
    if given.get("states") and Path(call["out"]).suffix.lower() in TABLE_SUFFIXES:
        raise InputError("--states has no place in a table: let --out end in .h5")
    if call["truncation"]:
        check_mass_held(settings)
    if "rows" not in given and (rows := rows_as_learnt(call.inputs, stored.description, comm)):
        given["rows"] = rows
    suffixes = ".h5", ".h5ad", *TABLE_SUFFIXES
    target = claim_file(call, Path(call["out"]), model_path(name), suffixes=suffixes)

    a_row, step = values_a_row(params, settings, wanted), rows_a_step(params, settings, wanted)

    def reserve(demand: Demand) -> bool:
        if demand.n_features != width:
            raise InputError(
                f"{call.inputs[0]} gives {demand.n_features} values a point, but {name} has {width}"
            )
        n_rows = len(comm.share(demand.n_total))
        others = fit_bytes(n_rows, width, settings, threads, demand.n_stored)
        others += 8 * a_row * min(step, n_rows)
        return has_room(demand, others, comm, call["max_memory"])

    config = {"model": name, "inputs": call.inputs, **settings.to_options()}
    config |= {"stride": stride} if stride else {}
    how = {"threads": threads, "stored": stored.description, "reserve": reserve}
    how |= {"compact": True, "few_passes": True, "stride": stride and sides(stride)}
    how["by_values"] = settings.noise.poolable and settings.rule.additive and not wanted.means
    dataset = load_dataset(given | config | {"seed": call["seed"]}, call.inputs, comm, **how)
    call.say(dataset.summary)
    call.warn(*dataset.warnings)
    on_root(comm, lambda: warm_up(params, settings))
    totals, against, n_outliers = np.zeros((3, N_DIGITS)), "", np.zeros(2, int)

    def work(rows: Block) -> Arrays:
        nonlocal against
        found = infer(rows, params, settings, wanted, threads)
        arrays = stored_arrays(found, params, call["means"])
        n_outliers[:] += counted(found.outliers)
        if call["fit"]:
            arrays |= row_fits(rows, found, params, threads)
        totals[0] += digits(found.marginals.sum(axis=1, dtype=float))
        if call["truncation"]:
            held, against = mass_held(rows, params, settings, threads)
            totals[1:] += digits(np.exp(held)), digits(held)
            arrays["truncation_mass"] = np.exp(held)
        return arrays

    config |= dataset.description.normalisation or {}
    step = rows_a_step(params, settings, wanted, filled_share(dataset.rows, comm))
    free_energy = write_inference(target, dataset, stored, config, work, step)
    active, share, loss = (from_digits(it) / dataset.n_total for it in comm.allreduce(totals))
    call.say(f"free energy {free_energy:.3f}, with {active:.3f} causes a point")
    if settings.outliers:
        n_values, n_rows = comm.allreduce(n_outliers)
        call.say(f"marked {n_values:,} outlying value(s) and {n_rows:,} outlying row(s)")
    if call["truncation"]:
        call.say(
            f"the truncated states hold {share:.1%} of the posterior on average, and "
            f"lose {abs(loss):.3f} nats a point, against {against}"
        )
    call.say(f"wrote {target.path}")
    return target.path
