"""A report's folder: whether it may be written, and writing it."""

import json
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mca_mpi.analysis.overlay import Overlay
from mca_mpi.analysis.study import Study
from mca_mpi.analysis.summary import KIND
from mca_mpi.analysis.unit_tables import tuning_table, unit_table
from mca_mpi.errors import InputError, StorageError
from mca_mpi.store.files import cause, write_bytes
from mca_mpi.store.tables import write_csv

PAGE, SUMMARY, FIGURES = "report.html", "summary.json", "figures"
_OWN_NAME = re.compile(r"report\.html|\d+-(units|tuning)\.csv|figures/[a-z0-9-]+\.(png|pdf)")


def _earlier(out: Path) -> dict[str, Any]:
    """The summary of the report that is in the folder, or nothing."""
    with suppress(OSError, ValueError):
        summary = json.loads((out / SUMMARY).read_bytes())
        if isinstance(summary, dict) and summary.get("kind") == KIND:
            return summary
    return {}


def claim(out: Path, request: dict[str, Any], overwrite: bool) -> None:
    """Make the folder, and refuse it before any work if it is unwritable or holds other results.

    The same `request` again may refresh its own report, as for a run that has since gone on.
    """
    if out.suffix.lower() in (".html", ".htm") and not out.is_dir():
        raise InputError(f"--out {out}: name a folder; the page is written there as {PAGE}")
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
        names = (
            path.relative_to(out).as_posix() for path in (*out.glob("*"), *out.glob("figures/*"))
        )
        at_risk = sorted(name for name in names if name == SUMMARY or _OWN_NAME.fullmatch(name))
    except OSError as error:
        raise InputError(f"--out: cannot write to the folder {out}: {cause(error)}") from error
    if at_risk and not overwrite and (earlier := _earlier(out)).get("request") != request:
        held = "a report of other runs or options" if earlier else at_risk[0]
        raise InputError(f"{out} already holds {held}: choose another --out, or add --overwrite")


def write_report(
    out: Path, studies: Sequence[Study], summary: dict[str, Any], overlay: Overlay | None
) -> None:
    """Write the page, the figures, the tables and the summary; remove an earlier report's rest."""
    from mca_mpi.analysis.contents import compose

    page, figures = compose(studies, summary, overlay)
    tables = {f"{n}-units.csv": unit_table(study) for n, study in enumerate(studies, 1)}
    tables |= {f"{n}-tuning.csv": tuning_table(s) for n, s in enumerate(studies, 1) if s.tuning}
    contents = {f"{FIGURES}/{name}": content for name, content in figures.items()}
    contents[PAGE] = page.encode("utf-8", "backslashreplace")
    names = [*tables, *contents]
    try:
        (out / FIGURES).mkdir(exist_ok=True)
        for name in _earlier(out).get("files", ()):
            if name not in names and _OWN_NAME.fullmatch(str(name)):
                (out / name).unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"cannot write {error.filename}: {cause(error)}") from error
    # The summary goes first: it marks the folder as this report's, should the rest be cut short.
    write_bytes(out / SUMMARY, (json.dumps({**summary, "files": names}, indent=1) + "\n").encode())
    for name, (header, rows) in tables.items():
        write_csv(out / name, header, rows)
    for name, content in contents.items():
        write_bytes(out / name, content)
