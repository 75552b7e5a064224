"""EMPCA over all ranks against one process."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from mca_mpi import EMPCA, InputError
from mca_mpi.pca import prepare
from mca_mpi.pca.covariance import DenseRows
from mca_mpi.pca.search import starts
from tests.pca.reference import optimum, planted, spiked

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(200)]


def uneven(comm, n):
    """This rank's rows, where rank 0 of several has none."""
    cuts = [0, *np.linspace(0, n, comm.size).astype(int)] if comm.size > 1 else [0, n]
    return slice(cuts[comm.rank], cuts[comm.rank + 1])


@pytest.mark.parametrize("form", ["tall", "wide", "sharded", "sparse tall", "sparse wide"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cardinality": [45, 6], "joint": True},
        {"cardinality": 7, "nonneg": True, "joint": True},
        {"cardinality": 7, "nonneg": True, "method": "published"},
        {"cardinality": 20, "nonneg": True, "alpha": 0.1},
    ],
    ids=str,
)
def test_the_rank_count_does_not_matter(comm, monkeypatch, form, options):
    rng = np.random.default_rng(0)
    rows = planted(90 if "tall" in form else 23, 60)
    rows[:, 30:] = rows[:, :30]  # every odd cardinality then ends on a tie
    rows[:, 4] = 0.1
    weights = rng.uniform(0.5, 2, len(rows))
    if "sparse" in form:
        rows = sparse.csr_array(np.maximum(rows, 0))
    if form == "sharded":
        monkeypatch.setattr(prepare, "MAX_REPLICATED_VALUES", 0)
    model = EMPCA(2, scale=True, restarts=3, **options)
    alone = clone(model).fit(rows, sample_weight=weights)
    mine = uneven(comm, rows.shape[0])
    scores = model.set_params(comm=comm.mpi).fit_transform(rows[mine], sample_weight=weights[mine])
    assert_array_equal(model.components_ != 0, alone.components_ != 0)
    assert_allclose(model.components_, alone.components_, rtol=0, atol=1e-10)
    assert_allclose(scores, alone.transform(rows)[mine], atol=1e-9)


def test_every_rank_gets_the_same_unseeded_result_path_and_covariance_fit(comm):
    rows = planted(30, 8)
    model = EMPCA(2, 3, method="published", restarts=1, random_state=None, comm=comm.mpi)
    mine = rows[uneven(comm, 30)]
    for found in (
        model.fit(mine).components_,
        model.variance_path(mine, [2, 4]).variances,
        model.fit_covariance(np.cov(rows.T)).components_,
    ):
        assert len(set(comm.allgather(found.tobytes()))) == 1


def test_a_clone_keeps_the_communicator_and_a_pickle_drops_it(comm):
    private = comm.duplicate().mpi
    rows = planted(30, 8)
    model = clone(EMPCA(2, 3, comm=private)).fit(rows[uneven(comm, 30)])
    assert model.comm is private
    restored = pickle.loads(pickle.dumps(model))
    assert restored.comm is None
    assert_array_equal(restored.transform(rows), model.transform(rows))


def test_one_ranks_error_is_raised_on_all(comm, monkeypatch):
    last = comm.rank == comm.size - 1
    rows = planted(4, 60, comm.rank)
    with pytest.raises(ValueError, match="NaN"):
        EMPCA(comm=comm.mpi).fit(rows * (np.nan if last else 1))
    with pytest.raises(InputError, match="weights"):
        EMPCA(comm=comm.mpi).fit(rows, sample_weight=np.full(4, -1 if last else 1))
    if comm.size > 1:
        with pytest.raises(InputError, match="different numbers of columns"):
            EMPCA(comm=comm.mpi).fit(rows[:, : 5 + last])
    monkeypatch.setattr(prepare, "MAX_REPLICATED_VALUES", 0)
    with pytest.raises(InputError, match="ran out of columns"):
        EMPCA(3, 30, disjoint=True, restarts=1, comm=comm.mpi).fit(rows)

    def exhausted(*_):
        raise MemoryError("no room")

    if last:
        monkeypatch.setattr(DenseRows, "times", exhausted)
    with pytest.raises(MemoryError, match="no room"):
        EMPCA(comm=comm.mpi).fit(rows)


@pytest.mark.parametrize("form", ["tall", "wide", "sharded", "sparse"])
def test_the_choice_of_k_and_the_replicates_do_not_depend_on_the_ranks(comm, monkeypatch, form):
    rows = np.maximum(planted(12 if form == "wide" else 23, 14), 0)
    rows = sparse.csr_array(rows) if form == "sparse" else rows
    if form == "sharded":
        monkeypatch.setattr(prepare, "MAX_REPLICATED_VALUES", 0)
    model = EMPCA(1, "auto", restarts=2, replicates=3)
    alone = clone(model).fit(rows)
    model.set_params(comm=comm.mpi).fit(rows[uneven(comm, rows.shape[0])])
    assert_array_equal(model.components_ != 0, alone.components_ != 0)
    assert_array_equal(model.selection_frequency_, alone.selection_frequency_)
    assert_allclose(model.stability_, alone.stability_)
    assert_allclose(model.validation_["variance"], alone.validation_["variance"])
    with pytest.raises(InputError, match="too much alike"):
        model.fit(np.eye(12, 1)[uneven(comm, 12)])


@pytest.mark.parametrize("k", [12, 100])
def test_a_shortlist_does_not_depend_on_the_ranks(comm, monkeypatch, k):
    monkeypatch.setattr(prepare, "MAX_REPLICATED_VALUES", 0)
    monkeypatch.setattr(starts, "_SMALL_COST", 0)
    rows, model = spiked(20, 1200, {k + 20: 4}), EMPCA(1, k, scale=True, restarts=3)
    alone = clone(model).fit(rows)
    model.set_params(comm=comm.mpi).fit(rows[uneven(comm, 20)])
    assert_allclose(model.components_, alone.components_, rtol=0, atol=1e-10)


@pytest.mark.parametrize("nonneg", [False, True])
def test_ranks_with_unequal_threads_share_a_proof(comm, nonneg):
    rows = np.random.default_rng(0).normal(size=(12, 16))
    model = EMPCA(2, 4, nonneg, method="published", restarts=1, certify=100, n_jobs=1)
    alone = clone(model).fit(rows)
    model.set_params(comm=comm.mpi, n_jobs=1 + comm.rank % 2).fit(rows[uneven(comm, 12)])
    assert_allclose(model.components_, alone.components_, rtol=0, atol=1e-10)
    assert model.upper_bound_[0] == pytest.approx(optimum(np.cov(rows.T), 4, nonneg))
    assert not model.gap_.any()
