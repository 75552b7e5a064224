"""The folder that `mca-mpi pca` writes. Only rank 0 calls these."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mca_mpi.data.dataset import Description
from mca_mpi.errors import InputError
from mca_mpi.options import flag
from mca_mpi.pca.model import Components
from mca_mpi.store.files import writing
from mca_mpi.store.pca import PCA_NAME, PcaResult, read_pca, write_pca
from mca_mpi.store.tables import write_csv
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.output import check_not_searched, claim, sources_of

_ALWAYS = (PCA_NAME, "loadings.csv", "variance.csv", "loadings.png")
_SCORES, _PATH = ("scores.csv",), ("path.csv", "path.png")


class VarianceRow(NamedTuple):
    """Its fields name the columns of variance.csv."""

    component: str
    cardinality: int
    explained_variance: float
    ratio: float
    cumulative_ratio: float
    zou_variance: float


def files_of(config: dict[str, Any]) -> tuple[str, ...]:
    return _ALWAYS + _SCORES * (not config["covariance"]) + _PATH * bool(config["path"])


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
    same = claim(out, _ALWAYS + _SCORES + _PATH, call["overwrite"], sources, other_work)
    return same and all((out / name).exists() for name in own)  # a write cut short is redone


def variance_rows(found: Components) -> list[VarianceRow]:
    ratios = found.variance_ratio
    columns = (
        [f"PC{number}" for number in range(1, len(ratios) + 1)],
        np.count_nonzero(found.loadings, axis=1),
        found.explained_variance,
        ratios,
        np.cumsum(ratios),
        found.zou_variance,
    )
    return [VarianceRow(*row) for row in zip(*columns, strict=True)]


def _named(names: Sequence[str] | None, values: np.ndarray) -> Iterable[list[Any]]:
    labels = names or range(1, len(values) + 1)
    return ([label, *row.tolist()] for label, row in zip(labels, values, strict=True))


def write_result(
    out: Path, result: PcaResult, scores: np.ndarray | None, row_names: Sequence[str] | None
) -> None:
    from mca_mpi.report.pca_plots import Curves, write_curves, write_loadings

    found, replaced = result.components, (out / PCA_NAME).exists()
    # No file of the old result may stay beside the new one, even if writing is cut short.
    for name in (*_ALWAYS[1:], *_SCORES, *_PATH) if replaced else ():
        with writing(out / name):
            (out / name).unlink(missing_ok=True)
    write_pca(out / PCA_NAME, result)
    table = variance_rows(found)
    titles = [row.component for row in table]
    write_csv(out / "variance.csv", VarianceRow._fields, table)
    features = _named(result.description.feature_names, found.loadings.T)
    write_csv(out / "loadings.csv", ["feature", *titles], features)
    if scores is not None:
        write_csv(out / "scores.csv", ["row", *titles], _named(row_names, scores))
    write_loadings(out / "loadings.png", found.loadings, found.variance_ratio, result.description)
    if path := result.path:
        sizes, variances = path.cardinalities.tolist(), path.variances.tolist()
        points = zip(sizes, variances, path.variances / found.total_variance, strict=True)
        write_csv(out / "path.csv", ["cardinality", "variance", "ratio"], points)
        panel = Curves("First component", "cardinality K", "variance", sizes, {"": variances})
        write_curves(out / "path.png", [panel])
