"""Cut and preprocess patches once, and store them for many runs."""

from pathlib import Path
from typing import Any

from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.mca.settings import Hardware
from mca_mpi.parallel.failure import on_root
from mca_mpi.store.patches import write_patches
from mca_mpi.workflows.listener import Listener, Names, announce, begin, listed
from mca_mpi.workflows.options import PATCHES, Patches
from mca_mpi.workflows.output import claim_files
from mca_mpi.workflows.presets import PRESETS
from mca_mpi.workflows.resources import check_memory

_ORIGIN_BYTES = 64  # a patch's image, position, gain and peak, with the copies made to store them


def store_patches(
    inputs: Names = (), *, comm: Any = None, listener: Listener | None = None, **options: Any
) -> Path:
    """`mca-mpi patches`. Returns the patch set's file."""
    given, comm, listener = begin(PATCHES, options, comm, listener)
    job, inputs = Patches.from_options(given), listed(inputs)
    data, out = DataOptions.from_options(PRESETS[job.preset] | given), Path(job.out).expanduser()
    on_root(comm, lambda: claim_files([out], job.overwrite, inputs))

    def reserve(n_total: int, n_features: int) -> None:
        check_memory(len(comm.share(n_total)) * (4 * n_features + _ORIGIN_BYTES), comm)

    dataset = load(inputs, data, comm, threads=Hardware.chosen(given).threads, reserve=reserve)
    announce(listener, dataset)
    write_patches(out, dataset, {"inputs": inputs, **data.to_options()}, comm, job.overwrite)
    listener.say(f"wrote {out}: {dataset.n_total:,} × {dataset.rows.shape[1]:,} values")
    return out
