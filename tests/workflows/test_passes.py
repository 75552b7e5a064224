"""How many rows are read before learning starts, and how many sparse ones are ever made dense."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from mca_mpi import MCA
from mca_mpi.data import rows as held
from mca_mpi.data.matrices.arrays import Dense
from mca_mpi.data.matrices.on_disk import OnDisk
from mca_mpi.errors import InputError
from mca_mpi.mca import em
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import CODES
from mca_mpi.workflows import posterior, resources, train_model

N = 60_000
GRADED = {"amplitudes": "graded", "combine": "sum", "noise_model": "poisson"}
PUBLISHED = {"method": "published", "units": 4, "candidates": 3, "max_active": 2}
RUNS = {  # the options, whether the rows stay on disk, and the passes
    "nothing set": ({}, True, 1),
    "counts": (GRADED, True, 1),
    "counts in memory": (GRADED, False, 1),
    "missing": (GRADED | {"noise_model": "gaussian", "missing": True}, True, 1),
    "published": (PUBLISHED, True, 3),
    "published in memory": (PUBLISHED, False, 3),
}


def counts(n_rows):
    rng = np.random.default_rng(0)
    values = rng.poisson(0.1 + 6 * (rng.random((n_rows, 3)) < 0.3).repeat(4, axis=1)).astype("f4")
    values[n_rows // 2 + 1, 5] = 5000
    return values


def note_rows(monkeypatch, owner, name, size):
    """A list that gets the `size` of the arguments of each call."""
    sizes, usual = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (sizes.append(size(*given)), usual(*given))[1])
    return sizes


@pytest.fixture
def until_learning(monkeypatch):
    class Begun(Exception):
        pass

    def advance(state, learner, *others, usual=em.advance):
        if learner.e_step.shard.n_total == N:
            raise Begun
        return usual(state, learner, *others)  # a trial on a sample

    monkeypatch.setattr(em, "advance", advance)
    monkeypatch.setattr("mca_mpi.data.matrices.on_disk.BLOCK_VALUES", 6000)
    return pytest.raises(Begun)


@pytest.mark.filterwarnings("ignore:the value 5000")
@pytest.mark.parametrize("run", RUNS)
def test_passes_before_learning(run, until_learning, tmp_path, monkeypatch):
    options, on_disk, n_passes = RUNS[run]
    np.save(tmp_path / "X.npy", counts(N))
    monkeypatch.setattr(resources, "has_room", lambda *_: not on_disk)
    filled = note_rows(monkeypatch, Dense, "fill", lambda _, span, out: len(span))
    sought = note_rows(monkeypatch, OnDisk, "read", lambda _, index, out: len(out))
    in_memory = note_rows(
        monkeypatch, held, "block_of", lambda it, at: (it.shape[0] == N) * len(np.arange(N)[at])
    )
    with until_learning:
        train_model(tmp_path / "X.npy", out=tmp_path / "run", **options)
    # The rest are samples, which do not grow with the data.
    assert 0 <= (sum(filled) + sum(sought)) / N - (n_passes if on_disk else 1) < 0.2
    assert 0 <= sum(in_memory) / N - n_passes < 0.2


def test_an_estimator_reads_a_memory_map_once(until_learning, tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", counts(N))
    read = note_rows(monkeypatch, held.InMemory, "read", lambda _, index, out: len(out))
    with until_learning:
        MCA(3, **GRADED).fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert 1 <= sum(read) / N < 1.2


def test_sparse_counts_stay_sparse_and_give_the_same_bits(tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", values := counts(2000))
    sparse.save_npz(tmp_path / "X.npz", sparse.csr_array(values))
    monkeypatch.setattr("mca_mpi.data.matrices.arrays.TILE_VALUES", 2000)
    made_dense = note_rows(monkeypatch, held.SparseRows, "read", lambda _, index, out: len(out))
    for kind in ("npy", "npz"):
        how = {"units": 3, "iterations": 4, "refine": False, **GRADED}
        train_model(tmp_path / f"X.{kind}", out=tmp_path / kind, **how)
    assert 0 < sum(made_dense) < 20  # the row with the outlier, whenever it is judged
    for name in ("fields.csv", "amplitudes.csv"):
        assert (tmp_path / "npy" / name).read_bytes() == (tmp_path / "npz" / name).read_bytes()


@pytest.fixture(scope="module")
def fitted():
    return MCA(3, max_iter=3, refine=False, missing=True, **GRADED).fit(counts(300))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_fits_from_the_non_zeros_are_those_from_all_values(fitted, form):
    rows, (params, settings, _) = counts(50), fitted._for_inference()
    rows[3], rows[4], rows[5, ::3] = 0, np.nan, np.nan
    found = infer(rows, params, settings, CODES._replace(means=True))
    fits = posterior.row_fits(form(rows), found, params, 2)
    expected = posterior._fit(rows, found.means, params)
    np.testing.assert_allclose(list(fits.values()), expected, rtol=1e-4, atol=1e-6)


def test_a_backed_csr_matrix_is_never_loaded_whole(fitted, monkeypatch):
    class Backed:
        """What anndata's `CSRDataset` offers."""

        format = "csr"

        def __init__(self, values):
            self.values, self.shape = sparse.csr_matrix(values), values.shape

        def __getitem__(self, rows):
            assert rows.stop - rows.start <= 64
            return self.values[rows]

        def to_memory(self):
            pytest.fail("it was loaded whole")

    def annotated(values, order=slice(None)):
        return SimpleNamespace(X=Backed(values[:, order]), var_names=np.arange(12)[order], obsm={})

    monkeypatch.setattr("mca_mpi.estimators.annotated._PIECE_ROWS", 64)
    model = MCA(**fitted.get_params()).fit(annotated(values := counts(300)))
    np.testing.assert_array_equal(model.components_, fitted.components_)
    turned = annotated(values, slice(None, None, -1))
    for other in (model.transform(turned), fitted.transform(annotated(values))):
        np.testing.assert_array_equal(other, fitted.transform(values))
    values[70, 2] = np.inf
    with pytest.raises(InputError, match="infinity"):
        model.fit(annotated(values))
