"""The best variances known on public data."""

import numpy as np
import pytest

from mca_mpi import EMPCA
from tests.pca.reference import optimum

pytestmark = pytest.mark.filterwarnings("ignore:PC.* is nearly tied")


@pytest.fixture(scope="module")
def matrices(test_data):
    return {
        "faces": np.load(test_data / "cbcl_faces.npy"),
        "leukemia": np.load(test_data / "leukemia.npz")["X"],
    }


@pytest.mark.parametrize("nonneg", [False, True])
def test_pitprops_exact_optimum_at_every_cardinality(test_data, nonneg):
    matrix = np.loadtxt(test_data / "pitprops.csv", delimiter=",")
    for k in range(1, 14):
        found = EMPCA(1, k, nonneg).fit_covariance(matrix).explained_variance_[0]
        assert found == pytest.approx(optimum(matrix, k, nonneg), rel=1e-10)
        proved = EMPCA(1, k, nonneg, certify=100).fit_covariance(matrix)
        assert (proved.gap_[0], proved.upper_bound_[0]) == (0, pytest.approx(found))


@pytest.mark.parametrize(
    ("name", "k", "signed", "non_negative"),
    [
        ("faces", 5, 4.8537, 4.8537),
        ("faces", 20, 17.8253, 17.8253),
        ("faces", 100, 73.3697, 73.3697),
        ("leukemia", 10, 9.4509, 9.4509),
        ("leukemia", 200, 160.6449, 158.1650),
        ("leukemia", 1000, 643.5732, 614.5774),
    ],
)
def test_best_known_first_components(matrices, name, k, signed, non_negative):
    for nonneg, best in ((False, signed), (True, non_negative)):
        model = EMPCA(1, k, nonneg, scale=True).fit(matrices[name])
        assert model.transform(matrices[name]).var(ddof=1) >= best - 1e-4
        assert np.count_nonzero(model.components_) == k


def test_five_face_parts_and_their_joint_optimisation(matrices):
    deflated, joint = (
        EMPCA(5, 30, True, scale=True, joint=joint).fit(matrices["faces"])
        for joint in (False, True)
    )
    assert deflated.explained_variance_.sum() >= 124.0
    assert joint.explained_variance_.sum() > deflated.explained_variance_.sum() + 0.01
    assert np.count_nonzero(joint.components_, axis=0).max() == 1


def test_the_third_component_of_leukemia_is_the_same_for_each_seed_and_has_a_rival(matrices):
    for seed in range(4):
        model = EMPCA(3, 50, scale=True, random_state=seed).fit(matrices["leukemia"])
        assert model.explained_variance_[2] == pytest.approx(41.2089, abs=1e-4)
        assert model.rival_ratio_[2] > 0.99


def test_five_of_every_third_pixel_of_the_faces_are_proved(matrices):
    matrix = np.corrcoef(matrices["faces"][:, ::3].T)
    model = EMPCA(1, 5, certify=100).fit_covariance(matrix)
    assert model.gap_.tolist() == [0]
    assert model.upper_bound_[0] == pytest.approx(4.6145, abs=1e-4)
