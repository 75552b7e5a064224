"""The folder lock where `flock` is missing, or does not reach across hosts."""

import errno
import json
import os

import pytest

from mca_mpi.cli.main import main
from mca_mpi.errors import InputError, StorageError
from mca_mpi.store import lock
from mca_mpi.store.lock import FolderLock
from tests.runs import iterations


@pytest.fixture(autouse=True)
def no_flock(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(lock.fcntl, "flock", refuse)
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2.0)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_live_owner_blocks(tmp_path, monkeypatch, elsewhere):
    first = FolderLock(tmp_path)
    first.acquire()
    if elsewhere:
        monkeypatch.setattr(lock.socket, "gethostname", lambda: "another node")
    with pytest.raises(InputError, match="in use"):
        FolderLock(tmp_path).acquire()
    first.check()
    first.release()
    assert not (tmp_path / ".owner").exists()


@pytest.mark.parametrize("host", [lock.socket.gethostname(), "another node"])
def test_a_dead_owner_does_not(tmp_path, host):
    record = {"host": host, "pid": os.getpid(), "started": 0, "run": "earlier"}
    (tmp_path / ".owner").write_text(json.dumps(record))
    assert main(["run", "--preset", "bars", "--iterations", "2", "--out", str(tmp_path)]) == 0
    assert iterations(tmp_path) == 2


def test_a_run_that_lost_its_folder_stops_writing(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 100)
    first = FolderLock(tmp_path)
    first.acquire()
    (tmp_path / ".owner").write_text('{"run": "successor"}')
    with pytest.raises(StorageError, match="taken over"):
        first.check()
    first.release()
    assert (tmp_path / ".owner").exists()
