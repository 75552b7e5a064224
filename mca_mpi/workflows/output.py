"""The one policy for results: nothing is replaced unasked, and an input never."""

import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from mca_mpi.data.files import split_name
from mca_mpi.errors import InputError, cause
from mca_mpi.parallel import on_root
from mca_mpi.store.sharded import Target
from mca_mpi.workflows.call import Call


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
    """On rank 0: refuse, before any work and without making anything, a folder unfit for these.

    If some are there, `other_work` describes them, or gives None if they come from the same work,
    which may then go on. The result is whether they do.
    """
    check_folder(folder, names := list(names))
    present = [name for name in names if os.path.lexists(folder / name)]
    inputs = {os.path.realpath(split_name(str(source))[0]) for source in sources if source}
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


def claim_file(call: Call, path: Path, *sources: object) -> Target:
    """Collective. The call's inputs count among the sources."""
    request = path.parent, [path.name], call["overwrite"], [*call.inputs, *sources]
    on_root(call.comm, lambda: claim(*request))
    return Target(path, call["overwrite"], call.comm)
