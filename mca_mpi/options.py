"""Options, each declared once: its flag, its check and its stored form follow from that.

Imports nothing heavy, since `--help` needs it. So must every module that declares an option.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from numbers import Integral, Real
from typing import Any, Literal, Self

from mca_mpi.errors import InputError


@dataclass(frozen=True)
class Kind:
    """The values that an option takes."""

    wanted: str
    """Completes "must be"."""
    accepts: Callable[[Any], object]
    normal: Callable[[Any], Any] = str
    """The one form in which a value is held. It too may refuse, by a ValueError or TypeError."""
    metavar: str | None = None
    parse: Callable[[str], Any] = str
    """From the text after a flag."""
    how: Mapping[str, Any] = field(default_factory=dict)
    """What else argparse must know."""
    short: str | None = None
    """A second flag."""
    since: Callable[[Any], int] = lambda value: 1
    """The format version that brings a value, where an old option has gained new ones."""


def whole(least: int = 1, most: float = math.inf) -> Kind:
    def accepts(value: Any) -> bool:
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        return is_integer and least <= value <= most

    limits = f">= {least}" if most == math.inf else f"from {least} to {most:,}"
    return Kind(f"an integer {limits}", accepts, int, "N", int)


def number(low: float, high: float = math.inf, ends: str = "[)") -> Kind:
    """`ends` says, as in an interval, which of the limits are allowed."""

    def accepts(value: Any) -> bool:
        allowed = [low] * (ends[0] == "[") + [high] * (ends[1] == "]")
        return isinstance(value, Real) and (low < float(value) < high or value in allowed)

    return Kind(f"a number in {ends[0]}{low:g}, {high:g}{ends[1]}", accepts, float, "X", float)


def numbers(low: float) -> Kind:
    """One for all channels, say, or one for each."""
    return Kind(
        f"one number, or several with commas, of at least {low:g}",
        lambda value: _listed(value) and all(map(number(low, 1e30).accepts, _listed(value))),
        lambda value: tuple(map(float, _listed(value))),
        "X,...",
        lambda text: list(map(float, text.split(","))),
    )


def one_of(*choices: str) -> Kind:
    return Kind(f"one of {', '.join(choices)}", choices.__contains__, how={"choices": choices})


def _names(value: str | Iterable[object]) -> tuple[str, ...]:
    given = value.split(",") if isinstance(value, str) else value
    return tuple(dict.fromkeys(str(name).strip() for name in given if name))


def some_of(*choices: str) -> Kind:
    wanted = f"some of {', '.join(choices)}"
    return Kind(wanted, lambda value: {*_names(value)} <= {*choices}, _names, ",".join(choices))


def texts(metavar: str) -> Kind:
    """The flag may be repeated."""

    def normal(value: Any) -> tuple[str, ...]:
        return tuple(map(str, _listed(value)))

    def accepts(value: Any) -> bool:
        return all(isinstance(item, str | int | os.PathLike) for item in _listed(value))

    return Kind("a text or a list of texts", accepts, normal, metavar, how={"action": "append"})


def _listed(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if several else [value]


def _ranges(text: str) -> list[int]:
    numbers: list[int] = []
    for item in text.split(","):
        first, *rest = map(int, item.split(":"))
        span = range(first, (rest or [first])[0] + 1, *rest[1:])
        if span.step < 1 or not 0 < len(span) <= 100_000:
            raise ValueError(item)
        numbers += span
    return numbers


def _seconds(value: Any) -> float:
    """From 90, 90s, 15m, 2h, 1d or SLURM's MM:SS and [D-]HH:MM:SS."""
    if plain := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smhd]?)", str(value)):
        return float(plain[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[plain[2]]
    if clock := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", str(value)):
        parts = zip(clock.groups("0"), (86400, 3600, 60, 1), strict=True)
        return float(sum(int(part) * seconds for part, seconds in parts))
    return float(value)


def _bytes(value: Any) -> int:
    """From 600M, 1.5G or 2GiB, in powers of 1,024 as in SLURM; or from a number of bytes."""
    if sized := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([KMGT])(?:I?B)?", str(value).upper()):
        return int(float(sized[1]) * 1024 ** (1 + "KMGT".index(sized[2])))
    return int(float(value)) if isinstance(value, Real) else 0


FILE = Kind("a path", lambda it: isinstance(it, str | os.PathLike) and it != "", os.fspath, "FILE")
FOLDER = replace(FILE, metavar="DIR")
NAMES = Kind("names with commas between", lambda value: True, _names, "NAME,...")
SWITCH = Kind("true or false", lambda value: value in (True, False), bool)
DURATION = Kind("a time such as 90, 15m or 1:30:00", lambda v: _seconds(v) >= 0, _seconds, "TIME")
SIZE = Kind("a size with its unit, such as 600M or 2G", lambda v: _bytes(v) > 0, _bytes, "SIZE")
COUNTS = Kind(
    "positive integers, such as 5 or 5,10,20 or 10:100:10",
    lambda value: all(map(whole().accepts, _listed(value))),
    lambda value: tuple(map(int, _listed(value))),
    "N,...",
    _ranges,
)


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Option:
    name: str
    """In a config and as a workflow's keyword. With dashes, it is the flag."""
    default: Any
    kind: Kind
    help: str
    role: Literal["result", "inference", "name"] = "result"
    """An "inference" option may also change after the fit. A "name" stands for contents, which a
    resume compares in its place, so that files may move."""
    since: int = 1
    """The format version that brings it. A file needs that only if the option is not at its
    default, so the default must be what the package did before."""

    def checked(self, value: Any, from_text: bool = False) -> Any:
        """The value in its normal form, or an InputError that names the option."""
        try:
            parsed = self.kind.parse(value) if from_text else value
            parsed = list(parsed) if isinstance(parsed, Iterator) else parsed
            if self.kind.accepts(parsed):
                return self.kind.normal(parsed)
        except (ValueError, TypeError, LookupError, OverflowError):
            pass
        raise InputError(f"{flag(self.name)} must be {self.kind.wanted}, not {value!r}")


def option(default: Any, kind: Kind, help: str, name: str = "", **more: Any) -> Any:
    """A field of an `Options` class. `name` is needed where it is not the field's."""
    return field(default=default, metadata={Option: Option(name, default, kind, help, **more)})


def like(owner: "type[Options]", name: str, default: Any) -> Any:
    """The field of an option that another class declares, with a default of its own."""
    (declared,) = owner.declared(name)
    return field(default=default, metadata={Option: replace(declared, default=default)})


@dataclass(frozen=True)
class Options:
    """A frozen dataclass of `option` fields, checked when it is made. None means not set."""

    def __post_init__(self) -> None:
        for attribute, declared in self.by_field().items():
            if (value := getattr(self, attribute)) is not None or declared.default is not None:
                object.__setattr__(self, attribute, declared.checked(value))
        self._check_combination()

    def _check_combination(self) -> None:
        """Refuse values that cannot go together."""

    @classmethod
    @cache
    def by_field(cls) -> dict[str, Option]:
        found = {f.name: f.metadata[Option] for f in fields(cls) if Option in f.metadata}
        return {key: it if it.name else replace(it, name=key) for key, it in found.items()}

    @classmethod
    def declared(cls, *names: str, role: str | None = None) -> list[Option]:
        """The options with these names or this role, or else all."""
        wanted = {*names, role} - {None}
        return [it for it in cls.by_field().values() if not wanted or {it.name, it.role} & wanted]

    @classmethod
    def differences(cls, a: Mapping[str, Any], b: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
        """Each of these options that differs between two configs, with its two values."""
        usual = {it.name: _plain(it.default) for it in cls.declared() if it.role != "name"}
        values = ((key, a.get(key, usual[key]), b.get(key, usual[key])) for key in usual)
        return [(key, first, second) for key, first, second in values if first != second]

    def all_options(self) -> dict[str, Any]:
        """The values under their names, ready for JSON."""
        return {it.name: _plain(getattr(self, field)) for field, it in self.by_field().items()}

    def to_options(self) -> dict[str, Any]:
        """As a file holds them: an option that came after format 1 is left out at its default.

        Older releases can then read the file, and a reader takes what is absent to be so.
        """
        later = {it.name: it.default for it in self.declared() if it.since > 1}
        return {key: it for key, it in self.all_options().items() if (key, it) not in later.items()}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """The inverse of `to_options`. Other keys are ignored; missing ones take the default."""
        given = {attribute: options.get(it.name) for attribute, it in cls.by_field().items()}
        return cls(**{attribute: value for attribute, value in given.items() if value is not None})


Groups = Mapping[str, Sequence[Option]]
"""The options of a command, under the headings of its help."""


def by_name(groups: Groups) -> dict[str, Option]:
    return {declared.name: declared for group in groups.values() for declared in group}


def keywords(groups: Groups) -> dict[str, str]:
    """What each flag is called in Python, for `errors.rewording`."""
    names = {}
    for it in by_name(groups).values():
        names[flag(it.name)] = it.name + "=True" * (it.kind is SWITCH)
        for choice in it.kind.how.get("choices", ()):
            names[f"{flag(it.name)} {choice}"] = f'{it.name}="{choice}"'
    return names


def shown(options: Iterable[Option], defaults: Mapping[str, Any]) -> list[Option]:
    """The options, for a command that works out the defaults of some, and says so in its help."""
    return [
        replace(it, default=None, help=f"{it.help} (default: {defaults[it.name]})")
        if it.name in defaults
        else it
        for it in options
    ]
