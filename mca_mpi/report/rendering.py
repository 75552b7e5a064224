"""The style of figures, and their bytes."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

_STYLE: Any = {
    "text.parse_math": False,  # a name with dollar signs is text
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
}
_DPI = 150


@contextmanager
def house_style() -> Iterator[None]:
    """Draw the same whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The page itself shows a name that the figures' font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def render(picture: Figure | Image.Image) -> tuple[bytes, bytes]:
    """As PNG and as PDF."""
    png, pdf = io.BytesIO(), io.BytesIO()
    if isinstance(picture, Figure):
        figure = picture
        figure.savefig(png, format="png", dpi=_DPI)
        figure.set_layout_engine("none")  # laid out once is enough
    else:
        picture.save(png, "PNG")
        # Through Matplotlib, since Pillow's PDF is either lossy or not compressed.
        figure = Figure((picture.width / _DPI, picture.height / _DPI))
        axes = figure.add_axes((0, 0, 1, 1))
        axes.imshow(np.asarray(picture.convert("RGB")), interpolation="none")
        axes.set_axis_off()
    figure.savefig(pdf, format="pdf", dpi=_DPI, metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def templates() -> Environment:
    """The pages of this folder, in which all text is escaped."""
    loader = PackageLoader(__package__, "")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
