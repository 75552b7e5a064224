"""The public interface as plain data, the form in which `fixtures/interface-*.json` pins it."""

import argparse
import inspect
from pkgutil import resolve_name

from mca_mpi.cli.main import parser_of


def _parameters(function):
    """[name, kind] or [name, kind, default] of each."""
    return [
        [p.name, p.kind.name.lower(), *([] if p.default is p.empty else [repr(p.default)])]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures(name):
    """Of a function, or of a class and the public members that the package gives it."""
    thing = resolve_name(name)
    if not inspect.isclass(thing):
        return {name: _parameters(thing)}
    found = {name: [] if issubclass(thing, Exception) else _parameters(thing)}
    for base in thing.__mro__:
        for member in vars(base) if base.__module__.startswith("mca_mpi") else ():
            value = getattr(thing, member)
            if not member.startswith(("_", "set_")) and callable(value):
                found[f"{name}.{member}"] = _parameters(value)
            elif not member.startswith("_") and isinstance(value, property):
                found[f"{name}.{member}"] = []
    return found


def flags(command):
    """Each flag's [number of values, choices, whether it repeats]. "" holds the positionals."""
    parser = parser_of(command)
    found = {"": [action.nargs for action in parser._actions if not action.option_strings]}
    for flag, action in parser._option_string_actions.items():
        repeats = isinstance(action, argparse._AppendAction)
        found[flag] = [action.nargs, list(action.choices or ()), repeats]
    return found
