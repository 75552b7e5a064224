"""A whole file of images, with its axes and its pixel size."""

import math
import re
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mca_mpi.data.files import first_bytes, quiet_logger, reading
from mca_mpi.data.images import tiff
from mca_mpi.data.images.pixels import open_image
from mca_mpi.data.matrices.containers import read_whole
from mca_mpi.errors import InputError

if TYPE_CHECKING:
    from tifffile import TiffFile

POSITIONS = "R"
"""The axis along which a file's several stacks of one shape lie."""
_CHANNELS = "CES"  # channels, wavelengths and the samples of a pixel
_IMAGEJ_SHAPE = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack")
_INCH = 2


@dataclass(frozen=True)
class Calibration:
    """What a file says of its pixels, as tifffile takes it."""

    resolution: tuple[float, float] | None = None
    """Pixels a unit, across and down."""
    unit: int = 1
    """TIFF's code: 1 for none, or ImageJ's own; 2 for an inch; 3 for a centimetre."""
    flavour: str = ""
    """`imagej`, `ome` or nothing."""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Stack:
    values: np.ndarray
    axes: str
    """A letter each, as tifffile has them. Three samples, S, are red, green and blue."""
    calibration: Calibration = Calibration()
    warnings: tuple[str, ...] = ()

    @property
    def is_colour(self) -> bool:
        return "S" in self.axes and self.values.shape[self.axes.index("S")] == 3

    def _order(self) -> tuple[list[int], int]:
        """The axes as frames, rows, columns and channels; and how many are channels."""
        ranks = [max(0, f" YX{_CHANNELS}".find(letter)) for letter in self.axes]
        return sorted(range(len(ranks)), key=ranks.__getitem__), sum(rank > 2 for rank in ranks)

    def frames(self) -> np.ndarray:
        """(n, height, width, channels)."""
        order, count = self._order()
        values = self.values.transpose(order)
        shape, split = values.shape, values.ndim - count
        return values.reshape(-1, *shape[split - 2 : split], math.prod(shape[split:]))

    def holding(self, frames: np.ndarray) -> "Stack":
        """With other values, laid out as `frames` gives them."""
        order = self._order()[0]
        values = frames.reshape([self.values.shape[axis] for axis in order])
        return replace(self, values=values.transpose(np.argsort(order)))

    def named(self, axes: str | None, name: object) -> "Stack":
        if axes is None:
            return self
        letters = axes.upper()
        if len(letters) != self.values.ndim or sorted(re.findall("[XY]", letters)) != ["X", "Y"]:
            raise InputError(
                f"--axes {axes} must have one Y, one X and a letter for each other axis, "
                f"such as TCYX: {name} has shape {self.values.shape}"
            )
        return replace(self, axes=letters)


def array_stack(values: np.ndarray, name: object) -> Stack:
    """The last two axes are rows and columns, unless a short one follows them."""
    if values.dtype.kind not in "buif":
        raise InputError(f"{name} holds {values.dtype} values, where real numbers are needed")
    if values.ndim < 2 or not values.size:
        raise InputError(f"{name} has shape {values.shape}, which is not that of an image")
    last = "YXS" if values.ndim > 2 and values.shape[-1] <= 4 else "YX"
    return Stack(values, last.rjust(values.ndim, "Q"))


def _ome(text: str) -> dict[str, Any]:
    from xml.etree.ElementTree import fromstring

    pixels = fromstring(text).findall(".//{*}Pixels")[0]
    kept = {key: it for key, it in pixels.items() if key.startswith(("PhysicalSize", "TimeIncr"))}
    names = [channel.get("Name") for channel in pixels.findall("{*}Channel")]
    return kept | ({"Channel": {"Name": names}} if names and all(names) else {})


def _calibration(file: "TiffFile") -> Calibration:
    page = file.pages.first
    resolution = page.resolution if "XResolution" in page.tags and all(page.resolution) else None
    plain = Calibration(resolution, int(page.resolutionunit))
    if file.ome_metadata:
        return replace(plain, flavour="ome", metadata=_ome(file.ome_metadata))
    if file.imagej_metadata is not None:
        kept = {key: it for key, it in file.imagej_metadata.items() if key not in _IMAGEJ_SHAPE}
        return replace(plain, flavour="imagej", metadata=kept)
    sizes: list[float] = [0.0]
    if file.lsm_metadata:
        sizes, unit = [1e6 * file.lsm_metadata[f"VoxelSize{axis}"] for axis in "XYZ"], "um"
    elif (about := file.stk_metadata or {}).get("SpatialCalibration"):
        sizes = [about.get("XCalibration", 0), about.get("YCalibration", 0), about["ZDistance"][0]]
        unit = about.get("CalibrationUnits", "um")
    if not all(sizes[:2]):
        return plain
    metadata = {"unit": unit} | ({"spacing": float(sizes[2])} if sizes[2] > 0 else {})
    return Calibration((1 / sizes[0], 1 / sizes[1]), 1, "imagej", metadata)


def _as_series(stack: Stack, path: Path) -> Stack:
    """With the axes that a TIFF declares, if they account for all its planes."""
    import tifffile

    with quiet_logger("tifffile"), tifffile.TiffFile(path) as file:
        series, stack = file.series[0], replace(stack, calibration=_calibration(file))
        if stack.axes in ("YX", "YXS"):
            return stack
        alike = [it for it in file.series if (it.axes, it.shape) == (series.axes, series.shape)]
        alike = alike if file.is_ome or series.ndim > stack.values.ndim - 1 else alike[:1]
        if len(alike) * series.size == stack.values.size and {"X", "Y"} <= {*series.axes}:
            axes = series.axes if stack.is_colour else series.axes.replace("S", "C")
            values = np.array([it.asarray(maxworkers=1) for it in alike])
            whole = replace(stack, values=values, axes=POSITIONS + axes)
            whole = whole if len(alike) > 1 else replace(stack, values=values[0], axes=axes)
            first, expected = whole.frames()[0], stack.frames()[0]
            if np.array_equal(first[..., : expected.shape[2]], expected, equal_nan=True):
                return whole
    if series.ndim < stack.values.ndim + (len(file.series) == 1):
        return stack
    warning = f"{path} is taken as {len(stack.values)} frames in a row: its axes are not kept"
    return replace(stack, calibration=replace(stack.calibration, flavour=""), warnings=(warning,))


def read_stack(path: Path) -> Stack:
    """An image file of any number of planes, without its alpha channel; or an .npy."""
    if path.suffix.lower() == ".npy":
        return array_stack(read_whole(path), path)
    with open_image(path) as pages:
        pages = pages.as_frames() if pages.channel_warning and len(pages.bands[0]) > 3 else pages
        first = pages.read(0)
        values = np.empty((len(pages.shapes), *first.shape), first.dtype.newbyteorder("="))
        for number in range(len(values)):
            plane = pages.read(number) if number else first
            if plane.shape != first.shape or plane.dtype.name != first.dtype.name:
                raise InputError(
                    f"{path} holds images of different sizes or depths: save them as a folder"
                )
            values[number] = plane
    axes = "I" * (len(values) > 1) + "YX" + "S" * (first.shape[2] > 1)
    stack = Stack(values.reshape([values.shape["IYXS".index(axis)] for axis in axes]), axes)
    head = first_bytes(path)
    with reading(path), warnings.catch_warnings(action="ignore"):
        if head.startswith(tiff.SIGNATURES):
            return _as_series(stack, path)
        if not head.startswith((b"\x89PNG", b"\xff\xd8", b"BM")):
            return stack
        from PIL import Image

        with Image.open(path) as image:
            across, down = map(float, image.info.get("dpi", (0, 0)))
    return replace(stack, calibration=Calibration((across, down), _INCH)) if across > 0 else stack
