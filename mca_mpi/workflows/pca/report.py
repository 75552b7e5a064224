"""`mca-mpi report` on the result of `mca-mpi pca`."""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from mca_mpi import __version__
from mca_mpi.data.annotations.labels import read_labels
from mca_mpi.data.files import printable
from mca_mpi.errors import InputError
from mca_mpi.options import flag
from mca_mpi.pca import tables
from mca_mpi.store.files import reading_hdf5, write_bytes, writing
from mca_mpi.store.model import MODEL_NAME
from mca_mpi.store.pca import PCA, PCA_NAME, PcaResult, pca_path, read_pca
from mca_mpi.workflows.call import Call
from mca_mpi.workflows.output import claim
from mca_mpi.workflows.pca.folder import SCORES

_PAGE, _SUMMARY = "report.html", "summary.json"
_OPTIONS = {"out", "overwrite", "threads", "figures", "labels"}


def is_pca(run: str) -> bool:
    if os.path.isdir(run):
        return Path(run, PCA_NAME).exists() and not Path(run, MODEL_NAME).exists()
    with suppress(InputError), reading_hdf5(Path(run), PCA):
        return True
    return Path(run).name == PCA_NAME


def _read_scores(path: Path, result: PcaResult) -> tuple[list[str], np.ndarray | None]:
    """The rows' names and scores, if the command has written them beside its file."""
    import pandas as pd

    file, found = path.with_name(SCORES), result.components
    if not (path.name == PCA_NAME and result.fingerprint and file.exists()):
        return [], None
    try:
        table = pd.read_csv(file, dtype={"row": str}, keep_default_na=False)
        scores = table[list(map(tables.title, range(len(found.loadings))))].to_numpy(float)
        if len(scores) < found.n_samples or not np.isfinite(scores).all():
            raise ValueError("some scores are missing")
        return table["row"].tolist(), scores
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{file} is not as `mca-mpi pca` wrote it: {error}") from error


def write_pca_report(call: Call) -> Path:
    """On rank 0."""
    from mca_mpi.report.pca_page import FIGURES, Subject, compose

    if len(call.inputs) > 1:
        raise InputError("a result of `mca-mpi pca` gets a report of its own: name only that")
    if foreign := sorted(call.given.keys() - _OPTIONS):
        raise InputError(f"{flag(foreign[0])} is for a run of MCA, not for a result of PCA")
    path, labels = pca_path(call.inputs[0]), None
    result = read_pca(path)
    row_names, scores = _read_scores(path, result)
    if call["labels"]:
        if scores is None:
            raise InputError(f"--labels needs the {SCORES} that `mca-mpi pca` writes beside {path}")
        source = next(iter(result.config.get("inputs", ())), None)
        labels = read_labels(call["labels"], len(scores), row_names, source)
    usual = path.with_name("report" if path.name == PCA_NAME else f"{path.stem}-report")
    out = Path(call["out"] or usual)
    if out.suffix.lower() in (".html", ".htm") and not out.is_dir():
        raise InputError(f"--out {out}: name a folder; the page is written there as {_PAGE}")
    summary = {"kind": "pca report", "result": str(path.resolve()), "package_version": __version__}

    def other_work(present: list[str]) -> str | None:
        with suppress(OSError, ValueError, AttributeError):
            if json.loads((out / _SUMMARY).read_bytes()).get("result") == summary["result"]:
                return None
        return present[0]

    claim(out, (_PAGE, _SUMMARY, *FIGURES), call["overwrite"], [call["labels"]], other_work)
    subject = Subject(printable(call.inputs[0]), result, scores, labels)
    page, figures = compose(subject, call["figures"])
    header, rows = tables.filled(tables.component_rows(result.components))
    components = [dict(zip(header, row, strict=True)) for row in rows]
    # The summary goes first: it marks the folder as this report's, should the rest be cut short.
    write_bytes(out / _SUMMARY, json.dumps(summary | {"components": components}, indent=1).encode())
    for name in FIGURES:
        if name in figures:
            write_bytes(out / name, figures[name])
        else:
            with writing(out / name):
                (out / name).unlink(missing_ok=True)
    write_bytes(out / _PAGE, page.encode("utf-8", "backslashreplace"))
    call.say(f"Wrote {out / _PAGE}")
    return out / _PAGE
