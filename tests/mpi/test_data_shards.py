"""Each rank's shard is its part of what one process reads."""

from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy import sparse
from scipy.io import savemat

from mca_mpi import MCA, workflows
from mca_mpi.data.fingerprint import fingerprint
from mca_mpi.data.load import load
from mca_mpi.data.matrices import matrix
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.mca.suitability import data_faults
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root
from mca_mpi.store import points, sharded
from tests.data.helpers import noise, read, save_cell_ranger, save_h5ad, save_hdf5, save_mat73

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(120)]
UNEVEN = np.random.default_rng(0).poisson(np.geomspace(3, 0.01, 120)[:, None], (120, 200))
UNEVEN[100, 7] = 900


def write_inputs(folder):
    sparse.save_npz(folder / "csr.npz", sparse.csr_array(UNEVEN))
    sparse.save_npz(folder / "csc.npz", sparse.csc_array(UNEVEN))
    savemat(folder / "uneven.mat", {"X": sparse.csc_array(UNEVEN, dtype=float)})
    values = np.random.default_rng(0).normal(size=(23, 9))
    np.save(folder / "a.npy", values)
    np.save(folder / "one.npy", values[:1])
    np.savez_compressed(folder / "a.npz", values)
    save_hdf5(folder / "a.h5", values, compression="gzip", chunks=(5, 4))
    savemat(folder / "a.mat", {"X": values}, do_compression=True)
    save_mat73(folder / "a73.mat", X=values)
    sparse.save_npz(folder / "sparse.npz", sparse.csr_array(values.clip(1) - 1))
    lines = [f"r{n}," + ",".join(map(str, row)) for n, row in enumerate(values)]
    (folder / "a.csv").write_text("\n".join(lines))
    (folder / "one.csv").write_text(lines[0])
    save_cell_ranger(folder, 3, n_antibodies=1)
    save_h5ad(folder / "a.h5ad")
    labelled = np.random.default_rng(0).normal(size=(40, 17))
    labelled[:, 0], labelled[25, 3], labelled[30:] = np.arange(40) % 3, 1e6, 0
    np.save(folder / "doubtful.npy", labelled)
    values[-1, 2] = np.nan
    np.save(folder / "nan.npy", values)
    for name in ("images", "broken"):
        (folder / name).mkdir()
        for index, image in enumerate(noise(4, 90, 80)):
            image[: 30 * index] = 255  # ever more sky, and the last all flat
            Image.fromarray(image).save(folder / name / f"{index}.png")
    (folder / "broken/2.png").write_bytes((folder / "images/2.png").read_bytes()[:999])
    return folder


def faults_of(data, comm):
    return data_faults(data, Shard.of(data.rows, comm), Settings(), comm)


@pytest.fixture(scope="module")
def folder(comm, tmp_path_factory) -> Path:
    return on_root(comm, lambda: write_inputs(tmp_path_factory.mktemp("data")))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[
            (name, {"transpose": transpose})
            for name in ("a.npy", "a.npz", "a.h5", "a.mat", "a73.mat", "a.csv", "sparse.npz")
            for transpose in (False, True)
        ],
        ("one.npy", {"on_off": True}),
        ("one.csv", {}),
        ("doubtful.npy", {}),
        *[
            (name, {"library_size": "median", "log1p": True, "transpose": transpose})
            for name in ("matrix.mtx.gz", "counts.h5", "a.h5ad")
            for transpose in (False, True)
        ],
        ("one.npy", {"preprocess": True, "patch_size": 3, "gain": "fixed"}),
        ("a.npy", {"preprocess": True, "patch_size": 3, "gain": "fixed"}),
        ("images", {"patches": 301}),
        ("images", {"patches": 301, "gain": "fixed", "log_intensity": True}),
        ("images", {"patches": 1, "gain": "fixed"}),
    ],
)
def test_shards_are_those_of_one_process(comm, folder, name, options, monkeypatch):
    monkeypatch.setattr(matrix, "TILE_VALUES", 40)
    whole, mine = read(folder / name, **options), read(folder / name, comm=comm, **options)
    digest, faults = fingerprint(mine.rows, mine.start, comm), faults_of(mine, comm)
    span = comm.share(whole.n_total)
    assert (mine.start, mine.n_total) == (span.start, whole.n_total)
    assert mine.rows.tobytes() == whole.rows[span.start : span.stop].tobytes()
    assert mine.row_names == (whole.row_names and whole.row_names[span.start : span.stop])
    for field in ("description", "summary", "warnings"):
        assert getattr(mine, field) == getattr(whole, field)
    assert digest == fingerprint(whole.rows, 0, Comm())
    assert faults == faults_of(whole, Comm())


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("name", ["sparse.npz", "matrix.mtx.gz"])
def test_sparse_shards(comm, folder, name, transpose):
    mine = read(folder / name, comm=comm, sparse=True, transpose=transpose, library_size=1)
    whole = read(folder / name, transpose=transpose, library_size=1).rows
    assert fingerprint(mine.rows, mine.start, comm) == fingerprint(whole, 0, Comm())


@pytest.mark.parametrize("name", ["csr.npz", "csc.npz", "uneven.mat"])
def test_the_ranks_share_the_non_zeros(comm, folder, name):
    mine = load([folder / name], DataOptions(), comm, compact=True, by_values=True)
    n_rows, n_stored = len(mine.rows), mine.rows.n_stored
    assert (mine.start, sum(comm.allgather(n_rows))) == (comm.sum_before(n_rows), len(UNEVEN))
    np.testing.assert_array_equal(mine.rows[:], UNEVEN[mine.start : mine.start + n_rows])
    costs = comm.allgather(n_stored + matrix._ROW_COST * n_rows)
    assert max(costs) - min(costs) <= 2 * (UNEVEN.shape[1] + matrix._ROW_COST)


def test_uneven_shares_give_the_same_run(comm, folder):
    how = {"amplitudes": "graded", "combine": "sum", "noise_model": "poisson", "threads": 1}
    how |= {"units": 3, "iterations": 4, "refine": False}
    path, outs = folder / "csr.npz", [folder / "alone", folder / "shared"]
    on_root(comm, lambda: workflows.train_model(path, out=outs[0], **how))
    workflows.train_model(path, out=outs[1], comm=comm, **how)
    for name in ("fields.csv", "amplitudes.csv"):
        assert (outs[0] / name).read_bytes() == (outs[1] / name).read_bytes()


@pytest.mark.parametrize(
    ("name", "message"),
    [("nan.npy", "row 23, column 3"), ("gone.npy", "No such file"), ("broken", r"2\.png")],
)
def test_one_ranks_error_is_raised_on_all(comm, folder, name, message):
    with pytest.raises(InputError, match=message):
        read(folder / name, comm=comm, patches=100)


@pytest.mark.parametrize("n_patches", [1, 50])
def test_a_patch_set_written_by_all_ranks(comm, folder, n_patches, monkeypatch):
    monkeypatch.setattr(sharded, "_PIECE_BYTES", 10_000)
    monkeypatch.setattr(points, "BLOCK_VALUES", 2000)
    path, mine = folder / f"{n_patches}.h5", read(folder / "images", comm=comm, patches=n_patches)
    points.write_patches(sharded.Target(path, False, comm), mine, {})
    with pytest.raises(InputError, match="--overwrite"):
        points.write_patches(sharded.Target(path, False, comm), mine, {})
    again, whole = read(path, comm=comm), read(folder / "images", patches=n_patches)
    assert (again.rows.tobytes(), again.description) == (mine.rows.tobytes(), mine.description)
    with h5py.File(path, locking=False) as file:
        for name in ("image", "position", "gain"):
            np.testing.assert_array_equal(file[name], getattr(whole.origins, name))


def test_patches_and_infer_need_no_more_collectives_on_more_ranks(comm, folder, monkeypatch):
    """And no message from one rank to another, of which there would be one for each pair."""
    from mpi4py import MPI

    calls, model = [], folder / "model.h5"

    class Counted(MPI.Intracomm):
        def __getattribute__(self, name):
            calls.append(name)
            return super().__getattribute__(name)

    def only_broadcasts(self, objects=Comm._objects):
        calls.append("Bcast")
        return SimpleNamespace(bcast=objects(self).bcast)

    fitted = MCA(3, max_iter=1, refine=False, n_jobs=1)
    on_root(comm, lambda: fitted.fit(np.load(folder / "a.npy")).save(model))
    monkeypatch.setattr(Comm, "_objects", only_broadcasts)
    counts = []
    for size in (2, comm.size):
        with comm.first(size) as part:
            if part and part.size > 1:
                calls.clear()
                how = {"comm": Counted(part.mpi), "overwrite": True}
                workflows.store_patches(folder / "images", patches=50, out=folder / "p.h5", **how)
                workflows.infer_causes(model, folder / "a.npy", out=folder / "i.h5", **how)
                counts.append(len(calls))
                assert not [name for name in calls if "send" in name.lower()]
    if comm.is_root and comm.size > 1:
        assert counts[0] == counts[1] > 50
