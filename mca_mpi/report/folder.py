"""The files of a report."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from PIL.Image import Image

from mca_mpi.analysis.comparison.overlay import Overlay
from mca_mpi.analysis.study import Study
from mca_mpi.analysis.summary import KIND
from mca_mpi.report import charts, comparisons, explorer, galleries, tables
from mca_mpi.report.causes import figures as causes
from mca_mpi.report.causes.naming import Naming
from mca_mpi.report.points import figures as points
from mca_mpi.report.points.groups import Cloud
from mca_mpi.report.rendering import house_style, render, templates
from mca_mpi.report.unit_tables import cause_table, feature_table, tuning_table, unit_table
from mca_mpi.store.files import write_bytes, writing
from mca_mpi.store.tables import write_csv

PAGE, SUMMARY, FIGURES = "report.html", "summary.json", "figures"
_OWN_NAME = re.compile(
    r"report\.html|\d+-(units|tuning|features|points|labels)\.csv|figures/[a-z0-9-]+\.(png|pdf)"
)


class Extras(NamedTuple):
    """What is shown of a study beside its fields."""

    naming: Naming | None = None
    cloud: Cloud | None = None


def earlier_summary(out: Path) -> dict[str, Any]:
    """The summary of the report that is in the folder, or nothing."""
    with suppress(OSError, ValueError):
        summary = json.loads((out / SUMMARY).read_bytes())
        if isinstance(summary, dict) and summary.get("kind") == KIND:
            return summary
    return {}


def is_own(name: str) -> bool:
    return name == SUMMARY or bool(_OWN_NAME.fullmatch(name))


def present_files(out: Path) -> list[str]:
    """Those in the folder that a report might replace."""
    names = (path.relative_to(out).as_posix() for path in (*out.glob("*"), *out.glob("figures/*")))
    return sorted(filter(is_own, names))


def _compose(
    studies: Sequence[Study],
    extras: Sequence[Extras],
    summary: dict[str, Any],
    overlay: Overlay | None,
) -> tuple[str, dict[str, bytes]]:
    """One self-contained page, as `page.html` lays it out, and its figures by file name."""
    files: dict[str, bytes] = {}

    def picture(
        stem: str, draw: Callable[..., Figure | Image | None], *arguments: object
    ) -> str | None:
        """Its PNG in base 64, if there is anything to show."""
        if not summary["options"]["figures"] or (drawn := draw(*arguments)) is None:
            return None
        files[f"{stem}.png"], files[f"{stem}.pdf"] = render(drawn)
        return base64.b64encode(files[f"{stem}.png"]).decode()

    pages = templates()
    pages.globals.update(charts=charts, comparisons=comparisons, galleries=galleries, tables=tables)
    pages.globals.update(summary, studies=studies, overlay=overlay, picture=picture, json=json)
    pages.globals.update(causes=causes, points=points, extras=extras, cause_table=cause_table)
    assert pages.loader
    script = pages.loader.get_source(pages, "report.js")[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    units = [explorer.of(study, it.naming) for study, it in zip(studies, extras, strict=True)]
    pages.globals.update(script=script, script_digest=digest, units=units)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    with house_style():
        return pages.get_template("page.html").render().strip(), files


def _tables(study: Study, extras: Extras) -> dict[str, Any]:
    found = {"units": unit_table(study, extras.naming)}
    if study.tuning:
        found["tuning"] = tuning_table(study)
    if study.model and study.model.description.feature_names:
        found["features"] = feature_table(study)
    if cloud := extras.cloud:
        found["points"] = cloud.fit_table()
        if cloud.labels is not None:
            found["labels"] = cloud.group_table()
    return found


def write_files(
    out: Path,
    studies: Sequence[Study],
    extras: Sequence[Extras],
    summary: dict[str, Any],
    overlay: Overlay | None,
) -> None:
    """Write the page, the figures, the tables and the summary; remove an earlier report's rest."""
    page, figures = _compose(studies, extras, summary, overlay)
    csvs = {
        f"{number}-{name}.csv": table
        for number, both in enumerate(zip(studies, extras, strict=True), 1)
        for name, table in _tables(*both).items()
    }
    contents = {f"{FIGURES}/{name}": content for name, content in figures.items()}
    contents[PAGE] = page.encode("utf-8", "backslashreplace")
    names = [*csvs, *contents]
    for name in earlier_summary(out).get("files", ()):
        if name not in names and _OWN_NAME.fullmatch(str(name)):
            with writing(out / name):
                (out / name).unlink(missing_ok=True)
    # The summary goes first: it marks the folder as this report's, should the rest be cut short.
    write_bytes(out / SUMMARY, (json.dumps({**summary, "files": names}, indent=1) + "\n").encode())
    for name, (header, rows) in csvs.items():
        write_csv(out / name, header, rows)
    for name, content in contents.items():
        write_bytes(out / name, content)
