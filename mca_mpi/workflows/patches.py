"""Cut and preprocess patches once, and store them for many runs."""

import os
from pathlib import Path

from mca_mpi.data.dataset import Demand
from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.store.points import write_patches
from mca_mpi.workflows.call import Call, Names
from mca_mpi.workflows.options import PATCHES
from mca_mpi.workflows.output import claim_file, exclusive
from mca_mpi.workflows.presets import PRESETS
from mca_mpi.workflows.resources import has_room

_ORIGIN_BYTES = 64  # a patch's image, position, gain and peak, with the copies made to store them


@exclusive
def store_patches(inputs: Names = (), **options: object) -> Path:
    """Cut and preprocess patches, and store them for reuse, as `mca-mpi patches` does.

    Parameters
    ----------
    inputs : path or sequence of paths
        Images, folders, list files, or one matrix; by default the demo photographs.
    **options
        The command's flags as keywords, and `comm` and `listener`.

    Returns
    -------
    Path
        The patch set's file.
    """
    call = Call(PATCHES, options, inputs)
    data, comm = DataOptions.from_options(PRESETS[call["preset"]] | call.given), call.comm
    target = claim_file(call, Path(os.path.expanduser(call["out"])))

    def reserve(demand: Demand) -> bool:
        others = len(comm.share(demand.n_total)) * _ORIGIN_BYTES
        return has_room(demand, others, comm, call["max_memory"])

    how = {"threads": call.hardware.threads, "compact": True, "few_passes": True}
    dataset = load(call.inputs, data, comm, reserve=reserve, **how)
    call.say(dataset.summary)
    call.warn(*dataset.warnings)
    write_patches(target, dataset, {"inputs": call.inputs, **data.to_options()})
    call.say(f"wrote {target.path}: {dataset.n_total:,} × {dataset.rows.shape[1]:,} values")
    return target.path
