"""One small study of gene programs, which is learnt once."""

import shutil

import numpy as np
import pandas as pd
import pytest

from mca_mpi.cli.main import main
from tests.workflows.conftest import command  # noqa: F401

GRADED = "--amplitudes graded --combine sum --threads 1"
KINDS = ["<b>T</b>", "=B", "_$x{$"]
GENES = ["<img src=x>", *(f"g{number}" for number in range(1, 30))]
MARKERS = [GENES[1:6], GENES[6:11], GENES[11:16]]


def programs():
    """Each has five markers, and a third of its counts in the same housekeeping gene."""
    rates = np.ones((3, 30))
    for program, row in enumerate(rates):
        row[0], row[1 + 5 * program : 6 + 5 * program] = 42, 12
    return pd.DataFrame(rates / rates.sum(axis=1, keepdims=True), ["P", "Q", "R"], GENES)


def cells(seed=0, count=300):
    """Their counts, and each program's part of them."""
    rng = np.random.default_rng(seed)
    is_on = np.eye(3)[np.arange(count) % 3] + (rng.random((count, 3)) < 0.15) > 0
    amplitudes = is_on * rng.lognormal(6, 0.4, (count, 3))
    counts = rng.poisson(amplitudes @ programs().to_numpy())
    return pd.DataFrame(counts, ["=1+1", *(f"c{n}" for n in range(1, count))], GENES), amplitudes


@pytest.fixture(scope="session")
def learnt(tmp_path_factory):
    folder, (counts, _) = tmp_path_factory.mktemp("genes"), cells()
    counts.iloc[7] = counts.iloc[7].to_numpy()[::-1]  # a cell that no program explains
    counts.assign(kind=KINDS * 100).to_csv(folder / "cells.csv")
    programs().T[::-1].to_csv(folder / "known.csv")
    flags = f"{GRADED} --noise-model poisson --units 3 --iterations 12".split()
    assert main(["run", str(folder / "cells.csv"), *flags, "--out", str(folder / "run")]) == 0
    return folder


@pytest.fixture
def study(learnt, tmp_path, command):  # noqa: F811
    """The `command`, in a copy of that folder."""
    shutil.copytree(learnt, tmp_path, dirs_exist_ok=True)
    return command
