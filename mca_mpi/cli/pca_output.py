"""The folder that `mca-mpi pca` writes. Only rank 0 calls these."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Description
from mca_mpi.data.reading import split_name
from mca_mpi.errors import InputError, StorageError
from mca_mpi.pca.model import Components
from mca_mpi.store.files import cause
from mca_mpi.store.pca import PCA_NAME, PcaResult, read_pca, write_pca
from mca_mpi.store.tables import write_csv

_ALWAYS = (PCA_NAME, "loadings.csv", "variance.csv", "loadings.png")
_SCORES, _PATH = ("scores.csv",), ("path.csv", "path.png")
VARIANCE_HEADER = (
    "component",
    "cardinality",
    "explained_variance",
    "ratio",
    "cumulative_ratio",
    "zou_variance",
)


def files_of(config: dict[str, Any]) -> tuple[str, ...]:
    return _ALWAYS + _SCORES * (not config["covariance"]) + _PATH * bool(config["path"])


def existing(out: Path, names: Iterable[str]) -> list[str]:
    """Make the folder, check that it can be written, and list those of `names` that it holds."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
        return [name for name in names if (out / name).exists()]
    except OSError as error:
        raise InputError(f"--out: cannot write to the folder {out}: {cause(error)}") from error


def already_done(
    out: Path, config: dict[str, Any], description: Description, fingerprint: str, overwrite: bool
) -> bool:
    """Whether the folder holds this very result. One that holds another needs `overwrite`."""
    present = existing(out, _ALWAYS + _SCORES + _PATH)
    for text in filter(None, [*config["inputs"], config["weights"]]):
        if Path(split_name(text)[0]).resolve() in [(out / name).resolve() for name in present]:
            raise InputError(f"{text} is an input, and would be overwritten: choose another --out")
    if overwrite or not set(present) & set(files_of(config)):
        return False
    held = present[0]
    if PCA_NAME in present:
        try:
            earlier = read_pca(out / PCA_NAME)
        except InputError as error:
            raise InputError(f"{error}. Choose another --out, or add --overwrite") from error
        # The fingerprints stand for the files, wherever they now are.
        changed = [
            "--" + name.replace("_", "-")
            for name, value in config.items()
            if name not in ("inputs", "weights", "weights_fingerprint")
            and earlier.config.get(name) != value
        ]
        if earlier.config.get("weights_fingerprint") != config["weights_fingerprint"]:
            changed.append("--weights")
        if not changed and (earlier.fingerprint, earlier.description) == (fingerprint, description):
            return set(present) >= set(files_of(config))  # a write that was cut short is redone
        held = (
            f"a result with another {', '.join(changed)}" if changed else "a result of other data"
        )
    raise InputError(f"{out} already holds {held}: choose another --out, or add --overwrite")


def variance_rows(found: Components) -> list[tuple[Any, ...]]:
    ratios = found.explained_variance / found.total_variance
    columns = (
        [f"PC{number}" for number in range(1, len(ratios) + 1)],
        np.count_nonzero(found.loadings, axis=1),
        found.explained_variance,
        ratios,
        np.cumsum(ratios),
        found.zou_variance,
    )
    return list(zip(*columns, strict=True))


def _named(names: Sequence[str] | None, values: np.ndarray) -> Iterable[list[Any]]:
    labels = names or range(1, len(values) + 1)
    return ([label, *row.tolist()] for label, row in zip(labels, values, strict=True))


def write_result(
    out: Path, result: PcaResult, scores: np.ndarray | None, row_names: Sequence[str] | None
) -> None:
    from mca_mpi.analysis.pca_plots import Curves, write_curves, write_loadings

    found, replaced = result.components, (out / PCA_NAME).exists()
    try:
        # No file of the old result may stay beside the new one, even if writing is cut short.
        for name in (*_ALWAYS[1:], *_SCORES, *_PATH) if replaced else ():
            (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"cannot replace {error.filename}: {cause(error)}") from error
    write_pca(out / PCA_NAME, result)
    table = variance_rows(found)
    titles = [row[0] for row in table]
    write_csv(out / "variance.csv", VARIANCE_HEADER, table)
    features = _named(result.description.feature_names, found.loadings.T)
    write_csv(out / "loadings.csv", ["feature", *titles], features)
    if scores is not None:
        write_csv(out / "scores.csv", ["row", *titles], _named(row_names, scores))
    shares = found.explained_variance / found.total_variance
    write_loadings(out / "loadings.png", found.loadings, shares, result.description)
    if path := result.path:
        sizes, variances = path.cardinalities.tolist(), path.variances.tolist()
        points = zip(sizes, variances, path.variances / found.total_variance, strict=True)
        write_csv(out / "path.csv", ["cardinality", "variance", "ratio"], points)
        panel = Curves("First component", "cardinality K", "variance", sizes, {"": variances})
        write_curves(out / "path.png", [panel])
