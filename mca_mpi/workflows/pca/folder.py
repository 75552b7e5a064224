"""The folder that `mca-mpi pca` writes. Only rank 0 calls these."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mca_mpi.data.dataset import Description
from mca_mpi.errors import InputError
from mca_mpi.options import flag
from mca_mpi.pca import tables
from mca_mpi.pca.model import VALIDATION
from mca_mpi.store.files import writing
from mca_mpi.store.pca import PCA_NAME, PcaResult, read_pca, write_pca
from mca_mpi.store.tables import write_csv
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.cubes import CUBE_FILES, write_cube_files
from mca_mpi.workflows.output import check_not_searched, claim, sources_of

SCORES, TIES = "scores.csv", "ties.csv"
_ALWAYS = (PCA_NAME, "features.csv", "variance.csv", "loadings.csv", "loadings.png")
_PATH, _VALIDATION = ("path.csv", "path.png"), ("validation.csv",)
_ALL = (*_ALWAYS, SCORES, TIES, *_PATH, *_VALIDATION, *CUBE_FILES)


def files_of(config: dict[str, Any]) -> tuple[str, ...]:
    chosen = _PATH * bool(config["path"]) + _VALIDATION * (config["cardinality"] == "auto")
    of_rows = (SCORES, *CUBE_FILES * bool(config.get("rows")))
    return _ALWAYS + of_rows * (not config["covariance"]) + chosen


def already_done(
    call: Call, config: dict[str, Any], description: Description, fingerprint: str
) -> bool:
    """Whether the folder holds this very result. One that holds another needs --overwrite."""
    out, own = Path(call["out"]), files_of(config)

    def other_work(present: list[str]) -> str | None:
        if PCA_NAME not in present:
            return next((name for name in present if name in own), None)
        try:
            earlier = read_pca(out / PCA_NAME)
        except InputError as error:
            return f"a file that cannot be read ({error})"
        # The fingerprints stand for the files, wherever they now are.
        names = [name for name in config | earlier.config if name not in ("inputs", "weights")]
        if changed := [name for name in names if earlier.config.get(name) != config.get(name)]:
            flags = (flag(name.removesuffix("_fingerprint")) for name in changed)
            return f"a result with another {', '.join(flags)}"
        same = (earlier.fingerprint, earlier.description) == (fingerprint, description)
        return None if same else "a result of other data"

    check_not_searched(call, out)
    sources = sources_of(call, config["weights"])
    same = claim(out, _ALL, call["overwrite"], sources, other_work)
    return same and all((out / name).exists() for name in own)  # a write cut short is redone


def _named(names: Sequence[str] | None, values: np.ndarray) -> Iterable[list[Any]]:
    labels = names or range(1, len(values) + 1)
    return ([label, *row.tolist()] for label, row in zip(labels, values, strict=True))


def write_result(
    out: Path, result: PcaResult, scores: np.ndarray | None, row_names: Sequence[str] | None
) -> None:
    from mca_mpi.report.pca_plots import Curves, write_curves, write_loadings

    found, replaced = result.components, (out / PCA_NAME).exists()
    # No file of the old result may stay beside the new one, even if writing is cut short.
    for name in _ALL[1:] if replaced else ():
        with writing(out / name):
            (out / name).unlink(missing_ok=True)
    write_pca(out / PCA_NAME, result)
    titles = list(map(tables.title, range(len(found.loadings))))
    write_csv(out / "variance.csv", *tables.filled(tables.component_rows(found)))
    names = result.names
    if ties := list(tables.ties(found, names)):
        write_csv(out / TIES, tables.Tie._fields, ties)
    used = [row for unit in range(len(titles)) for row in tables.feature_rows(found, names, unit)]
    write_csv(out / "features.csv", *tables.filled(used))
    if found.validation is not None:
        tried = ([titles[unit], *rest] for unit, *rest in found.validation.tolist())
        write_csv(out / "validation.csv", VALIDATION.names or (), tried)
    features = _named(result.description.feature_names, found.loadings.T)
    write_csv(out / "loadings.csv", ["feature", *titles], features)
    if scores is not None:
        write_csv(out / SCORES, ["row", *titles], _named(row_names, scores))
        about, variances = result.description, found.explained_variance
        write_cube_files(out, found.loadings, scores, titles, about, row_names, variances)
    write_loadings(out / "loadings.png", found.loadings, found.variance_ratio, result.description)
    if path := result.path:
        sizes, variances = path.cardinalities.tolist(), path.variances.tolist()
        points = zip(sizes, variances, path.variances / found.total_variance, strict=True)
        write_csv(out / "path.csv", ["cardinality", "variance", "ratio"], points)
        panel = Curves("First component", "cardinality K", "variance", sizes, {"": variances})
        write_curves(out / "path.png", [panel])
