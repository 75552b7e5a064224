"""Draw data from a stored model."""

import os
from pathlib import Path
from typing import Any

from mca_mpi.data.dataset import Dataset
from mca_mpi.mca.families.family import Family
from mca_mpi.parallel.failure import on_root
from mca_mpi.store.model import model_path, read_model
from mca_mpi.store.mosaic import write_fields
from mca_mpi.store.patches import write_patches
from mca_mpi.workflows.listener import Listener, Name, begin
from mca_mpi.workflows.options import SAMPLE, Sample
from mca_mpi.workflows.output import claim_files
from mca_mpi.workflows.resources import check_memory

_SHOWN = 100


def draw_samples(
    model: Name, *, comm: Any = None, listener: Listener | None = None, **options: Any
) -> Path:
    """`mca-mpi sample`. Returns the patch set's file."""
    given, comm, listener = begin(SAMPLE, options, comm, listener)
    job, seed, name = Sample.from_options(given), given.get("seed", 0), os.fspath(model)
    out = Path(job.out)
    picture = out.parent / f"{out.name if out.suffix == '.png' else out.stem}.png"
    stored = on_root(comm, lambda: read_model(name))
    on_root(comm, lambda: claim_files([out, picture], job.overwrite, [model_path(name)]))
    family, params, indices = Family(stored.settings), stored.params, comm.share(job.count)
    check_memory(len(indices) * (4 * params.weights.shape[1] + len(params.weights)), comm)
    rows, causes = family.sample(params, indices, seed, job.noise)
    dataset = Dataset(rows, indices.start, job.count, stored.description)
    config = {"model": name, "count": job.count, "seed": seed, "noise": job.noise}
    write_patches(out, dataset, config, comm, job.overwrite, {"causes": causes.view("u1")})
    first, _ = family.sample(params, range(min(job.count, _SHOWN)), seed, job.noise)
    on_root(comm, lambda: write_fields(picture, first, stored.description.layout))
    listener.say(f"wrote {job.count:,} points to {out}, and a picture of the first to {picture}")
    return out
