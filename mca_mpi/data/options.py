"""How data is read and preprocessed."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mca_mpi.data.limits import MAX_PATCH_SIZE, MAX_ROWS
from mca_mpi.errors import InputError
from mca_mpi.options import SWITCH, Kind, Options, like, number, one_of, option, texts, whole

Size = int | str | Sequence[int]
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "bar": "|"}
_GAINS = ("patch", "fixed", "none")
_SIDES = re.compile(r"\W*([1-9]\d*)\s*[xX×, ]\s*([1-9]\d*)\W*")
_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}


def _sign(name: object) -> str:
    return {**DELIMITERS, "\\t": "\t"}.get(str(name), str(name))


def sides(size: Size) -> tuple[int, int]:
    """The height and width of a patch size: one side, "32x15" or (32, 15)."""
    if not isinstance(size, Sequence):
        return size, size
    if isinstance(size, str):
        both = _SIDES.fullmatch(size)
        return (int(both[1]), int(both[2])) if both else (int(size), int(size))
    height, width = size
    return height, width


def size_of(shape: Size) -> int | str:
    """A patch size as it is stored: a square's side, or else HEIGHTxWIDTH."""
    height, width = sides(shape)
    return int(height) if height == width else f"{height}x{width}"


def patch_size_kind(least: int) -> Kind:
    def accepts(value: Size) -> bool:
        shape = sides(value)
        return all(map(whole(1, MAX_PATCH_SIZE).accepts, shape)) and max(shape) >= least

    wanted = f"an integer from {least} to {MAX_PATCH_SIZE}, or HEIGHTxWIDTH such as 32x15"
    return Kind(wanted, accepts, size_of, "N|HxW", since=lambda value: 1 + isinstance(value, str))


_GAIN = Kind(
    f"{', '.join(_GAINS)} or a positive number",
    lambda value: value in _GAINS or 1e-37 <= float(value) < 1e37,
    lambda value: str(value) if value in _GAINS else float(value),
    "HOW",
)
_LIBRARY_SIZE = Kind(
    "median or a positive number",
    lambda value: value == "median" or (value is not True and 1e-30 <= float(value) < 1e30),
    lambda value: value if value == "median" else float(value),
    "TOTAL",
)
_SHAPE = Kind(
    "HEIGHTxWIDTH, such as 19x19, or none",
    lambda value: value == "none" or _SIDES.fullmatch(str(value)),
    lambda value: _SIDES.sub(r"\1x\2", str(value)),
    "HxW",
)
_DELIMITER = Kind(
    f"{', '.join(DELIMITERS)} or one sign",
    lambda value: re.fullmatch(r'[^\w"\r\n]|_', _sign(value)),
    _sign,
    "SIGN",
)
_MARK = Kind("point or comma", _MARKS.get, _MARKS.get, "MARK")
_ENCODING = Kind("a text encoding such as cp1252", lambda v: "1".encode(v), metavar="NAME")


@dataclass(frozen=True)
class Preprocessing(Options):
    """The steps from a window of grey values to a row of data, in the order they are applied.

    Parameters
    ----------
    patch_size : int, str or (int, int)
        A patch's side in pixels, or its height and width as in "32x15".
    log_intensity : bool
        Take log(intensity + `log_offset`).
    log_offset : float
        In the image's own units.
    clamp : float
        The brightest fraction of a window, which is lowered to the next value.
    dog : bool
        Filter with a difference of Gaussians.
    dog_center, dog_surround : float
        The narrow and the wide Gaussian's σ in pixels.
    dog_radius : int, optional
        The filter's margin in pixels; by default 3 × `dog_surround`, rounded up.
    subtract_mean : bool
        Subtract each patch's mean.
    on_off : bool
        Split into positive and negative halves.
    gain : {"patch", "fixed", "none"} or float
        Scale each patch to `peak`, all by the one factor that takes the largest there, none, or
        all by this factor. Loading replaces "fixed" with the factor that it found.
    peak : float
        The largest value after scaling.
    flat_threshold : float
        Redraw a patch whose peak is below this many of its image's standard deviations.
    """

    patch_size: int | str = option(
        16, patch_size_kind(2), "a patch's side in pixels, or its height and width as in 32x15"
    )
    log_intensity: bool = option(False, SWITCH, "take log(intensity + offset)")
    log_offset: float = option(1.0, number(0, 1e30), "that offset, in the image's own units")
    clamp: float = option(0.02, number(0, 1), "the brightest fraction of a window to clamp")
    dog: bool = option(True, SWITCH, "filter with a difference of Gaussians")
    dog_center: float = option(1.0, number(0, 100), "the narrow Gaussian's σ in pixels")
    dog_surround: float = option(3.0, number(0, 100), "the wide Gaussian's σ in pixels")
    dog_radius: int | None = option(None, whole(1, 300), "the margin it needs (default: 3 σ)")
    subtract_mean: bool = option(True, SWITCH, "subtract each patch's mean")
    on_off: bool = option(True, SWITCH, "split into positive and negative halves")
    gain: str | float = option(
        "patch",
        _GAIN,
        "`patch` scales each patch to the peak; `fixed` scales all by one factor, so that "
        "contrast survives; or `none`, or the factor itself",
    )
    peak: float = option(10.0, number(1e-30, 1e30), "the largest value after scaling")
    flat_threshold: float = option(
        1e-3, number(0, 100), "redraw a patch whose peak is below this many image deviations"
    )

    def _check_combination(self) -> None:
        if self.dog and self.dog_center >= self.dog_surround:
            raise InputError(
                f"--dog-center ({self.dog_center:g}) must be below "
                f"--dog-surround ({self.dog_surround:g})"
            )

    @property
    def margin(self) -> int:
        """The pixels on each side of a patch that the filter needs."""
        return (self.dog_radius or math.ceil(3 * self.dog_surround)) if self.dog else 0

    @property
    def shape(self) -> tuple[int, int]:
        """A patch's height and width."""
        return sides(self.patch_size)

    @property
    def window(self) -> tuple[int, int]:
        """The height and width of the window that a patch is made from."""
        height, width = self.shape
        return height + 2 * self.margin, width + 2 * self.margin

    @property
    def side(self) -> int:
        """Of a square patch's `window`."""
        if isinstance(self.patch_size, str):
            raise InputError(f"a patch of {self.patch_size} has two sides: see `window`")
        return self.window[0]

    @property
    def n_features(self) -> int:
        return math.prod(self.shape) * (2 if self.on_off else 1)


@dataclass(frozen=True)
class Holdout(Options):
    """Which of a run's own rows a fraction holds out."""

    validation_by: str = option(
        "rows",
        one_of("rows", "blocks", "images"),
        "hold out evenly spaced rows, blocks of rows or strips of images, or whole images",
        since=2,
    )
    validation_gap: int = option(
        0, whole(0), "also drop so many rows, or pixels, on each side of a block", since=2
    )

    def _check_combination(self) -> None:
        if self.validation_gap and self.validation_by != "blocks":
            raise InputError("--validation-gap needs --validation-by blocks")


@dataclass(frozen=True)
class Normalisation(Options):
    """The steps from counts to a row of data, in the order they are applied."""

    library_size: str | float | None = option(
        None,
        _LIBRARY_SIZE,
        "scale each row to this total, such as 1e4, or to the `median`",
        since=2,
    )
    """Loading replaces "median" with the total that it found."""
    log1p: bool = option(False, SWITCH, "take log(1 + value)", since=2)


@dataclass(frozen=True)
class MatrixOptions(Options):
    """How a matrix or table is read. None means: tell from the file."""

    transpose: bool = option(False, SWITCH, "the data points are the columns, or the last axis")
    shape: str | None = option(None, _SHAPE, "draw rows as pictures of this shape, or `none`")
    header: bool | None = option(None, SWITCH, "the table's first row holds column names")
    row_names: bool | None = option(None, SWITCH, "the table's first column holds row names")
    delimiter: str | None = option(None, _DELIMITER, _DELIMITER.wanted)
    decimal: str | None = option(None, _MARK, "the decimal mark: point or comma")
    encoding: str | None = option(None, _ENCODING, "the table's text encoding, such as cp1250")
    skip_rows: int = option(0, whole(0), "lines to skip at the top of a table")
    ignore_columns: tuple[str, ...] = option(
        (), texts("A,B"), "a table's columns to leave out, by name or by number from 1"
    )
    keep_totals: bool = option(
        False,
        SWITCH,
        "a table's totals, and counters of unassigned reads, are data",
        role="name",
        since=3,
    )


@dataclass(frozen=True)
class DataOptions(Normalisation, MatrixOptions):
    """Everything but the file names that decides the data."""

    patches: int = option(20_000, whole(1, MAX_ROWS), "how many patches to cut")
    seed: int = option(0, whole(0), "decides where patches are cut")
    exclude: tuple[str, ...] = option(
        (), texts("PATTERN"), "leave out what matches a name, a pattern or an @LIST", role="name"
    )
    as_images: bool = option(False, SWITCH, "an .npy, HDF5 or .mat file holds a stack of images")
    as_frames: bool = option(
        False, SWITCH, "an image's channels are no colours: read each as an image", since=2
    )
    preprocess: bool = option(False, SWITCH, "a matrix's rows are raw patches, to be preprocessed")
    on_off: bool | None = like(Preprocessing, "on_off", None)
    """As the user gave it. Images are split unless it is False, a matrix only if it is True."""
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    rows: str | None = option(
        None,
        one_of("frames", "pixels"),
        "the data points of a TIFF stack, an ENVI file or an array of three axes",
        since=3,
    )

    def _check_combination(self) -> None:
        if self.rows and (self.as_images or self.preprocess):
            raise InputError("--rows makes a matrix: leave out --as-images and --preprocess")
        if self.normalisation and (self.preprocess or self.on_off):
            raise InputError("--library-size and --log1p cannot go with --preprocess or --on-off")
        if self.on_off is not None:
            object.__setattr__(
                self, "preprocessing", replace(self.preprocessing, on_off=self.on_off)
            )
        elif not self.preprocessing.on_off:
            object.__setattr__(self, "on_off", False)

    @property
    def normalisation(self) -> dict[str, Any]:
        """Empty if none is asked for."""
        return Normalisation(self.library_size, self.log1p).to_options()

    def to_options(self) -> dict[str, Any]:
        return self.preprocessing.to_options() | super().to_options()

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        steps = Preprocessing.from_options(options)
        return replace(super().from_options(options), preprocessing=steps)
