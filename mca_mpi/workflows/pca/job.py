"""Sparse and non-negative principal components of a matrix or of image patches."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from mca_mpi.data.dataset import Dataset, Demand
from mca_mpi.data.files import split_name
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.limits import shape_text
from mca_mpi.data.load import is_matrix, load
from mca_mpi.data.matrices.containers import read_whole
from mca_mpi.data.names import order_by_name
from mca_mpi.data.options import DataOptions
from mca_mpi.data.rows import dense
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm, on_root, together
from mca_mpi.pca import fit, model, prepare, tables
from mca_mpi.pca.diagnostics import data_warnings, listed
from mca_mpi.pca.settings import Settings
from mca_mpi.store.pca import PcaResult
from mca_mpi.workflows.call import Call, Names
from mca_mpi.workflows.options import PCA
from mca_mpi.workflows.output import exclusive
from mca_mpi.workflows.pca.folder import TIES, already_done, files_of, write_result
from mca_mpi.workflows.resources import has_room, oversubscription, thread_bytes


def _threads(call: Call) -> int | None:
    """None leaves BLAS as it is."""
    return call["threads"] and call.hardware.threads


def _load(call: Call, reading: DataOptions, settings: Settings) -> Dataset:
    comm, threads = call.comm, _threads(call) or 1

    def reserve(demand: Demand) -> bool:
        n_rows, width = len(comm.share(demand.n_total)), demand.n_features
        others = prepare.working_bytes(n_rows, width, demand.n_stored, settings)
        if settings.resampled_by:  # a fit to part of the rows, which may be gathered first
            others += others + 8 * min(demand.n_total * width, prepare.MAX_REPLICATED_VALUES)
        others += comm.is_root * 16 * demand.n_total * settings.n_components  # all scores
        others += call["covariance"] * 40 * width**2 * (demand.n_total == width)
        return has_room(demand, others + thread_bytes(threads), comm, call["max_memory"])

    call.warn(oversubscription(threads, comm))
    how = {"threads": threads, "compact": True, "few_passes": True, "reserve": reserve}
    return load(call.inputs, reading, comm, dtype=np.float64, **how)


def _weight_file(text: str) -> Dataset:
    path, name = split_name(text)
    if path.suffix.lower() == ".npy":  # NumPy users keep weights in one dimension
        return Dataset(np.atleast_2d(read_whole(path, name, 1).squeeze()).astype(float), 0, 1)
    if not is_matrix([text], DataOptions(), Comm()):
        raise InputError(f"--weights {text}: give a table or an array, not images")
    return load([text], DataOptions(), Comm(), dtype=np.float64)


def _read_weights(text: str, data: Dataset, comm: Comm) -> np.ndarray:
    """Collective. The weights of this rank's rows, from one column or one row of numbers."""
    n_total, rows = data.n_total, [it for part in comm.gather(data.row_names or ()) for it in part]

    def read() -> np.ndarray:
        values = (found := _weight_file(text)).rows
        if sorted(values.shape) != [1, n_total]:
            raise InputError(
                f"--weights {text} holds {shape_text(values.shape)} values, but must "
                f"hold one column of {n_total:,}: a weight for each row"
            )
        if not (np.isfinite(values) & (values >= 0)).all():
            raise InputError(f"--weights {text} holds a weight that is negative or not finite")
        names = found.row_names if len(values) > 1 else found.description.feature_names
        order = order_by_name(names, rows, f"--weights {text}", "the data")
        return values.ravel()[order or slice(None)]

    span = comm.share(n_total)
    return on_root(comm, read)[span.start : span.stop].copy()


def _prepare(
    data: Dataset, weights: np.ndarray | None, settings: Settings, is_covariance: bool, comm: Comm
) -> prepare.Prepared:
    if not is_covariance:
        return prepare.from_rows(data.rows, weights, settings, comm, data.precision)
    if data.n_total != data.rows.shape[1]:
        raise InputError(
            f"--covariance needs a square matrix, not {data.n_total:,} × {data.rows.shape[1]:,}"
        )
    with together(comm):
        mine = data.rows if sparse.issparse(data.rows) else dense(data.rows)
    parts = comm.gather(mine)
    stack = sparse.vstack if sparse.issparse(data.rows) else np.vstack
    return prepare.from_covariance(stack(parts) if parts else None, settings, comm)


def _say_result(call: Call, found: model.Components) -> None:
    header = f"{'':6}{'non-zero':>9}{'variance':>14}{'share':>9}{'so far':>9}"
    header += f"{'upper bound':>14}{'gap':>9}" * (found.upper_bound is not None)
    call.say(header + f"{'stability':>11}" * (found.stability is not None))
    for row in tables.component_rows(found):
        line = f"{row.component:6}{row.cardinality:9,}{row.explained_variance:14.6g}"
        line += f"{row.ratio:9.2%}{row.cumulative_ratio:9.2%}"
        if row.gap is not None:
            line += f"{row.upper_bound:14.6g}{tables.gap_text(row.gap):>9}"
        if row.stability is not None:
            line += f"{row.stability:11.2f}  {row.verdict}"
        call.say(line)
    for tie in tables.ties(found, range(len(found.mean))):
        call.say(f"{tie}: see {TIES}")


@exclusive
def find_components(inputs: Names, **options: object) -> Path:
    """Run `mca-mpi pca`: find sparse or non-negative components, and write them to a folder.

    Parameters
    ----------
    inputs : path or sequence of paths
        One matrix or table, or images.
    **options
        The command's flags as keywords, with `comm` and `listener`.

    Returns
    -------
    Path
        The folder of results.
    """
    call = Call(PCA, options, inputs, "image or matrix")
    comm, inputs, out = call.comm, call.inputs, Path(call["out"])
    settings, reading = Settings.from_options(call.given), DataOptions.from_options(call.given)
    if call["covariance"] and call["weights"]:
        raise InputError("--weights needs rows of data, so it cannot go with --covariance")
    if call["covariance"] and reading.normalisation:
        raise InputError("--library-size and --log1p need counts, and cannot go with --covariance")
    if call["covariance"] and settings.resampled_by:
        raise InputError(f"{settings.resampled_by} needs rows, so it cannot go with --covariance")
    data = _load(call, reading, settings)
    call.say(data.summary)
    call.warn(*data.warnings)
    weights = _read_weights(call["weights"], data, comm) if call["weights"] else None
    facts = data.known(comm, dtype=np.float64)
    data, digest = replace(data, facts=facts), facts.fingerprint
    weighted = (
        call["weights"] if weights is None else fingerprint(weights[:, None], data.start, comm)
    )
    config = reading.to_options() | settings.to_options() | {"inputs": inputs}
    config |= {name: call[name] for name in ("weights", "covariance")}
    config |= {"path": call["path"] and list(call["path"]), "weights_fingerprint": weighted}
    if on_root(comm, lambda: already_done(call, config, data.description, digest)):
        call.say(f"{out} already holds the result of these data and options")
        return out

    try:
        with threadpool_limits(_threads(call), "blas"):
            prepared = _prepare(data, weights, settings, call["covariance"], comm)
            found = fit.fit(prepared, settings, call.hardware.threads)
            path = fit.variance_path(prepared, settings, call["path"]) if call["path"] else None
    except InputError as error:
        raise InputError(f"{inputs[0]}: {error}") from error
    if len(constant := np.flatnonzero(prepared.source.diagonal == 0)):
        call.warn(f"{len(constant):,} constant column(s) get no loading: {listed(constant, data)}")
    if not call["covariance"]:
        call.warn(*data_warnings(data, prepared, settings, comm))
    if max(settings.limits, default=0) > (width := len(found.mean)):
        call.warn(f"--cardinality is above the {width:,} columns, and so sets no limit")
    _say_result(call, found)

    scores, names = [], [name for part in comm.gather(data.row_names or ()) for name in part]
    if not call["covariance"]:
        with together(comm):
            mine = model.scores(data.rows, found.loadings, found.mean, found.scale)
        scores = comm.gather(mine)
    result = PcaResult(found, config, data.description, digest, path)
    on_root(comm, lambda: write_result(out, result, np.vstack(scores) if scores else None, names))
    call.say(f"wrote {', '.join(files_of(config))} to {out}")
    return out
