import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from mca_mpi import MCA
from mca_mpi.cli.main import main
from mca_mpi.store.model import read_model
from tests.mca import reference
from tests.mca.awkward import PLAIN
from tests.mca.problems import problem

pytestmark = pytest.mark.learning
ROWS, START = problem(80, 7, 18, noise=2.5)


def fitted(**parameters):
    return MCA(**{"n_components": 7, "max_iter": 5} | PLAIN | parameters).fit(ROWS)


def exact_posteriors(model, rows):
    parameters = model.components_, model.sigma_, model.pi_
    return [reference.posterior(y, *parameters, reference.all_states(7)) for y in rows]


def test_scikit_learn_checks():
    results = check_estimator(MCA(n_components=3, max_iter=9, method="published"), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("options", [{}, {"signed": True, "unit_priors": True}])
def test_inference_equals_enumeration(options):
    model = fitted(n_candidates=7, max_active=7, **options)
    model.sigma_ *= 2  # so that several states share the mass
    rows = ROWS[:15]
    exact = exact_posteriors(model, rows)
    assert np.allclose(model.transform(rows), [point.marginals for point in exact], atol=1e-5)
    assert np.allclose(model.score_samples(rows), [point.evidence for point in exact], atol=1e-4)
    assert model.score(rows) == pytest.approx(np.mean([point.evidence for point in exact]))
    means = np.array([reference.mean_of(model.components_, s) for s in exact[0].states])
    assert np.allclose(model.reconstruct(rows), [point.q @ means for point in exact], atol=1e-3)
    states, probabilities = model.top_states(rows, 4)
    for point, found, masses in zip(exact, states, probabilities, strict=True):
        assert np.allclose(masses, np.sort(point.q)[::-1][:4], atol=1e-5)
        own = [point.q[point.states.index(tuple(np.flatnonzero(state)))] for state in found]
        assert np.allclose(masses, own, atol=1e-5)
    assert model.top_states(rows, 999)[0].shape == (15, 128, 7)


def test_truncation_mass_against_enumeration():
    model = fitted(n_candidates=3, max_active=2)
    expected = []
    for y, point in zip(ROWS[:20], exact_posteriors(model, ROWS[:20]), strict=True):
        held = reference.truncated_states(7, reference.select(y, model.components_, 3, "l2"), 2)
        expected.append(sum(point.q[point.states.index(state)] for state in held))
    assert min(expected) < 0.9
    assert np.allclose(model.truncation_mass(ROWS[:20]), expected, atol=1e-4)


def test_truncation_mass_of_a_large_model_bounds_the_exact_one():
    rows, params = problem(20, 17, 30, active=3)
    model = MCA(17, 4, 2, 1, init=(params.weights, 3.0, 0.2), freeze="W,sigma,pi").fit(rows)
    estimate, own = model.truncation_mass(rows), model.score_samples(rows)
    exact = np.exp(own - model.set_params(n_candidates=17, max_active=17).score_samples(rows))
    assert (estimate >= exact - 1e-4).all() and np.abs(estimate - exact).mean() < 0.05
    assert exact.min() < 0.5


def test_a_row_does_not_depend_on_its_batch_or_the_threads():
    model, many = fitted(), np.tile(ROWS, (30, 1))
    one_by_one = np.concatenate([model.score_samples(row[None]) for row in ROWS])
    assert np.array_equal(model.set_params(n_jobs=3).score_samples(many), np.tile(one_by_one, 30))


def test_the_command_line_gives_the_same_model(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    flags = ["--units", "7", "--iterations", "12", "--seed", "5"]
    assert main(["run", str(tmp_path / "rows.npy"), "--out", str(tmp_path / "run"), *flags]) == 0
    ours, theirs = MCA(7, max_iter=12, random_state=5).fit(ROWS), MCA.load(tmp_path / "run")
    assert np.array_equal(ours.components_, theirs.components_)
    assert (ours.sigma_, ours.pi_) == (theirs.sigma_, theirs.pi_)


def test_save_and_load(tmp_path):
    table = pd.DataFrame(ROWS, columns=[f"x{i}" for i in range(18)])
    model, path = MCA(7, max_iter=4, unit_priors=True).fit(table), tmp_path / "model.h5"
    for _ in range(2):
        model.save(path, shape=(3, 3))
    assert read_model(path, verify=True).description.layout.on_off
    for twin in (MCA.load(path), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(twin.transform(table), model.transform(table))
        assert list(twin.feature_names_in_) == list(table)
    with pytest.raises(FileExistsError):
        fitted().save(path)
    fitted().save(path, overwrite=True)
    assert np.ndim(MCA.load(path).pi_) == 0


def test_samples_follow_the_model():
    model = fitted()
    points, causes = model.sample(5000)
    assert causes.mean() == pytest.approx(model.pi_, rel=0.05)
    clean = [reference.mean_of(model.components_, list(np.flatnonzero(on))) for on in causes]
    assert np.array_equal(model.inverse_transform(causes), clean)
    assert (points - clean).std() == pytest.approx(model.sigma_, rel=0.02)
    assert np.array_equal(model.sample(300)[0], points[:300])
    assert not np.array_equal(model.sample(300, random_state=1)[0], points[:300])


def test_a_callback_sees_progress_and_can_stop():
    seen = []
    model = fitted(callback=lambda model: seen.append(model.sigma_) or model.n_iter_ == 3)
    assert seen == list(model.history_["sigma"]) and len(seen) == 3


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_candidates": 9}, r"n_candidates \(9\) cannot exceed n_components \(7\)"),
        ({"max_iter": 0}, "max_iter"),
        ({"max_active": "two"}, "max_active"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"init": (START.weights[:3], 1, 0.1)}, "init"),
    ],
)
def test_errors_use_the_parameters_names(parameters, message):
    with pytest.raises(ValueError, match=message):
        fitted(**parameters)


def test_no_mpi_library_is_loaded(python):
    script = "import sys, mca_mpi; mca_mpi.MCA(2, max_iter=2).fit([[1, 2], [3, 1]]).score([[1, 1]])"
    done = python("-c", f"{script}; assert 'mpi4py' not in sys.modules")
    assert done.returncode == 0, done.stderr
