"""`mca-mpi pca`: sparse and non-negative principal components of a matrix or of image patches."""

from __future__ import annotations

import argparse
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mca_mpi.cli.console import say, warn
from mca_mpi.cli.data_options import add_data_arguments
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together
from mca_mpi.pca.settings import METHODS, Settings

if TYPE_CHECKING:
    from mca_mpi.data.dataset import Dataset
    from mca_mpi.pca.model import Components
    from mca_mpi.pca.prepare import Prepared

_MAX_LISTED = 100_000
_FLAG_NAMES = {"n_components": "components", "max_iter": "iterations"}


def whole_numbers(text: str) -> list[int]:
    """`5`, `5,10,20`, or ranges such as `1:13` and `10:100:10`, which include their end."""
    numbers: list[int] = []
    try:
        for item in text.split(","):
            first, *rest = map(int, item.split(":"))
            span = range(first, (rest or [first])[0] + 1, *rest[1:])
            if first < 1 or span.step < 1 or not 0 < len(span) <= _MAX_LISTED:
                raise ValueError(item)
            numbers += span
    except (ValueError, TypeError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of positive whole numbers, such as 5 or 5,10,20 or 10:100:10"
        ) from None
    return numbers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a matrix or table (a data point a row), or images",
    )
    add("--out", type=Path, default=Path("pca-run"), metavar="DIR", help="(default: pca-run)")
    add("--overwrite", action="store_true", help="replace a result that is already there")

    add = parser.add_argument_group("components").add_argument
    add("--components", dest="n_components", type=int, metavar="L", help="how many (default: 1)")
    add(
        "--cardinality",
        type=whole_numbers,
        metavar="K",
        help="the most non-zero loadings: one value, or K1,K2,... for each (default: no limit)",
    )
    add("--nonneg", action="store_true", help="allow no negative loading")
    add(
        "--disjoint",
        action=switch,
        help="give no column to two components (default: with --nonneg, unless --alpha is given)",
    )
    add("--alpha", type=float, metavar="A", help="the largest |cosine| between two components")
    add("--joint", action="store_true", help="after deflation, optimise all components together")
    add(
        "--path",
        type=whole_numbers,
        metavar="K,...",
        help="also trace the first component's variance over these K: 5,10,20 or 10:100:10",
    )

    add = parser.add_argument_group("columns and rows").add_argument
    add("--center", action=switch, help="subtract each column's mean (default: on)")
    add("--scale", action="store_true", help="divide each column by its standard deviation")
    add("--weights", metavar="FILE", help="one weight for each row")
    add("--covariance", action="store_true", help="INPUT is a covariance or correlation matrix")

    add = parser.add_argument_group("search").add_argument
    add(
        "--method",
        choices=METHODS,
        help="`published` is EM from random starts; `search`, the default, adds better starts "
        "and a polish",
    )
    add("--restarts", type=int, metavar="N", help=f"starts (default: {Settings.restarts})")
    add(
        "--iterations",
        dest="max_iter",
        type=int,
        metavar="N",
        help=f"the most EM iterations from one start (default: {Settings.max_iter})",
    )
    add("--tol", type=float, metavar="X", help=f"on 1 - cosine (default: {Settings.tol:g})")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add_data_arguments(parser)


def _settings(args: argparse.Namespace) -> Settings:
    given = {field.name: getattr(args, field.name) for field in fields(Settings)}
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except InputError as error:
        name, _, rest = str(error).partition(" ")
        raise InputError(f"--{_FLAG_NAMES.get(name, name)} {rest}") from None


def _prepare(
    data: Dataset, weights: Any, settings: Settings, is_covariance: bool, comm: Comm
) -> Prepared:
    import numpy as np
    from scipy import sparse

    from mca_mpi.pca import prepare

    if not is_covariance:
        return prepare.from_rows(data.rows, weights, settings, comm)
    if data.n_total != data.rows.shape[1]:
        raise InputError(
            f"--covariance needs a square matrix, not {data.n_total:,} × {data.rows.shape[1]:,}"
        )
    parts = comm.gather(data.rows)
    stack = sparse.vstack if sparse.issparse(data.rows) else np.vstack
    return prepare.from_covariance(stack(parts) if parts else None, settings, comm)


def _summarise(found: Components, settings: Settings, comm: Comm) -> None:
    from mca_mpi.cli.pca_output import variance_rows

    width = len(found.mean)
    if max(settings.cardinality or [0]) > width:  # type: ignore[arg-type]
        warn(comm, f"--cardinality is above the {width:,} columns, and so sets no limit")
    say(comm, f"{'':6}{'non-zero':>9}{'variance':>14}{'share':>9}{'so far':>9}")
    for name, used, variance, share, so_far, _ in variance_rows(found):
        say(comm, f"{name:6}{used:9,}{variance:14.6g}{share:9.2%}{so_far:9.2%}")


def execute(args: argparse.Namespace, comm: Comm) -> int:
    settings, options = _settings(args), DataOptions.from_options(vars(args))
    if args.covariance and args.weights:
        raise InputError("--weights needs rows of data, so it cannot go with --covariance")

    import numpy as np

    from mca_mpi.cli import pca_output
    from mca_mpi.cli.pca_weights import read_weights
    from mca_mpi.data.fingerprint import fingerprint
    from mca_mpi.data.load import load
    from mca_mpi.pca import fit, model
    from mca_mpi.store.pca import PcaResult

    data = load(args.inputs, options, comm, dtype=np.float64, allow_sparse=True)
    say(comm, data.summary)
    for warning in data.warnings:
        warn(comm, warning)
    weights: Any = read_weights(args.weights, data.n_total, comm) if args.weights else None
    digest = fingerprint(data.rows, data.start, comm)
    config = options.to_options()
    config |= {_FLAG_NAMES.get(name, name): value for name, value in asdict(settings).items()}
    config |= {name: getattr(args, name) for name in ("inputs", "weights", "covariance", "path")}
    config["weights_fingerprint"] = args.weights and fingerprint(
        np.reshape(weights, (-1, 1)), data.start, comm
    )
    request = (args.out, config, data.description, digest, args.overwrite)
    if on_root(comm, lambda: pca_output.already_done(*request)):
        say(comm, f"{args.out} already holds the result of these data and options")
        return 0

    try:
        prepared = _prepare(data, weights, settings, args.covariance, comm)
        found = fit.fit(prepared, settings)
        path = fit.variance_path(prepared, settings, args.path) if args.path else None
    except InputError as error:
        raise InputError(f"{args.inputs[0]}: {error}") from error
    if constant := np.count_nonzero(prepared.source.diagonal == 0):
        warn(comm, f"{constant:,} constant column(s) get no loading")
    _summarise(found, settings, comm)

    scores, names = [], comm.gather(data.row_names or ())
    if not args.covariance:
        with together(comm):
            mine = model.scores(data.rows, found.loadings, found.mean, found.scale)
        scores = comm.gather(mine)
    result = PcaResult(found, config, data.description, digest, path)
    row_names = [name for part in names for name in part]
    on_root(
        comm,
        lambda: pca_output.write_result(
            args.out, result, np.vstack(scores) if scores else None, row_names
        ),
    )
    say(comm, f"wrote {', '.join(pca_output.files_of(config))} to {args.out}")
    return 0
