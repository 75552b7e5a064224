"""Draw data from a stored model."""

from pathlib import Path
from typing import Any

from mca_mpi.data.dataset import Dataset
from mca_mpi.parallel import on_root
from mca_mpi.store.model import model_path, read_usable
from mca_mpi.store.mosaic import write_fields
from mca_mpi.store.points import write_patches
from mca_mpi.workflows.call import Call, Name
from mca_mpi.workflows.options import SAMPLE
from mca_mpi.workflows.output import claim_file, exclusive
from mca_mpi.workflows.resources import check_memory

_SHOWN = 100


@exclusive
def draw_samples(model: Name, **options: Any) -> Path:
    """Draw rows from a stored model: `mca-mpi sample`.

    Parameters
    ----------
    model : path
        A run's folder, or its `model.h5`.
    **options
        The command's flags, `comm` and `listener`.

    Returns
    -------
    Path
        Of the patch set.
    """
    call = Call(SAMPLE, options)
    comm, out, count = call.comm, Path(call["out"]), call["count"]
    draw = call["seed"], call["noise"]
    picture = out.parent / f"{out.stem}.png"
    stored = on_root(comm, lambda: read_usable(str(model), call.warn))
    target = claim_file(call, out, model_path(str(model)))
    claim_file(call, picture, model_path(str(model)), suffixes=[".png"])
    params, indices = stored.params, comm.share(count)
    check_memory(len(indices) * (4 * params.n_features + 12 * params.n_units), comm)
    rows, causes = params.sample(indices, *draw)
    dataset = Dataset(rows, indices.start, count, stored.description)
    config = {"model": str(model), **{name: call[name] for name in ("count", "seed", "noise")}}
    write_patches(
        target, dataset, config, causes=causes.astype("u1" if causes.dtype == bool else "<f4")
    )
    first, _ = params.sample(range(min(count, _SHOWN)), *draw)
    on_root(comm, lambda: write_fields(picture, first, stored.description.layout))
    call.say(f"wrote {count:,} points to {out}, and a picture of the first to {picture}")
    return out
