"""Every form of rows reads as the plain array does."""

import os
import threading

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse

from mca_mpi.data.load import load
from mca_mpi.data.matrices import on_disk
from mca_mpi.data.options import DataOptions
from mca_mpi.data.preprocess.signs import Split, split_signs
from mca_mpi.data.rows import (
    Ahead,
    Compressed,
    InMemory,
    as_rows,
    blocks,
    dense,
    is_on_disk,
    subset,
)
from mca_mpi.errors import InputError
from mca_mpi.mca.shard import Shard
from mca_mpi.options import SIZE, Option
from mca_mpi.parallel import Comm
from mca_mpi.workflows import store_patches
from tests.data.helpers import noise, read, save_hdf5, save_mat73

X = np.random.default_rng(0).integers(-9, 30, (101, 36)).astype(np.float32)
X[np.random.default_rng(1).random(X.shape) < 0.6] = 0
HALVES = np.maximum(np.hstack([X, -X]), 0)
KEPT = np.arange(101) % 3 > 0
PIECES = Compressed(map(sparse.csr_array, np.split(X, [0, 30, 30, 31])))
FORMS = {
    "column-major float64": (InMemory(np.asfortranarray(X, float)), X),
    "sparse": (sparse.csr_array(X), X),
    "sparse pieces": (PIECES, X),
    "some of sparse pieces": (subset(PIECES, KEPT), X[KEPT]),
    "split": (split_signs(X), HALVES),
    "sparse and split": (split_signs(sparse.csr_array(X)), HALVES),
    "some": (subset(X, KEPT), X[KEPT]),
    "some of split, read ahead": (Ahead(subset(split_signs(X), KEPT)), HALVES[KEPT]),
}
INDICES = st.one_of(
    st.builds(slice, st.integers(0, 70), st.integers(0, 120), st.integers(1, 9)),
    st.lists(st.integers(0, 66)).map(lambda it: np.array(it, int)),
)


def on_file(*inputs, dtype=np.float32, strided=False, **options):
    """As if the rows did not fit."""
    how = {"compact": True, "few_passes": True, "reserve": lambda demand: not demand.may_stay}
    how |= {"dtype": dtype, "strided": strided, "missing": options.get("missing")}
    return load(list(map(str, inputs)), DataOptions.from_options(options), Comm(), **how)


@pytest.mark.parametrize("form", FORMS)
@given(index=INDICES)
def test_any_index(form, index):
    rows, plain = FORMS[form]
    found = as_rows(rows)[index]
    assert found.dtype == np.float32
    assert np.array_equal(found, plain[index])


@pytest.mark.parametrize("form", FORMS)
def test_moments_have_the_bits_of_the_plain_array(form):
    ours, plain = (Shard.of(rows, Comm()) for rows in FORMS[form])
    assert ours.largest == plain.largest
    np.testing.assert_array_equal(ours.moments(Comm()), plain.moments(Comm()))


@pytest.mark.parametrize(
    ("asked", "following"),
    [(slice(1, 31, 3), slice(31, 61, 3)), (slice(2, None, 7), slice(3, None, 7))],
)
def test_the_next_block_is_read_by_another_thread_before_it_is_asked_for(asked, following):
    log, done = [], threading.Event()

    class Noted(InMemory):
        def read(self, index, out):
            log.append((index.start, threading.current_thread() is threading.main_thread()))
            if index.start == following.start:
                done.set()
            return super().read(index, out)

    rows = Ahead(Noted(X))
    rows[asked]
    assert done.wait(60)
    assert np.array_equal(rows[following], X[following])
    early = sorted(it for it in log if it[0] <= following.start)
    assert early == [(asked.start, True), (following.start, False)]


def twelve_bits(path):
    kind = h5py.h5t.STD_I16LE.copy()
    kind.set_precision(12)
    kind.set_offset(2)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"X", kind, h5py.h5s.create_simple(X.shape))
        file["X"][:] = X


def linked(path):
    save_hdf5(path.with_name("other.h5"), X)
    with h5py.File(path, "w") as file:
        file["X"] = h5py.ExternalLink("other.h5", "X")


def virtual(path):
    save_hdf5(path.with_name("other.h5"), X)
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("other.h5", "X", X.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)


FILES = {  # how each is written, and whether single rows can be read
    "plain.npy": (lambda path: np.save(path, X), True),
    "big-endian.npy": (lambda path: np.save(path, X.astype(">f8")), True),
    "pictures.npy": (lambda path: np.save(path, X.astype("i2").reshape(-1, 4, 9)), True),
    "columns.npy": (lambda path: np.save(path, np.asfortranarray(X)), False),
    "plain.h5": (lambda path: save_hdf5(path, X), True),
    "bands.h5": (lambda path: save_hdf5(path, X, chunks=(7, 36)), True),
    "tiles.h5": (lambda path: save_hdf5(path, X, chunks=(7, 5)), False),
    "gzip.h5": (lambda path: save_hdf5(path, X, chunks=(7, 36), compression="gzip"), False),
    "twelve.h5": (twelve_bits, False),
    "linked.h5": (linked, True),
    "virtual.h5": (virtual, False),
    "new.mat": (lambda path: save_mat73(path, X=X), False),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_in_blocks_until_it_changes(name, tmp_path, monkeypatch):
    monkeypatch.setattr(on_disk, "BLOCK_VALUES", 360)
    (write, seeks), path = FILES[name], tmp_path / name
    write(path)
    data = on_file(path, strided=True)
    assert is_on_disk(data.rows)
    assert any("single rows" in text for text in data.warnings) != seeks
    for index in (slice(None), slice(5, 99, 3), slice(9, 9), np.array([100, 3, 4, 5, 50, 3])):
        assert np.array_equal(data.rows[index], X[index])
    holder = other if (other := tmp_path / "other.h5").exists() else path
    os.truncate(holder, 300)
    for index in (slice(90, None), slice(0, None, 2)):
        with pytest.raises(InputError, match=f"{holder.name} changed while"):
            data.rows[index]
    holder.unlink()
    with pytest.raises(InputError, match=f"{holder.name} vanished while"):
        list(blocks(data.rows))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [
        {"on_off": True},
        {"log1p": True, "library_size": "median"},
        {"preprocess": True, "patch_size": 6, "gain": "fixed"},
        {"transpose": True},
    ],
)
def test_steps_are_the_same_on_disk(options, dtype, tmp_path):
    np.save(path := tmp_path / "X.npy", np.abs(X) if "log1p" in options else X)
    plain, data = read(path, dtype=dtype, **options), on_file(path, dtype=dtype, **options)
    assert is_on_disk(data.rows)
    assert np.array_equal(dense(data.rows), plain.rows)
    assert (data.description, data.warnings) == (plain.description, plain.warnings)


@pytest.mark.parametrize("name", ["plain.npy", "gzip.h5"])
@pytest.mark.parametrize("on_off", [False, True])
@pytest.mark.parametrize(("value", "words"), [(np.nan, "missing"), (-1e300, "infinite")])
def test_a_bad_value_on_disk_is_named_with_its_place(name, on_off, value, words, tmp_path):
    values, path = X.astype(float), tmp_path / name
    values[[90, 95], 4] = value
    np.save(path, values) if name == "plain.npy" else save_hdf5(path, values, compression="gzip")
    with pytest.raises(InputError, match=f"row 91, column 5 .* is {words}"):
        on_file(path, on_off=on_off)


def test_a_missing_value_stays_one_on_disk(tmp_path):
    values = X.copy()
    values[90, 4] = np.nan
    np.save(path := tmp_path / "X.npy", values)
    assert np.array_equal(dense(on_file(path, missing=True).rows), values, equal_nan=True)


@pytest.mark.parametrize("gain", ["patch", "fixed"])
def test_patches_are_cut_again_and_a_changed_image_is_noticed(gain, tmp_path):
    for seed in range(3):
        Image.fromarray(noise(60, 70, seed=seed)).save(tmp_path / f"{seed}.png")
    options = {"patches": 200, "patch_size": 6, "gain": gain}
    plain, rows = read(tmp_path, **options).rows, on_file(tmp_path, **options).rows
    assert is_on_disk(rows)
    assert np.array_equal(np.vstack([block for _, block in blocks(rows, step=37)]), plain)
    Image.fromarray(noise(60, 70, seed=9)).save(tmp_path / "0.png")
    with pytest.raises(InputError, match=r"0\.png changed"):
        rows[:5]


def test_a_patch_set_is_held_signed_unless_both_halves_are_in_use(tmp_path):
    Image.fromarray(noise(60, 70)).save(image := tmp_path / "a.png")
    path = store_patches(image, patches=50, patch_size=6, out=tmp_path / "set.h5")
    for rows in (read(it, sparse=True, patches=50, patch_size=6).rows for it in (image, path)):
        assert isinstance(rows, Split)
        assert rows.source.nbytes == 50 * 36 * 4
    with h5py.File(path, "r+") as file:
        file["patches"][49] += 1  # ON minus OFF is nearly as before
    with pytest.raises(InputError, match="damaged or was edited"):
        read(path, sparse=True)


def test_sizes():
    option = Option("max_memory", None, SIZE, "")
    sizes = [option.checked(text, True) for text in ("600M", "1.5g", "2 GiB", "64KB")]
    assert sizes == [600 << 20, 3 << 29, 2 << 30, 64 << 10]
    for text in ("600", "0G", "-1G", "lots", "1GG"):
        with pytest.raises(InputError, match="--max-memory must be a size with its unit"):
            option.checked(text, True)
