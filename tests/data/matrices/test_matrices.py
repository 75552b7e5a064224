import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import savemat

from mca_mpi.data.dataset import Dataset
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.matrices import arrays
from mca_mpi.data.matrices.containers import open_array
from mca_mpi.data.preprocess.signs import signed_data_warning
from mca_mpi.errors import InputError
from mca_mpi.parallel.comm import Comm
from tests.data.helpers import noise, read, save_hdf5, save_mat73

MATRIX = np.random.default_rng(0).normal(size=(11, 7))
FORMS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "swapped.npy": lambda path, x: np.save(path, x.astype(">f8")),
    "plain.npz": lambda path, x: np.savez(path, X=x, labels=np.arange(3)),
    "packed.npz": lambda path, x: np.savez_compressed(path, np.asfortranarray(x)),
    "plain.h5": save_hdf5,
    "packed.h5": lambda path, x: save_hdf5(path, x, compression="gzip", chunks=True),
    "v5.mat": lambda path, x: savemat(path, {"n": 3, "X": x, "note": "text"}),
    "v7.mat": lambda path, x: savemat(path, {"y": [1, 2], "X": x}, do_compression=True),
    "v73.mat": lambda path, x: save_mat73(path, X=x, n=np.ones((1, 1))),
}
SPARSE = {
    **{
        f"{kind}.npz": lambda path, x, kind=kind: sparse.save_npz(path, x.asformat(kind))
        for kind in ("csr", "csc", "coo", "bsr")
    },
    "sparse.mat": lambda path, x: savemat(path, {"X": x}),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_rows(tmp_path, name):
    path = tmp_path / name
    FORMS[name](path, MATRIX)
    np.testing.assert_array_equal(read(path, dtype=float).rows, MATRIX)
    np.testing.assert_array_equal(read(path, transpose=True).rows, MATRIX.T.astype("f4"))
    cube = noise(5, 3, 4).astype(float)
    FORMS[name](path, cube)
    data, turned = read(path), read(path, transpose=True)
    np.testing.assert_array_equal(data.description.layout.recombine(data.rows), cube)
    pictures = turned.description.layout.recombine(turned.rows)
    np.testing.assert_array_equal(pictures, np.moveaxis(cube, 2, 0))


@pytest.mark.parametrize("name", FORMS)
@given(st.lists(st.integers(2, 9), min_size=2, max_size=4), st.booleans(), st.data())
def test_any_span_in_any_tiles(tmp_path_factory, name, shape, transpose, data):
    path, whole = tmp_path_factory.getbasetemp() / name, noise(*shape).astype(float)
    FORMS[name](path, whole)
    whole = np.moveaxis(whole, -1, 0) if transpose else whole
    start, stop = sorted(data.draw(st.integers(0, len(whole))) for _ in range(2))
    out = np.full_like(whole[start:stop], -1)
    with pytest.MonkeyPatch.context() as patch, open_array(path, None, transpose) as (_, array):
        patch.setattr(arrays, "TILE_VALUES", data.draw(st.integers(1, 200)))
        array.fill(range(start, stop), out)
    np.testing.assert_array_equal(out, whole[start:stop])


@pytest.mark.parametrize("name", [name for name in FORMS if name not in ("v5.mat", "v7.mat")])
def test_memory_follows_the_shard(tmp_path, name):
    whole = np.zeros((50_000, 40))
    whole[::7] = 1
    FORMS[name](tmp_path / name, whole)
    out = np.empty((500, 40))
    tracemalloc.start()
    with open_array(tmp_path / name, None, False) as (_, array):
        array.fill(range(25_000, 25_500), out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(out, whole[25_000:25_500])
    assert peak < whole.nbytes / 4


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "<i4", ">i8", "f2", ">f4", "g"])
def test_any_real_dtype(tmp_path, dtype):
    values = (noise(6, 5) // 100).astype(dtype)
    np.save(tmp_path / "a.npy", values)
    np.testing.assert_array_equal(read(tmp_path / "a.npy").rows, values)


def test_other_matlab_forms(tmp_path):
    savemat(tmp_path / "v4.mat", {"X": MATRIX}, format="4")
    savemat(tmp_path / "struct.mat", {"s": {"data": MATRIX, "name": "x"}})
    np.savetxt(tmp_path / "ascii.mat", MATRIX)
    for name in ("v4.mat", "struct.mat", "struct.mat:s.data", "ascii.mat"):
        np.testing.assert_array_equal(read(tmp_path / name, dtype=float).rows, MATRIX)


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_stays_sparse_only_where_allowed(tmp_path, name, monkeypatch):
    monkeypatch.setattr(arrays, "TILE_VALUES", 5)
    dense = np.where(MATRIX > 0.5, MATRIX, 0)
    SPARSE[name](tmp_path / name, sparse.csr_matrix(dense))
    rows = read(tmp_path / name, dtype=float, sparse=True, transpose=True).rows
    assert rows.format == "csr"
    np.testing.assert_array_equal(rows.toarray(), dense.T)
    np.testing.assert_array_equal(read(tmp_path / name, dtype=float).rows, dense)
    dense[8, 2] = np.nan
    SPARSE[name](tmp_path / name, sparse.csr_matrix(dense))
    with pytest.raises(InputError, match="row 9, column 3"):
        read(tmp_path / name, sparse=True)


def test_sparse_matlab_73(tmp_path):
    matrix = sparse.csc_matrix(np.where(MATRIX > 0, MATRIX, 0))
    save_mat73(tmp_path / "a.mat")
    with h5py.File(tmp_path / "a.mat", "r+") as file:
        file["X/data"], file["X/ir"] = matrix.data, matrix.indices.astype("u8")
        file["X/jc"] = matrix.indptr.astype("u8")
        file["X"].attrs["MATLAB_sparse"] = 11
    np.testing.assert_array_equal(read(tmp_path / "a.mat", dtype=float).rows, matrix.toarray())


def test_choosing_an_array(tmp_path):
    path = tmp_path / "at 10:30.h5"
    with h5py.File(path, "w") as file:
        file["train/X"], file["test"], file["labels"] = MATRIX, MATRIX[:3], np.arange(11)
    with pytest.raises(InputError, match=r"several arrays: test \(3 × 7\), train/X \(11 × 7\)"):
        read(path)
    with pytest.raises(InputError, match=r"no array named 'Y'.*train/X"):
        read(f"{path}:Y")
    with pytest.raises(InputError, match="not a matrix"):
        read(f"{path}:labels")
    assert read(f"{path}:/train/X").n_total == 11


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "missing"), (-np.inf, "inf"), (1e39, "large")]
)
def test_a_value_that_is_no_number_is_located(tmp_path, name, value, word):
    values = MATRIX.copy()
    values[8, 2] = value
    FORMS[name](tmp_path / name, values)
    for transpose in (False, True):
        with pytest.raises(InputError, match=f"{name}.*row 9, column 3.*{word}"):
            read(tmp_path / name, transpose=transpose)


def test_a_netcdf_fill_value_is_missing(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["X"] = [[1, 2], [-9999, 4]]
        file["X"].attrs["_FillValue"] = -9999
    with pytest.raises(InputError, match=r"row 2, column 1.*missing"):
        read(tmp_path / "a.nc")


@pytest.mark.parametrize("name", FORMS)
def test_a_truncated_file_is_refused(tmp_path, name):
    path = tmp_path / name
    FORMS[name](path, MATRIX)
    content = path.read_bytes()
    for size in (0, 5, 100, len(content) // 2, len(content) - 9):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=name):
            read(path)


@pytest.mark.parametrize("name", ["plain.npz", "packed.npz", "v7.mat"])
def test_a_checksum_is_compared_where_there_is_one(tmp_path, name):
    path = tmp_path / name
    FORMS[name](path, np.random.default_rng(0).normal(size=(300, 70)))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read(path)


def test_what_is_not_a_real_matrix_is_refused(tmp_path):
    np.save(tmp_path / "objects.npy", MATRIX.astype(object))
    np.savez(tmp_path / "objects.npz", MATRIX.astype(object))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(MATRIX))
    np.save(tmp_path / "complex.npy", MATRIX * 1j)
    savemat(tmp_path / "complex.mat", {"X": MATRIX * 1j})
    np.save(tmp_path / "empty.npy", MATRIX[:0])
    with h5py.File(tmp_path / "unwritten.h5", "w") as file:
        file.create_dataset("X", (10, 10), "f4")
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("X", (10**8, 2000), "f8", chunks=(9, 9))[0, 0] = 1
    for name, message in {
        "objects.npy": "pickled",
        "objects.npz": "pickled",
        "a.pkl": "pickled",
        "complex.npy": "complex",
        "complex.mat": "complex",
        "empty.npy": "is empty",
        "unwritten.h5": "none was written",
        "huge.h5": "the limits are",
    }.items():
        with pytest.raises(InputError, match=f"{name}.* {message}"):
            read(tmp_path / name)


def test_shape_of_flat_rows(tmp_path):
    np.save(tmp_path / "a.npy", noise(3, 36))
    shapes = [
        read(tmp_path / "a.npy", shape=s).description.layout.shape for s in (None, "4x9", "none")
    ]
    assert shapes == [(6, 6), (4, 9), None]
    with pytest.raises(InputError, match="--shape 5x5 has 25 pixels"):
        read(tmp_path / "a.npy", shape="5x5")


def test_signed_data_gets_a_warning_that_the_split_removes(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, MATRIX)
    warning = signed_data_warning(read(path), Comm())
    assert "--on-off" in warning and "--signed" in warning
    split = read(path, on_off=True, dtype=float)
    np.testing.assert_array_equal(split.rows, np.hstack([MATRIX.clip(0), (-MATRIX).clip(0)]))
    assert signed_data_warning(split, Comm()) is None
    np.testing.assert_array_equal(
        read(path, stored=split.description, dtype=float).rows, split.rows
    )


def test_noise_about_non_negative_data_gets_no_warning():
    random = np.random.default_rng(0)
    rows = 10 * (random.random((1000, 25)) < 0.36) + random.normal(0, 2, (1000, 25))
    assert signed_data_warning(Dataset(rows, 0, 1000), Comm()) is None


def test_steps_that_a_matrix_does_not_get_are_reported(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX)
    assert read(tmp_path / "a.npy").warnings == ()
    (warning,) = read(tmp_path / "a.npy", log_intensity=True).warnings
    assert "--log-intensity" in warning and "--preprocess" in warning


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fingerprint_sees_values_order_and_shape(dtype):
    rows = np.where(MATRIX > 0, MATRIX, 0).astype(dtype)
    nudged = rows.copy()
    nudged[3, 3] = np.nextafter(nudged[3, 3], dtype(9))
    others = [rows, -rows, nudged, rows[::-1], rows[:, ::-1], rows.reshape(7, 11), rows[:-1]]
    others += [np.pad(rows, [(0, 1), (0, 0)]), np.pad(rows, [(0, 0), (0, 1)])]
    assert len({fingerprint(other, 0, Comm()) for other in others}) == len(others)
    for twin in (sparse.csr_array(rows), np.asfortranarray(rows), np.where(rows, rows, -0.0)):
        assert fingerprint(twin, 0, Comm()) == fingerprint(rows, 0, Comm())


def test_an_odd_matlab_variable_spares_the_others(tmp_path):
    savemat(tmp_path / "a.mat", {"odd": "text", "X": MATRIX})
    content = bytearray((tmp_path / "a.mat").read_bytes())
    content[144] = 99  # the first variable's class
    (tmp_path / "a.mat").write_bytes(content)
    for name in ("a.mat", "a.mat:X"):
        np.testing.assert_array_equal(read(tmp_path / name, dtype=float).rows, MATRIX)
    with pytest.raises(InputError, match="odd holds data of an unknown kind"):
        read(tmp_path / "a.mat:odd")
