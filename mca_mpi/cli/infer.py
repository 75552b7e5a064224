"""`mca-mpi infer`: the posterior of new data under a stored model."""

import argparse
from pathlib import Path
from typing import Any

from mca_mpi.cli.console import say, warn
from mca_mpi.cli.data_options import add_data_arguments
from mca_mpi.cli.model_options import (
    add_optional,
    add_output_arguments,
    add_search_arguments,
    add_threads_argument,
    natural,
    threads,
)
from mca_mpi.data.options import DataOptions, Preprocessing
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import with_search
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run's folder, or its model.h5")
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="images, which get the model's own preprocessing, or one matrix or patch file",
    )
    add_output_arguments(parser, "inference.h5")
    parser.add_argument(
        "--states",
        type=natural,
        default=1,
        metavar="K",
        help="likeliest states to store (default: 1)",
    )
    parser.add_argument("--means", action="store_true", help="store each point's posterior mean")
    parser.add_argument(
        "--truncation",
        action="store_true",
        help="measure the posterior mass that the truncated states hold",
    )
    add_optional(parser, "--seed", "decides where patches are cut (default: 0)", type=int)
    add_threads_argument(parser)
    add_search_arguments(parser.add_argument_group("truncation (default: the model's own)"))
    add_data_arguments(parser)


def _refuse_other_preprocessing(given: dict[str, Any], stored: dict[str, Any] | None) -> None:
    for key in Preprocessing().to_options():
        if stored and key in given and given[key] != stored[key]:
            flag = "--" + key.replace("_", "-")
            raise InputError(f"{flag} cannot change: the model was learnt with {stored[key]}")


def execute(args: argparse.Namespace, comm: Comm) -> int:
    import numpy as np

    from mca_mpi.cli.preflight import check_memory, fit_bytes
    from mca_mpi.data.load import load
    from mca_mpi.data.reading import split_name
    from mca_mpi.mca import inference, truncation
    from mca_mpi.parallel.sums import exact_sum
    from mca_mpi.store.files import check_target
    from mca_mpi.store.inference import write_inference
    from mca_mpi.store.model import model_path, read_model

    out, n_threads = Path(args.out), threads(args)
    model = on_root(comm, lambda: read_model(args.model))
    params, settings = model.params, with_search(model.settings, vars(args))
    width = params.weights.shape[1]
    _refuse_other_preprocessing(vars(args), model.description.preprocessing)
    sources = [model_path(args.model), *(split_name(text)[0] for text in args.inputs)]
    on_root(comm, lambda: check_target(out, args.overwrite, sources))

    def reserve(n_total: int, n_features: int) -> None:
        if n_features != width:
            raise InputError(
                f"{args.inputs[0]} gives {n_features} values a point, but {args.model} has {width}"
            )
        n_rows = len(comm.share(n_total))
        a_row = settings.n_units + width * args.means + args.states * (settings.max_active + 2)
        check_memory(fit_bytes(n_rows, width, settings, n_threads) + 4 * a_row * n_rows, comm)

    options = DataOptions.from_options(vars(args))
    dataset = load(
        args.inputs, options, comm, threads=n_threads, stored=model.description, reserve=reserve
    )
    say(comm, dataset.summary)
    for warning in dataset.warnings:
        warn(comm, warning)
    names = dataset.description.feature_names, model.description.feature_names
    if all(names) and names[0] != names[1]:
        raise InputError(f"the columns of {args.inputs[0]} are not the model's, in its order")
    on_root(comm, lambda: inference.warm_up(settings, width))
    with together(comm):
        wanted = ["marginals"] + ["means"] * args.means
        found = inference.infer(
            dataset.rows, params, settings, threads=n_threads, wanted=wanted, n_states=args.states
        )
        held = None
        if args.truncation:
            held = truncation.log_mass_held(dataset.rows, params, settings, n_threads)

    def mean(values: np.ndarray) -> float:
        return exact_sum(values, comm) / dataset.n_total

    free_energy, active = mean(found.evidence), mean(found.marginals.sum(axis=1, dtype=float))
    say(comm, f"free energy {free_energy:.3f}, with {active:.3f} causes a point")
    if held is not None:
        against = truncation.describe_search(truncation.wider_search(settings))
        say(
            comm,
            f"the truncated states hold {mean(np.exp(held)):.1%} of the posterior on average, and "
            f"lose {abs(mean(held)):.3f} nats a point, against {against}",
        )
    config = {"model": args.model, "inputs": args.inputs, **settings.to_options()}
    write_inference(out, found, held, dataset, config, free_energy, comm, args.overwrite)
    say(comm, f"wrote {out}")
    return 0
