"""The one policy for results: one writer at a time, nothing replaced unasked, an input never."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from mca_mpi.data.files import split_name
from mca_mpi.data.load import input_files
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError, cause
from mca_mpi.parallel import on_root
from mca_mpi.store.files import check_suffix, remove_partials
from mca_mpi.store.lock import FolderLock
from mca_mpi.store.sharded import Target
from mca_mpi.workflows.call import Call

P = ParamSpec("P")
T = TypeVar("T")
_held: ContextVar[dict[str, FolderLock] | None] = ContextVar("held", default=None)


def exclusive(workflow: Callable[P, T]) -> Callable[P, T]:
    """Decorate a workflow: no other command can claim what it has claimed, until it ends."""

    @wraps(workflow)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        locks: dict[str, FolderLock] = {}
        outer = _held.set(locks)
        try:
            return workflow(*arguments, **options)
        finally:
            _held.reset(outer)
            for lock in reversed(locks.values()):
                lock.release()

    return run


def hold(folder: Path, name: str, owns: Callable[[str], object]) -> None:
    """On rank 0, in an `exclusive` workflow: lock a result, and clear its files' partial ones."""
    if (locks := _held.get()) is None:
        return
    if (key := os.path.join(os.path.realpath(folder), name)) not in locks:
        locks[key] = FolderLock(folder, name)
        locks[key].acquire()
    remove_partials(folder, owns)


def sources_of(call: Call, *more: object) -> Iterator[object]:
    """Every file that the call's data comes from. Folders are searched only if this is used."""
    options = DataOptions.from_options(call.given)
    yield from input_files(call.inputs, options)
    for source in map(str, filter(None, more)):
        yield from input_files([source], options) if os.path.isdir(source) else [source]


def refusal(folder: Path, held: str) -> InputError:
    return InputError(f"{folder} already holds {held}: choose another --out, or add --overwrite")


def check_folder(folder: Path, names: Iterable[str] = ()) -> None:
    """Refuse a folder that could not be made, or could not take files of these names."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
        for name in (*folder.parts, *names):
            with suppress(FileNotFoundError):
                os.lstat(nearest / name)  # fails otherwise on a name that is too long
    except OSError as error:
        reason = "it is a file" if os.path.isfile(folder) else cause(error)
        raise InputError(f"--out: cannot write to the folder {folder}: {reason}") from error


def claim(
    folder: Path,
    names: Iterable[str],
    overwrite: bool,
    sources: Iterable[object] = (),
    other_work: Callable[[list[str]], str | None] = lambda present: present[0],
) -> bool:
    """On rank 0: refuse, before any work, a folder unfit for these files.

    If some are there, `other_work` describes them, or gives None if they come from the same work,
    which may then go on. The result is whether they do. The first name stands for all in `hold`.
    """
    check_folder(folder, names := list(names))
    hold(folder, names[0], names.__contains__)
    return check_present(folder, names, overwrite, sources, other_work)


def check_present(
    folder: Path,
    names: Iterable[str],
    overwrite: bool,
    sources: Iterable[object],
    other_work: Callable[[list[str]], str | None] = lambda present: present[0],
) -> bool:
    """`claim`, for a folder that is checked and held already."""
    present = [name for name in names if os.path.lexists(folder / name)]
    named = filter(None, sources if present else ())
    inputs = {os.path.realpath(split_name(str(source))[0]) for source in named}
    for path in (folder / name for name in present):
        if os.path.realpath(path) in inputs:
            raise InputError(f"{path} is also an input: choose another --out")
        if path.exists() and not path.is_file():
            raise InputError(f"--out: {path} is {'a folder' if path.is_dir() else 'not a file'}")
    if overwrite or not present:
        return False
    if held := other_work(present):
        raise refusal(folder, held)
    return True


def check_not_searched(call: Call, folder: Path) -> None:
    """On rank 0. Once a subfolder holds results it is skipped, and the data would be another."""
    place, named = Path(os.path.realpath(folder)), list(map(os.path.realpath, call.inputs))
    above = any(Path(name) in place.parents for name in named)
    if above and place.is_dir() and str(place) not in named:
        for source in sources_of(call):
            path = Path(os.path.realpath(str(source)))
            if place in path.parents and str(path) not in named:
                raise InputError(
                    f"--out {folder} holds the input {source}, and a subfolder with results is "
                    "not searched for images: choose another --out"
                )


def claim_file(
    call: Call, path: Path, *sources: object, suffixes: Sequence[str] = (".h5",)
) -> Target:
    """Collective. The call's inputs count among the sources. `suffixes` are those it can write."""
    request = path.parent, [path.name], call["overwrite"], sources_of(call, *sources)
    on_root(call.comm, lambda: claim(*request))
    check_suffix(path, suffixes)
    return Target(path, call["overwrite"], call.comm)
