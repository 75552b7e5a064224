import numpy as np
import pytest

from mca_mpi.analysis.comparison.recovery import (
    all_bars_found,
    dead_units,
    describe_recovery,
    match,
)
from mca_mpi.analysis.options import ReportOptions
from mca_mpi.analysis.study import study_run
from mca_mpi.analysis.summary import summarise
from mca_mpi.data.synthetic import bars, generate
from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.workers import Workers
from tests.analysis.models import model_of

QUICK = ReportOptions(reverse_correlation=0, probe=False)


def test_a_bar_is_found_within_a_tenth_of_its_height():
    truth = 10 * bars(5)
    assert all_bars_found(truth[::-1] + 0.99, truth)
    assert not all_bars_found(truth + 1.01, truth)
    assert not all_bars_found(truth[[0, *range(9)]], truth)


def test_matching_is_by_cosine():
    angles = np.arccos([0.91, 0.89, -1])
    units = 7 * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(3)])
    units, reference = np.vstack([units, np.zeros(3)]), np.array([[0, 0, 1], [2, 0, 0]])
    found = match(units, reference)
    assert found.matched.tolist() == [True, False, False, False]
    assert (found.nearest[0], found.found.tolist()) == (1, [False, True])
    assert match(units, reference, any_sign=True).matched.tolist() == [True, False, True, False]


def test_no_unit_is_dead_before_the_first_iteration():
    assert dead_units(model_of(np.eye(2), usage=[0.99, 1])).tolist() == [True, False]
    assert not dead_units(model_of(np.eye(2), usage=[0, 0], done=0)).any()


def test_the_line_for_bars():
    truth = generate("bars", {"patches": 1}, Comm()).truth
    assert describe_recovery(model_of(truth.weights, truth=truth)).startswith("all 10 bars found")
    assert describe_recovery(model_of(truth.weights[:7], truth=truth)).startswith("7 of 10 bars")


@pytest.mark.parametrize("angle", [25, 65])
def test_the_shapes_of_the_controls_are_recovered_from_their_own_generators(angle):
    options = {"patches": 1, "generators": 60, "shape_angle": angle, "shape_min": 0.3}
    data = generate("gabors", options, Comm())
    weights = data.truth.weights[:50].copy()
    weights[:5] = np.random.default_rng(0).random(weights[:5].shape)
    model = model_of(weights, data.description, truth=data.truth)
    scores = summarise([study_run("run", model, QUICK, Workers())], QUICK)["runs"][0]["recovery"]
    assert (scores["matched"], scores["outlier_share"]) == (45, pytest.approx(0.1))
    assert scores["recovered_shape_angle"] == pytest.approx(angle, abs=3)
    assert max(scores["nx_relative_error"]["q3"], scores["ny_relative_error"]["q3"]) < 0.01
    assert "45 of 50 units (90%)" in describe_recovery(model)
