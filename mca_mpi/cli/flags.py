"""From declared options to flags, and from flags or a config file to values."""

import argparse
import sys
import tomllib
from pathlib import Path
from typing import Any, NoReturn

from mca_mpi.cli.console import write
from mca_mpi.errors import InputError, cause
from mca_mpi.options import SWITCH, Groups, Option, by_name, flag
from mca_mpi.parallel.launch import launched_rank


class Parser(argparse.ArgumentParser):
    """Raises its errors, so that they are printed once and not by every rank."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def _print_message(self, message: str, file: object = None) -> None:
        if launched_rank() == 0:
            write(sys.stdout, message.rstrip("\n"))


def _help(option: Option) -> str:
    usual = ",".join(map(str, it)) if isinstance(it := option.default, tuple) else it
    if usual is None or usual is False or usual == "":
        return option.help
    return f"{option.help} (default: {'on' if usual is True else usual})"


def add_flags(parser: Parser, groups: Groups) -> None:
    """A flag that is not given leaves no value, so that a preset or a file can fill it in."""
    for heading, options in groups.items():
        group = parser.add_argument_group(heading) if heading else parser
        for option in options:
            kind, text = option.kind, _help(option).replace("%", "%%")
            how: Any = {"metavar": kind.metavar, **kind.how}
            how = {"action": argparse.BooleanOptionalAction} if kind is SWITCH else how
            flags = filter(None, [flag(option.name), kind.short])
            group.add_argument(*flags, default=argparse.SUPPRESS, help=text, **how)


def _value(option: Option, given: object) -> Any:
    """From what argparse or TOML has made of it."""
    if option.kind is SWITCH:
        return option.checked(given)
    texts = list(map(str, given if isinstance(given, list) else [given]))
    if option.kind.how.get("action") == "append":
        return option.checked(texts)
    return option.checked(",".join(texts), from_text=True)


def values(groups: Groups, given: dict[str, object]) -> dict[str, Any]:
    declared = by_name(groups)
    return {name: _value(declared[name], given[name]) for name in given if name in declared}


def read_config(path: str, groups: Groups) -> tuple[list[str], dict[str, Any]]:
    """The inputs and the options in a TOML file."""
    from mca_mpi.data.text import decode

    try:
        table = tomllib.loads(decode(Path(path).read_bytes(), path).read())
        inputs, known, options = table.pop("inputs", []), by_name(groups), {}
        for key, value in table.items():
            name = key.replace("-", "_")
            if isinstance(value, dict):
                raise InputError(f"[{key}] is a table, but options belong at the top level")
            if (option := known.get(name.removeprefix("no_"))) and option.kind is SWITCH:
                options[option.name] = option.checked(value) == (name == option.name)
            elif name in known and name != "config":
                options[name] = _value(known[name], value)
            else:
                raise InputError(f"unknown option {key!r} (see `mca-mpi run --help`)")
    except OSError as error:
        raise InputError(f"cannot read --config {path}: {cause(error)}") from error
    except ValueError as error:
        raise InputError(f"--config {path}: {error}") from error
    return list(map(str, inputs if isinstance(inputs, list) else [inputs])), options
