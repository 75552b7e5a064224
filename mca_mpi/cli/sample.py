"""`mca-mpi sample`: draw data from a stored model."""

import argparse
from pathlib import Path

from mca_mpi.cli.console import say
from mca_mpi.cli.model_options import add_output_arguments, natural, positive
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root

_SHOWN = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run's folder, or its model.h5")
    add_output_arguments(parser, "samples.h5")
    parser.add_argument(
        "-n", "--count", type=positive, default=1000, metavar="N", help="points (default: 1000)"
    )
    parser.add_argument("--seed", type=natural, default=0, help="(default: 0)")
    parser.add_argument(
        "--noise",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="add the model's Gaussian noise (default: on)",
    )


def execute(args: argparse.Namespace, comm: Comm) -> int:
    import numpy as np

    from mca_mpi.cli.preflight import check_memory
    from mca_mpi.data.dataset import Dataset
    from mca_mpi.mca.sampling import sample
    from mca_mpi.store.files import check_target
    from mca_mpi.store.model import model_path, read_model
    from mca_mpi.store.patches import write_patches

    out = Path(args.out)
    picture = out.with_name(out.stem + ".png") if out.suffix != ".png" else Path(f"{out}.png")
    model = on_root(comm, lambda: read_model(args.model))
    sources = [model_path(args.model)]
    on_root(comm, lambda: check_target(out, args.overwrite, sources))
    on_root(comm, lambda: check_target(picture, args.overwrite, sources))
    indices, (n_units, width) = comm.share(args.count), model.params.weights.shape
    check_memory(len(indices) * (4 * width + n_units), comm)
    rows, causes = sample(model.params, indices, args.seed, noise=args.noise)
    dataset = Dataset(rows, indices.start, args.count, model.description)
    config = {key: getattr(args, key) for key in ("model", "count", "seed", "noise")}
    write_patches(out, dataset, config, comm, args.overwrite, {"causes": causes.view(np.uint8)})

    def draw() -> None:
        from mca_mpi.analysis.picture import write_fields

        first, _ = sample(model.params, range(min(args.count, _SHOWN)), args.seed, noise=args.noise)
        write_fields(picture, first, model.description.layout)

    on_root(comm, draw)
    say(comm, f"wrote {args.count:,} points to {out}, and a picture of the first to {picture}")
    return 0
