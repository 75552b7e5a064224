"""From one matrix, table or patch set to this rank's rows."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mca_mpi.data import preprocess
from mca_mpi.data.copies import refuse_differing_copies
from mca_mpi.data.dataset import Dataset, Description, Layout, guessed_square, precision_of
from mca_mpi.data.facts.gather import Facts, gather
from mca_mpi.data.files import split_name
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.limits import check_matrix_size, shape_text
from mca_mpi.data.matrices import diagnostics, market, patch_file
from mca_mpi.data.matrices.arrays import Dense
from mca_mpi.data.matrices.containers import last_axis_warnings
from mca_mpi.data.matrices.holding import held_halves, held_rows, left_on_disk
from mca_mpi.data.matrices.matrix import Matrix, Reader, open_matrix
from mca_mpi.data.names import order_by_name
from mca_mpi.data.options import MatrixOptions, Normalisation, Preprocessing, sides, size_of
from mca_mpi.data.preprocess.counts import normalise
from mca_mpi.data.preprocess.signs import split_description, split_signs
from mca_mpi.data.request import Request
from mca_mpi.data.rows import (
    BLOCK_VALUES,
    Compressed,
    Derived,
    Rows,
    RowSource,
    canonical,
    changed,
    is_sparse,
)
from mca_mpi.errors import InputError
from mca_mpi.options import flag
from mca_mpi.parallel import on_root, spans, together

_FOR_TABLES = ("header", "row_names", "skip_rows", "ignore_columns")


class _Loaded(NamedTuple):
    rows: RowSource
    description: Description
    note: str
    """What was done to them, for the summary."""


def _picture_shape(matrix: Matrix, asked: str | None) -> tuple[int, int] | None:
    if asked == "none":
        return None
    if asked is not None:
        height, width = map(int, asked.split("x"))
        if height * width != matrix.n_columns:
            raise InputError(
                f"--shape {asked} has {height * width:,} pixels, but a row of {matrix.name} has "
                f"{matrix.n_columns:,} values"
            )
        return height, width
    if len(matrix.shape) > 2:
        sides = [side for side in matrix.shape[1:] if side > 1]
        return (sides[0], sides[1]) if len(sides) == 2 else None
    return guessed_square(matrix.n_columns) if matrix.feature_names is None else None


def _cube_layout(matrix: Matrix, rows: str, asked: str | None) -> Layout:
    """A matrix that was flattened already needs its `--shape`, unless that is a square."""
    count = matrix.n_columns if rows == "frames" else matrix.shape[0]
    shape = matrix.scene or (matrix.shape[1:] if len(matrix.shape) == 3 else None)
    if asked not in (None, "none"):
        shape = sides(str(asked))
    if not (shape := shape or guessed_square(count)) or math.prod(shape) != count:
        raise InputError(
            f"--rows {rows} needs the --shape HEIGHTxWIDTH of the {count:,} pixels of {matrix.name}"
        )
    picture = shape[0], shape[1]
    return Layout(picture, rows=rows) if rows == "frames" else Layout(rows=rows, scene=picture)


def _raw_shape(matrix: Matrix, steps: Preprocessing) -> tuple[int, int]:
    """Of the raw patches: with the filter's margin, or without it."""
    held = [n for n in matrix.shape[1:] if n > 1]
    for shape in (steps.window, steps.shape):
        if held in ([n for n in shape if n > 1], [math.prod(shape)]):
            return shape
    side = math.isqrt(matrix.n_columns)
    held = [side, side] if held == [side * side] else held
    if len(held) != 2:
        raise InputError(
            f"--preprocess needs patches, but a row of {matrix.name} has "
            f"{shape_text(matrix.shape[1:])} values: give their --patch-size as HEIGHTxWIDTH"
        )
    inner = [n - 2 * steps.margin for n in held]
    whole, cropped = size_of(held), size_of(inner)
    crop = f", or {cropped} to crop the filter's margin" if steps.margin and min(inner) > 1 else ""
    raise InputError(
        f"{matrix.name} holds patches of {shape_text(held)} pixels, which does not fit "
        f"--patch-size {steps.patch_size}. That must be {whole} to keep them whole{crop}"
    )


def _preprocessed(matrix: Matrix, request: Request) -> _Loaded:
    comm, steps = request.comm, request.preprocessing()
    if request.missing:
        raise InputError(
            "--missing is not built for --preprocess, whose filters would spread missing values"
        )
    check_matrix_size(matrix.name, matrix.shape)
    shape = _raw_shape(matrix, steps)
    pad = (steps.window[0] - shape[0]) // 2
    split, steps = steps.on_off, replace(steps, on_off=False)
    whole = matrix.shape[0], steps.n_features
    rows = request.allocate(matrix.name, whole, split, matrix.origin is not None)
    source: RowSource = left_on_disk(matrix, request, np.float32) if rows is None else rows
    preprocess.compile_kernel(comm)

    def made(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        windows = np.pad(raw.reshape(-1, *shape), [(0, 0), *[(pad, pad)] * 2], "symmetric")
        return preprocess.rows_of_windows(windows, steps, matrix.name)

    span = matrix.span
    peaks = np.empty(len(span), np.float32)
    with together(comm):
        for part in spans(len(span), math.prod(steps.window), BLOCK_VALUES):
            matrix.fill(span[part], raw := np.empty((len(span[part]), matrix.n_columns), "f4"))
            block, peaks[part] = made(raw)
            if rows is not None:
                rows[part] = block
    steps = preprocess.settle_gain(rows, peaks, steps, comm)
    if rows is None:
        source = Derived(source, lambda raw, _: made(raw)[0], steps.n_features, np.float32)
    about = preprocess.describe(replace(steps, on_off=split))
    note = f"; preprocessed to {shape_text(steps.shape)} pixels" + ", with mirrored edges" * bool(
        pad
    )
    return _Loaded(split_signs(source) if split else source, about, note)


def _in_models_order(data: Dataset, name: str, stored: Description) -> Dataset:
    names = stored.feature_names
    if not (order := order_by_name(data.description.feature_names, names, name, "the model")):
        return data
    if is_sparse(data.rows):
        rows: RowSource = canonical(data.rows[:, order])
    elif isinstance(data.rows, Compressed):
        rows = changed(data.rows, lambda block, _: canonical(block[:, order]))
    else:
        rows = Derived(data.rows, lambda block, _: block[:, order], len(order), data.rows.dtype)
    about = replace(data.description, feature_names=names)
    summary = f"{data.summary}; matched by name"
    return replace(data, rows=rows, facts=None, description=about, summary=summary)


def _check_against_model(name: str, found: Description, stored: Description) -> list[str]:
    """Warn of patches that were made in another way."""
    if found.preprocessing is None or stored.preprocessing is None:
        return []
    changes = Preprocessing.differences(found.preprocessing, stored.preprocessing)
    return [f"{name} was made with {flag(key)} {a}, the model with {b}" for key, a, b in changes]


def _unused_steps(request: Request, made: Mapping[str, object] | None) -> list[str]:
    changes = Preprocessing.differences(request.options.preprocessing.to_options(), {})
    unused = [
        flag(key)
        for key, value, _ in changes
        if key not in ("patch_size", "on_off") and value != (made or {}).get(key)
    ]
    if not unused or request.stored is not None:
        return []
    hint = "" if made else ". If they are raw patches, add --preprocess"
    return [f"the rows are used as they are, without {', '.join(unused)}{hint}"]


def _plain(matrix: Matrix, request: Request, made: Description | None) -> _Loaded:
    """The rows unchanged, or only split. `made` is a patch set's own description."""
    options, stored = request.options, request.stored
    description, note = made, "; a patch set"
    if description is None and options.rows:
        layout = _cube_layout(matrix, options.rows, options.shape)
        description = Description(layout, None, matrix.feature_names)
        note = (
            f"; the {options.rows} of a scene of {shape_text(layout.scene or layout.shape or ())}"
        )
    elif description is None:
        shape = _picture_shape(matrix, options.shape)
        description = Description(Layout(shape), None, matrix.feature_names)
        is_flat = len(matrix.shape) == 2
        note = f"; drawn as {shape_text(shape)} pictures" if shape and is_flat else ""
    split = options.on_off
    if split is None and stored is not None:
        split = stored.layout.on_off and stored.preprocessing is None
    if description.layout.on_off:
        return _Loaded(held_halves(matrix, request), description, note)
    if split:
        layout = replace(description.layout, on_off=True)
        description = replace(split_description(description), layout=layout)
        note += "; split into ON and OFF"
    return _Loaded(held_rows(matrix, request, bool(split)), description, note)


def _flags(steps: Mapping[str, object] | None) -> str:
    words = (flag(key) + (f" {it}" if it is not True else "") for key, it in (steps or {}).items())
    return " ".join(words) or "no normalisation"


def _normalised(data: Dataset, matrix: Matrix, request: Request) -> Dataset:
    """As the model's data was, or else as asked. A patch set may be so already."""
    name, asked, done = matrix.name, request.options.normalisation, data.description.normalisation
    wanted = asked if request.stored is None else request.stored.normalisation or {}
    settled = wanted if request.stored else done or asked
    for key in asked:
        if asked[key] != settled.get(key) and not (asked[key] == "median" and key in settled):
            source = "the model was learnt" if request.stored else f"{name} was made"
            raise InputError(f"{flag(key)} cannot change: {source} with {_flags(settled)}")
    if done and done != settled:
        raise InputError(f"{name} was made with {_flags(done)}, the model with {_flags(settled)}")
    if done or not settled:
        return data
    if data.description.preprocessing:
        raise InputError(f"{name} holds patches of images, but {_flags(settled)} is for counts")
    steps = Normalisation.from_options(settled)
    comm, dtype = request.comm, request.dtype
    rows, steps, warnings = normalise(
        data.rows, steps, name, comm, data.start, dtype, matrix.is_logged
    )
    return replace(
        data,
        rows=rows,
        facts=None,
        description=replace(data.description, normalisation=steps.to_options()),
        summary=f"{data.summary}; normalised by {_flags(steps.to_options())}",
        warnings=(*data.warnings, *warnings),
    )


def _data_warnings(matrix: Matrix, data: Dataset, request: Request) -> list[str]:
    """Collective. About rows and columns that may be no data."""
    options, comm, found = request.options, request.comm, list(matrix.column_warnings)
    if not matrix.column_ids:
        changed = MatrixOptions.differences(options.to_options(), {})
        if unused := [flag(key) for key, *_ in changed if key in _FOR_TABLES]:
            found.append(f"{matrix.name} is no table, and is read without {', '.join(unused)}")
        if not matrix.warnings and isinstance(matrix.array, Dense):
            found += filter(None, [diagnostics.unfilled_end(data, matrix.name, comm)])
    is_settled = options.shape or options.rows or request.stored
    is_settled = is_settled or matrix.shape[1:] != data.rows.shape[1:]
    if not is_settled and (extra := diagnostics.extra_column(data, comm)):
        (column, side), names = extra, matrix.feature_names
        how = "remove it"
        if matrix.column_ids and not matrix.transposed:
            how = f"give --ignore-columns {shlex.quote(matrix.column_ids[column])}"
        found.append(
            f"{matrix.name}: without {diagnostics.labelled('column', column, names)}, the rows are "
            f"pictures of {side} × {side}. If it is a label, {how}"
            + f", and add --shape {side}x{side}" * bool(names)
            + ". If it is data, give --shape none"
        )
    return found


def _checked_facts(matrix: Matrix, rows: RowSource, request: Request) -> Facts:
    """Collective. For rows that stay on disk, this is the first look at their values."""
    comm, span = request.comm, matrix.span
    facts = gather(rows, span.start, matrix.shape[0], comm, request.outliers, request.dtype)
    with together(comm):
        for row in facts.not_finite(bool(request.missing))[:1].tolist():
            matrix.fill(
                span[row : row + 1], np.empty((1, matrix.n_columns), rows.dtype), request.missing
            )
    return facts


def _locate(text: str) -> tuple[Path, str | None]:
    path, wanted = split_name(text)
    return market.matrix_in(path) or path, wanted


def load_rows(text: str, request: Request, reader: type[Reader] = Reader) -> Dataset:
    """Collective."""
    comm, options = request.comm, request.options
    path, wanted = on_root(comm, lambda: _locate(text))
    refuse_differing_copies([path], comm)
    header = patch_file.Header()
    if wanted is None and not options.transpose and not options.rows:
        header = on_root(comm, lambda: patch_file.read_header(path))
    if made := header.description:
        wanted = patch_file.ROWS
    by_values = request.by_values and request.compact and not options.preprocess
    with open_matrix(path, wanted, options, comm, request.missing, reader, by_values) as matrix:
        precision = precision_of(matrix.array.dtype)
        start, warnings = matrix.span.start, list(matrix.warnings)
        if not options.rows:
            warnings += last_axis_warnings(matrix.name, matrix.shape, options.transpose)
        if options.preprocess and not (made and made.preprocessing):
            rows, description, note = _preprocessed(matrix, request)
        else:
            rows, description, note = _plain(matrix, request, made)
            warnings += _unused_steps(request, description.preprocessing)
        is_needed = isinstance(matrix.array, Dense) or request.missing
        facts = _checked_facts(matrix, rows, request) if is_needed else None
    digest = header.fingerprint
    if facts and description == made and rows.dtype == np.float32:
        digest = (
            facts.fingerprint if request.dtype == np.float32 else fingerprint(rows, start, comm)
        )
    if digest != header.fingerprint:
        raise InputError(
            f"{path} is damaged or was edited: its patches do not match its fingerprint. "
            f"To use them as a plain matrix, name {path}:{patch_file.ROWS}"
        )
    if request.stored is not None:
        warnings += _check_against_model(matrix.name, description, request.stored)
    if facts and request.missing:
        share = facts.missing_by_column.sum() / matrix.shape[0] / rows.shape[1]
        note += f"; {share:.1%} of the values are missing"
    with together(comm):
        mine = slice(start, start + rows.shape[0])
        origins = patch_file.read_origins(path, mine) if made else None
    if isinstance(rows, Rows) and rows.on_disk:
        note += "; left on disk, and read in blocks"
        if request.strided and not rows.seeks_rows:
            warnings.append(
                f"single rows of {matrix.name} cannot be read, as it is compressed, chunked or "
                "stored by column, so search reads all of it for each batch. A copy made by "
                "`mca-mpi patches` is many times faster"
            )
    data = Dataset(
        rows,
        start,
        matrix.shape[0],
        description,
        header.row_names[mine] if header.row_names else matrix.row_names,
        summary=f"{path if made else matrix.name}: {matrix.summary}{note}",
        origins=origins,
        precision=precision,
        facts=facts,
    )
    warnings += [] if made else _data_warnings(matrix, data, request)
    data = _in_models_order(data, matrix.name, request.stored) if request.stored else data
    return _normalised(replace(data, warnings=tuple(warnings)), matrix, request)
