"""The GPU back end. `test_iteration.py` holds its comparison with the reference."""

import importlib.util

import numpy as np
import pytest

from mca_mpi.errors import InputError
from mca_mpi.mca import em
from mca_mpi.mca.published import cuda
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel.comm import Comm
from tests.mca.problems import problem

if importlib.util.find_spec("cupy"):

    def test_cuda_sums_do_not_depend_on_shards_or_batches(monkeypatch):
        rows, params = problem(700, 20, 50)
        kept = np.random.default_rng(0).random(700) < 0.7

        def sums(part):
            shard = Shard(rows[part], part.start, 700, float(np.abs(rows).max()))
            engine = em.Hardware(device="cuda").engine(shard, Settings(20, 6, 3), Comm())
            return engine.statistics(engine.e_step(params), kept[part]).buffer

        whole = sums(slice(0, 700))
        monkeypatch.setattr(cuda, "_BATCH_VALUES", 5000)
        parts = (slice(0, 0), slice(0, 333), slice(333, 700))
        assert np.array_equal(sum(map(sums, parts)), whole)

else:

    def test_without_cupy_the_message_says_what_to_install():
        with pytest.raises(InputError, match="`cuda` extra"):
            cuda.device_name()
