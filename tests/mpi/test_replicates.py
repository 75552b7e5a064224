import numpy as np
import pytest
from scipy import sparse

from mca_mpi.mca import em, replicates
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(200)]


@pytest.mark.parametrize(
    ("amplitudes", "combine", "noise_model", "form"),
    [("binary", "max", "gaussian", np.asarray), ("graded", "sum", "poisson", sparse.csr_array)],
)
def test_stability_does_not_depend_on_the_ranks(
    comm, monkeypatch, amplitudes, combine, noise_model, form
):
    rng = np.random.default_rng(0)
    rows = rng.poisson(0.2 + 9 * (rng.random((90, 3)) < 0.3).repeat(4, axis=1)).astype("f4")
    parts = {"amplitudes": amplitudes, "combine": combine, "noise_model": noise_model}
    settings = Settings.chosen({"units": 3, "iterations": 2, **parts}, {})
    whole = Shard.of(form(rows), Comm())
    params = em.fit(whole, settings, Comm()).params
    alone = replicates.stability(whole, settings, params, 2, Comm(), Hardware())
    assert alone.any()
    others = np.array_split(rows, max(comm.size - 1, 1))
    shard = Shard.of(form([*others, rows[:0]][comm.rank]), comm)  # the last rank has none
    for most in (rows.size, 0):
        monkeypatch.setattr(replicates, "MOST_COPIED_VALUES", most)
        shared = replicates.stability(shard, settings, params, 2, comm, Hardware(2))
        np.testing.assert_array_equal(shared, alone)
