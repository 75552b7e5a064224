"""Helpers for tests that start `mca-mpi run` for real."""

import contextlib
import subprocess
import time

import h5py
import psutil

from tests.conftest import python_command

BARS = ("--preset", "bars")


def result(folder):
    """Everything of a run that must not depend on ranks, threads or interruptions, as bytes."""
    names = ("W", "sigma", "pi", "usage", "history/free_energy", "history/n_used", "history/sigma")
    with h5py.File(folder / "model.h5") as file:
        return {name: file[name][()].tobytes() for name in names}


def iterations(path):
    with h5py.File(path / "model.h5" if path.is_dir() else path) as file:
        return len(file["history/sigma"])


def assert_one_error(done, *words, code=2):
    assert done.returncode == code, done.stderr
    assert done.stderr.count("mca-mpi: error:") == 1, done.stderr
    assert "Traceback" not in done.stderr
    for word in words:
        assert str(word) in done.stderr


def wait_until(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return outcome


class Running:
    """A run in the background, killed with all its ranks on leaving the block."""

    def __init__(self, log, *args, ranks=None):
        self.log = log
        command = python_command("-m", "mca_mpi.run", *args, ranks=ranks)
        with log.open("w") as stream:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stream, stderr=subprocess.STDOUT
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill(self.family())

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                parent = psutil.Process(self.process.pid)
                return [*reversed(parent.children(recursive=True)), parent]
        return []

    def ranks(self):
        return [process for process in self.family() if process.name().startswith("python")]

    def kill(self, processes):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait(30)

    def output(self):
        return self.log.read_text()

    def wait_for_iterations(self, count=2):
        wait_until(
            lambda: self.output().count(" left ") >= count or self.process.poll() is not None
        )
