import numpy as np
import pytest
from PIL import Image

from mca_mpi.data.dataset import Layout
from mca_mpi.store.mosaic import mosaic, write_fields


def test_on_is_red_and_off_is_blue_in_the_given_order(tmp_path):
    weights = np.array([[1, 1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 9, 9, 9, 9]], np.float32)
    write_fields(tmp_path / "basis.png", weights, Layout((2, 2), on_off=True), order=[1, 0])
    with Image.open(tmp_path / "basis.png") as image:
        middle, quarter = image.height // 2, image.width // 4
        left, right = np.asarray(image.convert("RGB"), int)[middle, [quarter, 3 * quarter]]
    assert left[2] > left[0] + 50 and right[0] > right[2] + 50
    assert [path.name for path in tmp_path.iterdir()] == ["basis.png"]


@pytest.mark.parametrize("length", [1, 7, 20_000])
def test_a_single_peak_of_a_vector_stays_visible(length):
    vector = np.zeros((1, length))
    blank = np.asarray(mosaic(vector))
    vector[0, length // 3] = 1e-20
    assert (np.asarray(mosaic(vector)) != blank).any()


def test_drawing_fields_loads_no_plotting_library(python):
    code = "import sys, mca_mpi.store.mosaic, mca_mpi.analysis.study; print(*sys.modules)"
    loaded = set(python("-c", code).stdout.split())
    assert "mca_mpi.analysis.study" in loaded and not loaded & {"matplotlib", "sklearn"}
