"""The `mca-mpi` command: find the subcommand, start MPI, and turn errors into exit codes."""

import socket
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from mca_mpi import __version__
from mca_mpi.cli.commands import COMMANDS, SUMMARIES, Command
from mca_mpi.cli.console import Console, complain
from mca_mpi.cli.flags import Parser, add_flags, read_config, values
from mca_mpi.errors import InputError, StorageError
from mca_mpi.options import DURATION, Groups, Option
from mca_mpi.parallel import Comm, launch, on_root, ulimit
from mca_mpi.parallel.silence import DEFAULT_SECONDS, watch_ranks
from mca_mpi.workflows.resources import make_room_for_libraries

_AGREEMENT_SECONDS = 10.0
_SILENCE = replace(
    DURATION,
    wanted="0, or a time of at least a second, such as 90 or 15m",
    accepts=lambda value: DURATION.accepts(value) and not 0 < DURATION.normal(value) < 1,
)
_TIMEOUT = Option(
    "rank_timeout", DEFAULT_SECONDS, _SILENCE, "exit 75 if a rank is silent so long; 0 is never"
)


class Invocation(NamedTuple):
    command: Command
    arguments: list[Any]
    options: dict[str, Any]


def _options(command: Command) -> Groups:
    return {**command.options, "on several ranks": [_TIMEOUT]}


def parser_of(name: str) -> Parser:
    # No abbreviations: a later flag would make a script's abbreviation ambiguous.
    parser = Parser(f"mca-mpi {name}", description=SUMMARIES[name], allow_abbrev=False)
    for argument in COMMANDS[name].arguments:
        parser.add_argument(argument.name, nargs=argument.nargs, help=argument.help, default=[])
    add_flags(parser, _options(COMMANDS[name]))
    return parser


def _parse(words: list[str]) -> Invocation | InputError:
    """`--help` and `--version` exit here, before MPI starts. An error has to wait for the ranks."""
    name = "bench pca" if words[:2] == ["bench", "pca"] else "".join(words[:1])
    try:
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
        arguments = [given[argument.name] for argument in command.arguments]
        return Invocation(command, arguments, values(_options(command), given))
    except InputError as error:
        return error


def _execute(request: Invocation | InputError, comm: Comm) -> int:
    if isinstance(request, InputError):
        raise request
    command, arguments, options = request
    make_room_for_libraries(comm)
    if (config := options.pop("config", None)) is not None:
        listed, from_file = on_root(comm, lambda: read_config(config, _options(command)))
        arguments, options = [arguments[0] or listed], from_file | options
    seconds = options.pop(_TIMEOUT.name, _TIMEOUT.default)
    with watch_ranks(comm, seconds), closing(Console()) as console:
        code = command.execute(*arguments, comm=comm, listener=console, **options)
        comm.wait()  # here and not in MPI_Finalize, where nobody watches
    return code


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, on all ranks if a launcher started this process.

    Parameters
    ----------
    argv : sequence of str, optional
        The words after `mca-mpi`; by default this process's own.

    Returns
    -------
    int
        The exit code: 0 for success, 1 for a failure, 2 for bad input or options, and 75 for work
        that stopped early and can be resumed.
    """
    request = _parse(list(sys.argv[1:] if argv is None else argv))
    if launch.under_launcher():
        launch.limit_library_threads()
    try:
        comm = launch.world()
    except launch.LaunchError as error:
        if launch.launched_rank() == 0:
            complain(f"error: {error}")
        else:
            time.sleep(2)  # a launcher may end rank 0, unheard, as soon as any copy exits
        return 2
    for_errors = comm.duplicate()
    try:
        return _execute(request, comm)
    except InputError as error:
        return _fail(for_errors, str(error), 2)
    except StorageError as error:
        return _fail(for_errors, str(error), 1)
    except MemoryError as error:
        details = ", ".join([str(error), *getattr(error, "__notes__", ())])
        return _fail(for_errors, f"out of memory: {details}", 1)
    except KeyboardInterrupt:
        return _fail(for_errors, "interrupted", 1)
    except Exception as error:
        # Without room, a library fails to load or a thread to start, each in words of its own.
        if (limit := ulimit.tightest()) and limit.room < ulimit.SPARE_BYTES:
            return _fail(for_errors, f"out of memory under {limit.name}: {error!r}", 1)
        complain(f"rank {comm.rank} failed on {socket.gethostname()}:\n{traceback.format_exc()}")
        _abort(comm, 1)


def _fail(comm: Comm, message: str, code: int) -> int:
    """Report once if every rank arrives here; a rank that is left alone ends the others."""
    if not comm.wait(_AGREEMENT_SECONDS):
        complain(f"error: {message} (rank {comm.rank} on {socket.gethostname()})")
        _abort(comm, code)
    if comm.is_root:
        complain(f"error: {message}")
    comm.wait()
    return code


def _abort(comm: Comm, code: int) -> NoReturn:
    if comm.size > 1:
        time.sleep(0.2)  # lets the launcher forward the message first
    comm.abort(code)
