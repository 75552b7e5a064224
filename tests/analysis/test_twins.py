"""Twins between seeds owe nothing to what all fields share."""

import numpy as np
import pytest

from mca_mpi.analysis.options import ReportOptions
from mca_mpi.analysis.study import study_run
from mca_mpi.analysis.summary import summarise
from mca_mpi.parallel.workers import Workers
from tests.analysis.models import model_of


@pytest.mark.parametrize("n_same", [0, 4, 16])
def test_a_common_background_makes_no_twins(n_same):
    rng, options = np.random.default_rng(0), ReportOptions()
    own = rng.standard_normal((2, 16, 200))
    own[1, :n_same] = own[0, :n_same]
    models = [model_of(it, seed=seed) for seed, it in enumerate(own + rng.uniform(10, 30, 200))]
    studies = [study_run("run", model, options, Workers()) for model in models]
    (family,) = summarise(studies, options)["seeds"]
    assert family["matched_share"]["mean"] == n_same / 16
