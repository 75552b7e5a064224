"""The files with a row for each point: patch sets, and the results of inference."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.fingerprint import Fingerprint
from mca_mpi.data.matrices.patch_file import PATCHES, ROWS
from mca_mpi.data.rows import BLOCK_VALUES, Block, as_rows
from mca_mpi.data.stored import Format, read_texts, write_texts
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import Settings
from mca_mpi.parallel import on_root, spans
from mca_mpi.parallel.sums import N_DIGITS, digits, from_digits
from mca_mpi.store import annotated
from mca_mpi.store.causes import cause_names
from mca_mpi.store.files import partial_path, reading_hdf5
from mca_mpi.store.model import Model
from mca_mpi.store.sharded import Arrays, Header, Target, write_sharded
from mca_mpi.store.tables import write_csv

INFERENCE = Format("inference", (Settings,))
POINTS_NAME = "points.h5"
"""The inference of a run's own rows, in its folder."""
TABLE_SUFFIXES = (".csv", ".tsv")
FIT = ("size", "deviance", "cosine")
_OF_CAUSES = ("amplitudes", "marginals", "standard_errors")


class Points(NamedTuple):
    codes: np.ndarray
    """(N, H): the amplitudes, or the probabilities of binary causes."""
    size: np.ndarray
    """(N,): a row's total under a positive noise, and else its length without the baseline."""
    deviance: np.ndarray
    """Twice the nats by which its mean is less likely than a perfect one, for each value."""
    cosine: np.ndarray
    """Between the row and its mean, without the baseline."""
    names: tuple[str, ...] | None
    source: str | None = None
    """The input that they were read from."""

    @property
    def titles(self) -> Sequence[str | int]:
        return self.names or range(len(self.codes))


def _digest(model: Model) -> str:
    return hashlib.sha256(model.params.weights.tobytes()).hexdigest()[:16]


def read_points(path: Path, model: Model) -> Points:
    """What inference under this very model has stored."""
    with reading_hdf5(path, INFERENCE) as file:
        if not file.keys() >= set(FIT):
            raise InputError(f"{path} lacks the points' fit: make it with `mca-mpi infer --fit`")
        if file.attrs["fields_digest"] != _digest(model):
            raise InputError(f"{path} was made with another model")
        codes = file["amplitudes" if "amplitudes" in file else "marginals"][()]
        size, deviance, cosine = (file[name][()] for name in FIT)
        source = next(iter(json.loads(file.attrs["config"])["inputs"]), None)
        return Points(codes, size, deviance, cosine, read_texts(file, "row_names"), source)


def _copy_to_table(source: Path, path: Path) -> None:
    """A point a row, and a column for each value of each array. States have no fixed columns."""
    with source.open("rb") as stream, h5py.File(stream) as file:
        names = (name for name in file if not name.endswith("_names") and "state" not in name)
        arrays = {name: file[name] for name in (*_OF_CAUSES, *names) if name in file}
        n_points, header = len(file["evidence"]), ["point"]
        points, images = (
            read_texts(file, "row_names") or range(n_points),
            read_texts(file, "image_names"),
        )
        causes = [name.removeprefix("unit_") for name in read_texts(file, "cause_names") or ()]
        for name, array in arrays.items():
            features = (
                read_texts(file, "feature_names") if name in ("means", "is_outlier") else None
            )
            columns = causes if name in _OF_CAUSES else features
            header += (
                [f"{name}_{it}" for it in columns or range(array.shape[1])]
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
    model: Model | None = None,
) -> None:
    """With the rows' names, or with each patch's image, position and gain.

    The suffix decides the format. All but HDF5 are for the inference under a `model`.
    """
    suffix = target.path.suffix.lower()
    row_names = [name for names in target.comm.gather(data.row_names or ()) for name in names]
    origins, places = data.origins, {}
    if origins:
        places = {"image": (origins.image, "<i4"), "position": (origins.position, "<i4")}
        places["gain"] = origins.gain, "<f8"

    def whole_block(part: slice) -> Arrays:
        arrays = {
            **block(part),
            **{name: it[part].astype(kind) for name, (it, kind) in places.items()},
        }
        if suffix != ".h5ad":
            return arrays
        return annotated.arranged(arrays, "amplitudes" if "amplitudes" in arrays else "marginals")

    def whole_header() -> Header:
        write_own = header()

        def write(file: h5py.File) -> None:
            write_own(file)
            write_texts(file, "image_names", origins.image_names if origins else None)
            if model and suffix == ".h5ad":
                rows = row_names or list(map(str, range(data.n_total)))
                annotated.complete(file, rows, cause_names(model), model.params.weights)
            else:
                write_texts(file, "row_names", row_names)
                write_texts(file, "cause_names", cause_names(model) if model else None)

        return write

    if suffix not in TABLE_SUFFIXES:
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
    model: Model,
    config: dict[str, Any],
    infer: Callable[[Block], Arrays],
    step: int,
) -> float:
    """Collective. `infer` gives what to store of `step` rows. Returns the free energy."""
    rows, evidence = as_rows(data.rows), np.zeros(N_DIGITS)

    def block(part: slice) -> Arrays:
        arrays = infer(rows.block(part))
        evidence[:] += digits(arrays["evidence"])
        return arrays

    def write(file: h5py.File) -> None:
        INFERENCE.write_header(file, config, None, free_energy=from_digits(evidence) / data.n_total)
        file.attrs["fields_digest"] = _digest(model)
        write_texts(file, "feature_names", data.description.feature_names)

    def header() -> Header:
        target.comm.allreduce(evidence)
        return write

    _write(target, data, block, header, step, model)
    return from_digits(evidence) / data.n_total
