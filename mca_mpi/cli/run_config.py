"""From a preset, a config file and flags to the one flat config that a run stores."""

import argparse
import json
import os
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mca_mpi.cli.main import Parser
from mca_mpi.cli.presets import PRESETS
from mca_mpi.data import synthetic_options
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import Settings, fit_sizes
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root

# Names of things whose contents are compared instead, so that files may move between resumes.
_NAMES = ("preset", "inputs", "exclude", "init", "validation")
_DIGESTS = {"init_digest": "--init", "validation_fingerprint": "--validation"}


def with_config_file(
    args: argparse.Namespace, add_arguments: Callable[[Parser], None], comm: Comm
) -> argparse.Namespace:
    """The flags, over the options of `--config`. The file goes through the same parser."""
    if "config" not in args:
        return args
    table = on_root(comm, lambda: _read_toml(Path(args.config)))
    parser = Parser(prog="mca-mpi run", allow_abbrev=False, add_help=False)
    add_arguments(parser)
    try:
        inputs = table.pop("inputs", [])
        words = [word for key in table for word in _as_flags(key, table[key], parser)]
        from_file = vars(parser.parse_args(words))
    except InputError as error:
        raise InputError(f"{args.config}: {error}") from None
    inputs = args.inputs or (inputs if isinstance(inputs, list) else [inputs])
    return argparse.Namespace(**{**from_file, **vars(args), "inputs": list(map(str, inputs))})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        utf16 = raw.startswith((b"\xff\xfe", b"\xfe\xff"))
        return tomllib.loads(raw.decode("utf-16" if utf16 else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read --config {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"--config {path} is not valid TOML in UTF-8: {error}") from error


def _as_flags(key: str, value: Any, parser: Parser) -> Iterator[str]:
    flag = "--" + key.replace("_", "-")
    action = parser._option_string_actions.get(flag)
    if isinstance(value, dict):
        raise InputError(f"[{key}] is a table, but options belong at the top level")
    if action is None or key == "config":
        raise InputError(f"unknown option {key!r} (see `mca-mpi run --help`)")
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise InputError(f"{key} must be true or false, not {value!r}")
        if value or len(action.option_strings) > 1:
            yield flag if value else action.option_strings[1]
    elif isinstance(value, list) and isinstance(action, argparse._AppendAction):
        yield from (f"{flag}={item}" for item in value)
    else:
        yield f"{flag}={','.join(map(str, value)) if isinstance(value, list) else value}"


def resolve(given: dict[str, Any], from_start: dict[str, Any]) -> dict[str, Any]:
    """The checked config. `from_start` holds the defaults that an `--init` file implies."""
    name = given.get("preset", "demo")
    defaults = dict(PRESETS[name])
    inputs = given["inputs"]
    generated = None if inputs else defaults["generated"]
    if name == "paper" and not inputs:
        raise InputError("--preset paper needs images: name a folder of them as the input")
    of_generator = synthetic_options.DEFAULTS.get(generated or "", {})
    for key in synthetic_options.DEFAULTS["gabors"].keys() - of_generator.keys():
        if key in given:
            raise InputError(f"--{key.replace('_', '-')} does not apply to this run's data")
    if generated == "bars":
        defaults["units"] = max(1, 2 * given.get("patch_size", defaults["patch_size"]))
    if given.get("signed"):
        defaults |= {"selection": "greedy", "on_off": False}
    defaults |= from_start
    options = {**defaults, **given, **fit_sizes(given, defaults)}
    config = {"preset": name, "inputs": [os.path.abspath(path) for path in inputs]}
    config |= Settings.from_options(options).to_options() | {"generated": generated}
    if generated:
        config |= synthetic_options.resolve(generated, options)
    else:
        config |= DataOptions.from_options(options).to_options()
    config |= {"init": given.get("init"), "validation": given.get("validation")}
    return json.loads(json.dumps(config))


def differences(stored: dict[str, Any], config: dict[str, Any]) -> list[str]:
    """How a stored run differs from this one, in the options that both have."""
    found = []
    for key, value in config.items():
        if key in _NAMES or stored.get(key, value) == value:
            continue
        if key in _DIGESTS:
            found.append(f"its {_DIGESTS[key]} differs")
        elif key == "generated":
            found.append(f"its data is {stored[key] or 'from files'}, not {value or 'from files'}")
        else:
            shown = (json.dumps(item).strip('"') for item in (stored[key], value))
            found.append("--{} is {} there and {} here".format(key.replace("_", "-"), *shown))
    return found
