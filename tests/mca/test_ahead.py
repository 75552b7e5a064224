"""A second process that compiles ahead."""

import subprocess

import pytest
from numba import njit

from mca_mpi.mca.ahead import compiling_ahead


@pytest.fixture
def started(monkeypatch):
    found, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *it, **how: found.append(start(*it, **how)) or found[-1]
    )
    return found


@pytest.mark.timeout(300)
def test_it_starts_once_and_only_if_something_is_compiled(started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "numpy.py").write_text("raise SystemExit(3)")
    with compiling_ahead([{"amplitudes": "graded"}]) as wait:
        assert wait() == started == []
        assert njit(lambda: 1)() + njit(lambda: 2)() == 3
        assert wait() == [0]


@pytest.mark.timeout(60)
def test_it_does_not_outlive_its_use(started):
    with pytest.raises(KeyError), compiling_ahead([{"amplitudes": "graded"}]):
        raise KeyError(njit(lambda: 1)())
    assert started[0].returncode < 0
