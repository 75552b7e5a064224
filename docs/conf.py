"""Builds the manual: sphinx-build -W docs build/manual"""

from docutils import nodes
from docutils.parsers.rst import Directive

from mca_mpi import __version__
from mca_mpi.cli.commands import COMMANDS
from mca_mpi.cli.main import parser_of

project, release = "mca-mpi", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
html_show_copyright = False
html_theme_options = {"page_width": "1100px"}


class Commands(Directive):
    """A section for each command, with its `--help`."""

    def run(self):
        return [
            nodes.section(
                "",
                nodes.title(text=name),
                nodes.literal_block(text=parser_of(name).format_help(), language="text"),
                ids=[nodes.make_id(name)],
            )
            for name in COMMANDS
        ]


def setup(app):
    app.add_directive("commands", Commands)
