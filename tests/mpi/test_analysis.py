import numpy as np
import pytest

from mca_mpi.analysis.comparison.heldout import compare
from mca_mpi.analysis.options import ReportOptions
from mca_mpi.analysis.study import study_run
from mca_mpi.data.synthetic import generate
from mca_mpi.errors import InputError
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.workers import Workers
from mca_mpi.report.unit_tables import tuning_table, unit_table
from tests.analysis.models import image_model

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(200)]


@pytest.mark.parametrize("kind", ["bars", "gabors"])
@pytest.mark.parametrize("count", [1, 700])
def test_generated_data_does_not_depend_on_the_ranks(comm, kind, count):
    options = {"patches": count, "patch_size": 6, "generators": 12, "generator_noise": 1}
    shared = np.concatenate(comm.allgather(generate(kind, options, comm).rows))
    np.testing.assert_array_equal(shared, generate(kind, options, Comm()).rows)


def test_the_analysis_does_not_depend_on_the_ranks(comm):
    rows = np.random.default_rng(0).random((600, 512), np.float32)
    model, options = image_model(validation=rows), ReportOptions(reverse_correlation=1700)
    shared, alone = (study_run("run", model, options, Workers(c)) for c in (comm, Comm()))
    assert unit_table(shared) == unit_table(alone)
    assert tuning_table(shared) == tuning_table(alone)
    scores = [compare([model] * 2, options.common_settings(), Workers(c)) for c in (comm, Comm())]
    assert scores[0] == scores[1]


def test_one_failing_job_fails_every_rank(comm):
    def job(index):
        if index == 6:
            raise InputError("the last job")

    with pytest.raises(InputError, match="the last job"):
        Workers(comm).map(job, 7)
