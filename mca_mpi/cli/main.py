"""The `mca-mpi` command: find the subcommand, start MPI, and turn errors into exit codes."""

import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import closing
from typing import NoReturn

from mca_mpi import __version__
from mca_mpi.cli.commands import COMMANDS, SUMMARIES
from mca_mpi.cli.console import Console, complain
from mca_mpi.cli.flags import Parser, add_flags, values
from mca_mpi.errors import InputError, StorageError
from mca_mpi.parallel import Comm, launch

_AGREEMENT_SECONDS = 10.0


def parser_of(name: str) -> Parser:
    # No abbreviations: a later flag would make a script's abbreviation ambiguous.
    parser = Parser(f"mca-mpi {name}", description=SUMMARIES[name], allow_abbrev=False)
    for argument, count, text in COMMANDS[name].arguments:
        parser.add_argument(argument, nargs=count, help=text, default=[])
    add_flags(parser, COMMANDS[name].options)
    return parser


def _execute(words: list[str], comm: Comm) -> int:
    name = "bench pca" if words[:2] == ["bench", "pca"] else "".join(words[:1])
    if name not in COMMANDS:
        parser = Parser("mca-mpi", description="Learn interpretable parts from data.")
        parser.add_argument("--version", action="version", version=f"mca-mpi {__version__}")
        listing = parser.add_subparsers(metavar="COMMAND", required=True)
        for known, summary in SUMMARIES.items():
            listing.add_parser(known, help=summary)
        parser.parse_args(words)
        parser.error("the command must come first")
    command = COMMANDS[name]
    given = vars(parser_of(name).parse_intermixed_args(words[len(name.split()) :]))
    arguments = [given[argument] for argument, _, _ in command.arguments]
    with closing(Console()) as console:
        options = values(command.options, given)
        return command.execute(*arguments, comm=comm, listener=console, **options)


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
        return _execute(list(sys.argv[1:] if argv is None else argv), comm)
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
