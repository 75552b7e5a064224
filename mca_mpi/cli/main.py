"""The `mca-mpi` command: find the subcommand, start MPI, and turn errors into exit codes.

A command module has `add_arguments(parser)` and `execute(args, comm) -> int`. It imports heavy
libraries inside `execute`, so that `--help` answers at once.
"""

import argparse
import sys
import time
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from mca_mpi import __version__
from mca_mpi.cli.console import complain, say
from mca_mpi.errors import InputError, StorageError
from mca_mpi.parallel import launch
from mca_mpi.parallel.comm import Comm

COMMANDS = {
    "run": "learn an MCA model from images or a matrix",
    "patches": "cut and preprocess patches, and store them for reuse",
    "report": "analyse the fields of one or more runs, as an HTML report",
    "infer": "apply a model to new data",
    "sample": "draw data from a model",
    "denoise": "denoise or inpaint an image, learning from that image alone",
    "pca": "sparse and non-negative PCA",
    "bench": "measure speed and scaling",
    "doctor": "check MPI, threads and the kernel cache",
}
_AGREEMENT_SECONDS = 10.0


class Parser(argparse.ArgumentParser):
    """Raises its errors, so that they are printed once and not by every rank."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")

    def _print_message(self, message: str, file: object = None) -> None:
        if launch.launched_rank() == 0:
            say(Comm(), message.rstrip("\n"))


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="mca-mpi", description="Learn interpretable parts from data.")
    parser.add_argument("--version", action="version", version=f"mca-mpi {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    if list(argv[:2]) == ["bench", "pca"]:
        command = Parser(prog="mca-mpi bench pca", allow_abbrev=False)
        return _parse_command("pca_bench", command, argv[2:])
    for name, summary in COMMANDS.items():
        # No abbreviations: a later flag would make a script's abbreviation ambiguous.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] == name:
            return _parse_command(name, command, argv[1:])
    return parser.parse_args(argv)


def _parse_command(module: str, parser: Parser, argv: Sequence[str]) -> argparse.Namespace:
    import_module(f"mca_mpi.cli.{module}").add_arguments(parser)
    return parser.parse_intermixed_args(argv, argparse.Namespace(command=module))


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    launch.limit_library_threads()
    try:
        comm = launch.world()
    except launch.LaunchError as error:
        if launch.launched_rank() == 0:
            complain(f"error: {error}")
        else:
            time.sleep(2)  # a launcher may end rank 0, unheard, as soon as any copy exits
        return 2
    farewell = comm.duplicate()
    try:
        args = _parse(sys.argv[1:] if argv is None else argv)
        return import_module(f"mca_mpi.cli.{args.command}").execute(args, comm)
    except InputError as error:
        return _fail(farewell, str(error), 2)
    except StorageError as error:
        return _fail(farewell, str(error), 1)
    except MemoryError as error:
        return _fail(farewell, f"out of memory: {error}", 1)
    except KeyboardInterrupt:
        return _fail(farewell, "interrupted", 1)
    except Exception:
        complain(f"rank {comm.rank} failed:\n{traceback.format_exc()}")
        _abort(comm, 1)


def _fail(comm: Comm, message: str, code: int) -> int:
    """Report once if every rank arrives here; a rank that is left alone ends the others."""
    if not comm.wait(_AGREEMENT_SECONDS):
        complain(f"error: {message}")
        _abort(comm, code)
    if comm.is_root:
        complain(f"error: {message}")
    comm.wait()
    return code


def _abort(comm: Comm, code: int) -> NoReturn:
    if comm.size > 1:
        time.sleep(0.2)  # lets the launcher forward the message first
    comm.abort(code)
