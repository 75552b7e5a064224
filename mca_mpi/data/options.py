"""How data is read and preprocessed. Imports nothing heavy, since `--help` needs it."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from mca_mpi.data.limits import MAX_PATCH_SIZE, MAX_ROWS
from mca_mpi.errors import InputError

GAINS = ("patch", "fixed", "none")
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "bar": "|"}


def _refuse(name: str, wanted: str, value: object) -> InputError:
    return InputError(f"--{name.replace('_', '-')} must be {wanted}, not {value!r}")


def _integer(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f">= {least}" if most == math.inf else f"from {least} to {most:,}"
        raise _refuse(name, f"an integer {limits}", value)
    return int(value)


def _number(name: str, value: Any, least: float, below: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < below:
        raise _refuse(name, f"a number of at least {least:g} and below {below:g}", value)
    return float(value)


def _switch(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise _refuse(name, "true or false", value)
    return bool(value)


def _texts(name: str, value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int) for item in values):
        raise _refuse(name, "a text or a list of texts", value)
    return tuple(map(str, values))


def _gain(value: Any) -> str | float:
    if value in GAINS:
        return str(value)
    try:
        return _number("gain", float(value) if isinstance(value, str) else value, 1e-37, 1e37)
    except ValueError:
        raise _refuse("gain", f"{', '.join(GAINS)} or a positive number", value) from None


def _assign(target: object, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        object.__setattr__(target, name, value)


@dataclass(frozen=True)
class Preprocessing:
    """The steps from a window of grey values to a row of data, in the order they are applied."""

    patch_size: int = 16
    log_intensity: bool = False
    log_offset: float = 1.0
    clamp: float = 0.02
    """The brightest fraction of a window, lowered to the next brightest value."""
    dog: bool = True
    dog_center: float = 1.0
    dog_surround: float = 3.0
    dog_radius: int | None = None
    """Where the Gaussians are cut off; None for three standard deviations of the surround."""
    subtract_mean: bool = True
    on_off: bool = True
    gain: str | float = "patch"
    """One of `GAINS`, or a factor. Loading replaces "fixed" with the factor that it found."""
    peak: float = 10.0
    flat_threshold: float = 1e-3

    def __post_init__(self) -> None:
        switches = ("log_intensity", "dog", "subtract_mean", "on_off")
        ranges = {
            "log_offset": (0, 1e30),
            "clamp": (0, 1),
            "dog_center": (0, 100),
            "dog_surround": (0, 100),
            "peak": (1e-30, 1e30),
            "flat_threshold": (0, 100),
        }
        checked: dict[str, Any] = {name: _switch(name, getattr(self, name)) for name in switches}
        checked |= {name: _number(name, getattr(self, name), *ranges[name]) for name in ranges}
        checked["patch_size"] = _integer("patch_size", self.patch_size, 2, MAX_PATCH_SIZE)
        checked["gain"] = _gain(self.gain)
        if self.dog_radius is not None:
            checked["dog_radius"] = _integer("dog_radius", self.dog_radius, 1, 300)
        _assign(self, checked)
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
    def side(self) -> int:
        """Of the window that a patch is made from."""
        return self.patch_size + 2 * self.margin

    @property
    def n_features(self) -> int:
        return self.patch_size**2 * (2 if self.on_off else 1)

    def to_options(self) -> dict[str, Any]:
        """The steps under their command-line names, ready for JSON."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Preprocessing:
        """The inverse of `to_options`. Other keys are ignored; missing ones take the default."""
        return cls(**_given(cls, options))


@dataclass(frozen=True)
class DataOptions:
    """Everything but the file names that decides the data. None means: tell from the file."""

    patches: int = 20_000
    patch_size: int = 16
    """Always that of `preprocessing`: whichever of the two is set decides."""
    seed: int = 0
    exclude: tuple[str, ...] = ()
    as_images: bool = False
    preprocess: bool = False
    """Treat a matrix's rows as raw patches."""
    on_off: bool | None = None
    """As the user gave it. Images are split unless it is False, a matrix only if it is True."""
    transpose: bool = False
    shape: str | None = None
    header: bool | None = None
    row_names: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    ignore_columns: tuple[str, ...] = ()
    preprocessing: Preprocessing = field(default_factory=Preprocessing)

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "patches": _integer("patches", self.patches, 1, MAX_ROWS),
            "seed": _integer("seed", self.seed, 0),
            "skip_rows": _integer("skip_rows", self.skip_rows, 0),
            "exclude": _texts("exclude", self.exclude),
            "ignore_columns": _texts("ignore_columns", self.ignore_columns),
        }
        for name in ("as_images", "preprocess", "transpose", "on_off", "header", "row_names"):
            if getattr(self, name) is not None:
                checked[name] = _switch(name, getattr(self, name))
        steps = self.preprocessing.to_options()
        if self.patch_size != Preprocessing.patch_size:
            steps["patch_size"] = self.patch_size
        if self.on_off is not None:
            steps["on_off"] = self.on_off
        elif not steps["on_off"]:
            checked["on_off"] = False
        checked["preprocessing"] = Preprocessing(**steps)
        checked["patch_size"] = checked["preprocessing"].patch_size
        _assign(self, checked | self._checked_texts())

    def _checked_texts(self) -> dict[str, Any]:
        shape, delimiter, decimal = self.shape, self.delimiter, self.decimal
        if shape not in (None, "none"):
            sides = re.fullmatch(r"\W*([1-9]\d*)\s*[xX×, ]\s*([1-9]\d*)\W*", str(shape))
            if not sides:
                raise _refuse("shape", "HEIGHTxWIDTH, such as 19x19, or none", shape)
            shape = "x".join(sides.groups())
        if delimiter is not None:
            delimiter = {**DELIMITERS, "\\t": "\t"}.get(str(delimiter), str(delimiter))
            if len(delimiter) != 1 or delimiter.isalnum() or delimiter in '"\r\n':
                raise _refuse("delimiter", f"{', '.join(DELIMITERS)} or one sign", self.delimiter)
        if decimal is not None:
            decimal = {"point": ".", "comma": ","}.get(str(decimal), str(decimal))
            if decimal not in (".", ","):
                raise _refuse("decimal", "point or comma", self.decimal)
        if self.encoding is not None:
            try:
                codecs.encode("", self.encoding).decode(self.encoding)
            except (LookupError, TypeError, ValueError, AttributeError):
                raise _refuse("encoding", "a text encoding such as cp1252", self.encoding) from None
        return {"shape": shape, "delimiter": delimiter, "decimal": decimal}

    def to_options(self) -> dict[str, Any]:
        """One flat mapping under the command-line names, ready for JSON."""
        options = self.preprocessing.to_options()
        for item in fields(self)[:-1]:
            value = getattr(self, item.name)
            options[item.name] = list(value) if isinstance(value, tuple) else value
        return options

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> DataOptions:
        """The inverse of `to_options`. Other keys are ignored; missing ones take the default."""
        given = _given(cls, options)
        given["preprocessing"] = Preprocessing.from_options(options)
        return cls(**given)


def _given(kind: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    names = (item.name for item in fields(kind))
    return {name: options[name] for name in names if options.get(name) is not None}
