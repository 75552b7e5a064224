"""One self-contained HTML page, and the figures that go into it."""

import base64
from collections.abc import Callable, Sequence
from html import escape
from importlib.resources import files
from typing import Any

from matplotlib.figure import Figure
from PIL.Image import Image

from mca_mpi.analysis.rendering import render
from mca_mpi.analysis.study import Study

# Should any text ever escape its escaping, it still cannot run or fetch anything.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Page:
    """Collects sections in order. `figures` maps a file's name to its bytes."""

    def __init__(self, studies: Sequence[Study], with_figures: bool = True) -> None:
        self.studies = studies
        self.with_figures = with_figures
        self.figures: dict[str, bytes] = {}
        self._sections: list[tuple[str, str]] = []

    def _figure(self, stem: str, picture: Figure | Image, caption: str, description: str) -> str:
        rendered = render(picture)
        self.figures |= {f"{stem}.png": rendered.png, f"{stem}.pdf": rendered.pdf}
        source = "data:image/png;base64," + base64.b64encode(rendered.png).decode()
        return (
            f"<figure><figcaption>{escape(caption)} <span>{stem}</span></figcaption>"
            f'<img src="{source}" alt="{escape(description)}"></figure>\n'
        )

    def each(
        self, stem: str, heading: str, note: str, draw: Callable[[Study], Figure | Image | None]
    ) -> str:
        """A figure for each study that has one, side by side."""
        cells = ""
        for number, study in enumerate(self.studies, 1):
            if self.with_figures and (picture := draw(study)) is not None:
                name = f"{number}. {study.name}"
                cells += self._figure(f"{number}-{stem}", picture, name, f"{heading}: {name}")
        return block(heading, note, cells and f'<div class="side">{cells}</div>')

    def together(
        self, stem: str, heading: str, note: str, draw: Callable[[Sequence[Study]], Figure | None]
    ) -> str:
        """One figure of all the studies."""
        figure = draw(self.studies) if self.with_figures else None
        content = "" if figure is None else self._figure(stem, figure, "", heading)
        return block(heading, note, content)

    def section(self, heading: str, *blocks: str) -> None:
        if any(blocks):
            self._sections.append((heading, "".join(blocks)))

    def html(self, summary: dict[str, Any], notices: Sequence[str]) -> str:
        names = ", ".join(study.name for study in self.studies if study.model)
        links = "".join(
            f'<a href="#s{i}">{heading}</a>' for i, (heading, _) in enumerate(self._sections)
        )
        sections = "".join(
            f'<section id="s{i}"><h2>{heading}</h2>\n{content}</section>\n'
            for i, (heading, content) in enumerate(self._sections)
        )
        warnings = "".join(f'<p class="notice">{escape(text)}</p>' for text in notices)
        where = "The figures are also in the folder <code>figures</code>, as PNG and PDF."
        where *= self.with_figures
        style = files("mca_mpi.analysis").joinpath("report.css").read_text("utf-8")
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            '<link rel="icon" href="data:,">\n'
            f"<title>MCA report: {escape(names)}</title><style>{style}</style></head>\n"
            f"<body><header><h1>MCA report</h1><p>{escape(names)}</p></header>\n"
            f"<nav>{links}</nav><main>{warnings}\n{sections}</main>\n"
            f"<footer>Made by mca-mpi {escape(summary['package_version'])}. {where}</footer>\n"
            "</body></html>\n"
        )


def block(heading: str, note: str, content: str) -> str:
    """Content under a heading and a note in plain text; nothing if there is no content."""
    if not content:
        return ""
    return (heading and f"<h3>{escape(heading)}</h3>") + f"<p>{escape(note)}</p>\n{content}\n"
