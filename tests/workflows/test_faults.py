"""Data that makes a model fail, and a model that has failed, are named in a warning."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from mca_mpi import EMPCA, MCA
from mca_mpi.data.dataset import Dataset
from mca_mpi.data.matrices.diagnostics import outlier
from mca_mpi.parallel import Comm

RNG = np.random.default_rng(0)
PARTS = 10 * (RNG.random((120, 3)) < 0.3).repeat(3, axis=1) + RNG.normal(size=(120, 9))


def changed(place, value, rows=PARTS):
    rows = rows.copy()
    rows[place] = value
    return rows


def heard(fit, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(*arguments)
    return "\n".join(str(warning.message) for warning in caught)


FAULTS = {
    "is an outlier": changed((16, 3), 1e7),
    "-9999 in row 5, column 9": changed(([4, 50, 90], 8), -9999),
    "large offset": PARTS / 5 + 1000,
    "negative values hold": -PARTS,
    "variance lies in column 2 (": changed(np.s_[:, 1], 40 * np.arange(120)),
    "in column 1, column 2 (": changed(np.s_[:, :2], 40 * np.arange(120)[:, None]),
    "σ is at its floor": np.tile(np.arange(9.0), (120, 1)),
}


@pytest.mark.parametrize("words", FAULTS)
def test_each_fault_is_told_both_ways(command, words):
    np.save("a.npy", FAULTS[words])
    assert words in command("run a.npy --units 3 --iterations 6 --weight-noise 0")
    told = heard(MCA(3, max_iter=6, weight_noise=0).fit, FAULTS[words])
    assert words in told and "--" not in told


def test_dead_units(command):
    start = np.vstack([10 * np.eye(3).repeat(3, axis=1), np.full((5, 9), 300)])
    np.savez("start.npz", W=start, sigma=1, pi=0.1)
    np.save("a.npy", PARTS)
    for _ in ("learnt", "found finished"):
        text = command("run a.npy --init start.npz --iterations 2 --no-refine")
        assert "5 of the 8 units are dead" in text and "--refine" in text
    assert "5 of the 8" in heard(MCA(8, max_iter=2, refine=False, init="start.npz").fit, PARTS)


def test_sound_data_raises_no_alarm():
    start = 10 * np.eye(3).repeat(3, axis=1), 1, 0.3
    assert not heard(MCA(3, max_iter=3, init=start).fit, PARTS) + heard(EMPCA().fit, PARTS)


@given(st.integers(0, 119), st.integers(0, 8), st.floats(2.5, 30), st.floats(-20, 5), st.booleans())
def test_an_outlier_is_found_in_any_place_and_unit(row, column, size, unit, packed):
    form = sparse.csr_array if packed else np.asarray
    rows = [form(it * 10**unit) for it in (PARTS, changed((row, column), -(10**size)))]
    clean, spoilt = (outlier(Dataset(it, 0, 120), Comm()) for it in rows)
    assert clean is None and f"row {row + 1}, column {column + 1} " in spoilt


def test_pca_names_what_takes_its_variance(command):
    frame = pd.DataFrame(PARTS, [f"r{n}" for n in range(120)], list("abcdefghi"))
    frame.assign(c=frame.c * 100).to_csv("a.csv")
    assert "lies in column 3 (c)" in command("pca a.csv")
    assert "warning" not in command("pca a.csv --scale --out scaled")
    assert "lies in column 3 (c)" in heard(EMPCA().fit, frame.assign(c=frame.c * 100))
    frame.loc["r7", "e"] = 1e5
    assert "row 8 (r7), column 5 (e)" in heard(EMPCA(scale=True).fit, frame)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_column_is_constant_within_its_own_precision(command, dtype):
    wobble = np.where(PARTS[:, 0] > 5, np.nextafter(dtype(300), dtype(400)), dtype(300))
    rows = changed(np.s_[:, 4], wobble, PARTS.astype(dtype))
    mixed = pd.DataFrame(PARTS)
    mixed[4] = wobble
    for form in (rows, mixed) if dtype == np.float16 else (rows, mixed, sparse.csr_array(rows)):
        assert EMPCA(scale=True).fit(form).components_[0, 4] == 0
    if dtype == np.float32:
        np.save("a.npy", rows)
        assert "get no loading: column 5" in command("pca a.npy --scale")
        assert "may be rounding: column 5" in heard(EMPCA(scale=True).fit, rows.astype(float))
