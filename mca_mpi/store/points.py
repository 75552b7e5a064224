"""The files with a row for each point: patch sets, and the results of inference."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.fingerprint import Fingerprint
from mca_mpi.data.matrices.patch_file import PATCHES, ROWS
from mca_mpi.data.rows import BLOCK_VALUES, as_rows
from mca_mpi.data.stored import Format, read_texts, write_texts
from mca_mpi.mca.method import Posterior
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import on_root, spans
from mca_mpi.parallel.sums import N_DIGITS, digits, from_digits
from mca_mpi.store.files import partial_path
from mca_mpi.store.sharded import Arrays, Header, Target, write_sharded
from mca_mpi.store.tables import write_csv

INFERENCE = Format("inference", (Settings,))


def _copy_to_table(source: Path, path: Path) -> None:
    """A point a row, and a column for each value of each array. States have no fixed columns."""
    with source.open("rb") as stream, h5py.File(stream) as file:
        arrays = {
            name: it
            for name, it in file.items()
            if not name.endswith("_names") and not name.startswith("state")
        }
        n_points, header = len(file["evidence"]), ["point"]
        points, images = (
            read_texts(file, "row_names") or range(n_points),
            read_texts(file, "image_names"),
        )
        for name, array in arrays.items():
            features = read_texts(file, "feature_names") if name == "means" else None
            header += (
                [f"{name}_{it}" for it in features or range(array.shape[1])]
                if array.ndim > 1
                else [name]
            )

        def rows() -> Iterator[list[object]]:
            for part in spans(n_points, len(header)):
                blocks = {name: it[part] for name, it in arrays.items()}
                if images:
                    blocks["image"] = np.take(images, blocks["image"])
                lists = (it.reshape(len(it), -1).tolist() for it in blocks.values())
                for point, *cells in zip(points[part], *lists, strict=True):
                    yield [point, *chain(*cells)]

        write_csv(path, header, rows())


def _write(
    target: Target,
    data: Dataset,
    block: Callable[[slice], Arrays],
    header: Callable[[], Header],
    step: int,
) -> None:
    """With the rows' names, or with each patch's image, position and gain."""
    row_names = [name for names in target.comm.gather(data.row_names or ()) for name in names]
    origins, places = data.origins, {}
    if origins:
        places = {"image": (origins.image, "<i4"), "position": (origins.position, "<i4")}
        places["gain"] = origins.gain, "<f8"

    def whole_block(part: slice) -> Arrays:
        return {
            **block(part),
            **{name: it[part].astype(kind) for name, (it, kind) in places.items()},
        }

    def whole_header() -> Header:
        write_own = header()

        def write(file: h5py.File) -> None:
            write_own(file)
            write_texts(file, "row_names", row_names)
            write_texts(file, "image_names", origins.image_names if origins else None)

        return write

    if target.path.suffix.lower() != ".csv":
        return write_sharded(target, data.rows.shape[0], step, whole_block, whole_header)
    # The ranks finish their rows in no order, so the table is copied from an HDF5 file.
    scratch = target._replace(path=target.comm.broadcast(partial_path(target.path)))
    try:
        write_sharded(scratch, data.rows.shape[0], step, whole_block, whole_header)
        on_root(target.comm, lambda: _copy_to_table(scratch.path, target.path))
    finally:
        if target.comm.is_root:
            scratch.path.unlink(missing_ok=True)


def write_patches(
    target: Target, data: Dataset, config: dict[str, Any], **more: np.ndarray
) -> None:
    """Collective. `more` are further arrays with a row for each of this rank's patches."""
    rows = as_rows(data.rows)
    digest = Fingerprint(rows.shape[1], np.float32)

    def block(part: slice) -> Arrays:
        digest.add(values := rows[part].astype("<f4", copy=False), data.start + part.start)
        return {ROWS: values, **{name: it[part] for name, it in more.items()}}

    def header() -> Header:
        text = digest.text(target.comm)
        return lambda file: PATCHES.write_header(file, config, data.description, fingerprint=text)

    _write(target, data, block, header, max(1, 2 * BLOCK_VALUES // rows.shape[1]))


def write_inference(
    target: Target,
    data: Dataset,
    config: dict[str, Any],
    infer: Callable[[np.ndarray], tuple[Posterior, np.ndarray | None]],
    step: int,
) -> float:
    """Collective. `infer` gives the posterior and the log of the mass held, for `step` rows.

    Returns the free energy.
    """
    rows, evidence = as_rows(data.rows), np.zeros(N_DIGITS)

    def block(part: slice) -> Arrays:
        found, log_mass_held = infer(rows[part])
        evidence[:] += digits(found.evidence)
        arrays = {"evidence": found.evidence, "marginals": found.marginals}
        if found.amplitudes.shape[1]:
            arrays |= {"amplitudes": found.amplitudes, "standard_errors": found.standard_errors}
        if found.means.shape[1]:
            arrays["means"] = found.means
        if found.states.shape[1]:
            arrays["states"] = found.states
            arrays["state_probabilities"] = np.exp(found.log_probabilities)
        if log_mass_held is not None:
            arrays["truncation_mass"] = np.exp(log_mass_held)
        return arrays

    def write(file: h5py.File) -> None:
        INFERENCE.write_header(file, config, None, free_energy=from_digits(evidence) / data.n_total)
        write_texts(file, "feature_names", data.description.feature_names)

    def header() -> Header:
        target.comm.allreduce(evidence)
        return write

    _write(target, data, block, header, step)
    return from_digits(evidence) / data.n_total
