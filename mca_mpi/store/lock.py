"""One live command a result, with no lock left behind by a killed one.

The kernel's `flock` does this wherever it works. But cluster file systems may lack it, or honour
it within one node only. So the owner also keeps rewriting a small record of itself, and a newcomer
that cannot rely on `flock` watches whether that record still changes.
"""

import errno
import fcntl
import json
import os
import socket
import threading
import time
import uuid
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from mca_mpi.errors import InputError, StorageError, cause
from mca_mpi.store.files import remove_partials

HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 12.0
_DYING_SECONDS = 2.0  # a run that was just killed may still hold its flock


class FolderLock:
    """On a run's folder, or on the result of this `name` in a folder. It leaves nothing behind."""

    def __init__(self, folder: Path, name: str = "") -> None:
        self.folder, self._name = folder, name
        tag = f"-{zlib.crc32(os.fsencode(name)):08x}" if name else ""
        self._file, self._record = folder / f".lock{tag}", folder / f".owner{tag}"
        self._made: list[Path] = []
        self._me = {"host": socket.gethostname(), "pid": os.getpid(), "run": uuid.uuid4().hex[:12]}
        self._me["started"] = psutil.Process().create_time()
        self._descriptor: int | None = None
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)

    def acquire(self) -> None:
        """Make the folder if need be, and take it. InputError if it is unwritable or in use."""
        try:
            locked = self._open()
            owner = self._owner()
            if owner and self._is_alive(owner, locked):
                raise self._busy()
            self._sign()
            if not locked:
                time.sleep(0.3)  # of two newcomers at once, the later signature stands
                if self._is_taken():
                    raise self._busy()
        except OSError as error:
            self.release()
            raise InputError(f"cannot write to --out {self.folder}: {cause(error)}") from error
        except InputError:
            self.release()
            raise
        remove_partials(self.folder, self._record.name.__eq__)
        self._heartbeat.start()

    def check(self) -> None:
        """Raise if another run took the folder while this one was suspended."""
        if self._is_taken():
            raise StorageError(f"another run has taken over {self.folder}")

    def release(self) -> None:
        self._released.set()
        if self._heartbeat.is_alive():
            self._heartbeat.join()
            if not self._is_taken():
                for path in (self._record, self._file):
                    with suppress(OSError):
                        path.unlink()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
        with suppress(OSError):  # they are not empty, unless the command was refused
            while self._made:
                self._made.pop(0).rmdir()

    def _open(self) -> bool:
        """Lock the file that is there now: its last owner removes it, even as this one waits."""
        while True:
            folders = (self.folder, *self.folder.parents)
            self._made += [path for path in folders if not os.path.lexists(path)]
            self.folder.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o666)
            locked = self._flock(self._descriptor)
            with suppress(FileNotFoundError):
                if not locked or os.path.samestat(os.fstat(self._descriptor), self._file.stat()):
                    return locked
            os.close(self._descriptor)
            self._descriptor = None

    def _flock(self, descriptor: int) -> bool:
        """False where the file system has no such lock."""
        deadline = time.monotonic() + _DYING_SECONDS
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.EACCES):
                    return False
                if time.monotonic() > deadline:
                    raise self._busy() from None
                time.sleep(0.1)

    def _owner(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._record.read_text()))
        except (OSError, ValueError, TypeError):
            return {}

    def _is_taken(self) -> bool:
        return self._owner().get("run", self._me["run"]) != self._me["run"]

    def _is_alive(self, owner: dict[str, Any], locked: bool) -> bool:
        if owner.get("host") == self._me["host"]:
            with suppress(psutil.Error, KeyError):
                process = psutil.Process(owner["pid"])
                same = abs(process.create_time() - owner["started"]) < 2
                return not locked and same and process.status() != psutil.STATUS_ZOMBIE
            return False
        # The two hosts' clocks may differ, so look for a change and not at an age.
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 4)
            if (latest := self._owner()) != owner:
                return bool(latest)
        return False

    def _sign(self) -> None:
        fresh = self.folder / f".partial-{self._me['run']}-{self._record.name}"
        fresh.write_text(json.dumps({**self._me, "beat": time.time()}))
        os.replace(fresh, self._record)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS) and not self._is_taken():
            with suppress(OSError):
                self._sign()

    def _busy(self) -> InputError:
        owner = self._owner()
        who = f" (process {owner.get('pid')} on {owner.get('host')})" if owner else ""
        return InputError(f"--out {self.folder / self._name} is in use by another live run{who}")
