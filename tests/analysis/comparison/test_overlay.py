import numpy as np
import pytest

from mca_mpi.analysis.comparison.overlay import read_overlay
from mca_mpi.errors import InputError

BINS = "nx_lo,nx_hi,ny_lo,ny_hi,count\n"


@pytest.mark.parametrize(
    "text",
    [
        "nx,ny\n0.25,0.5\n0.75,1.5\n",
        "0.25 0.5\n0.75 1.5\n",
        "\ufeffN_y;N_x (cycles)\r\n0,5;0,25\r\n1,5;0,75\r\n",
        "cell,nx,depth,ny\na,0.25,300,0.5\nb,0.75,900,1.5\n",
        "cell,nx,ny\na,0.25,0.5\nb,0.75,1.5\nTotal,1,2\n",
        "cell,nx,animal,ny,note\n1,0.25,m1,0.5,\n2,0.75,m2,1.5,noisy\n",
    ],
)
def test_points(tmp_path, text):
    (path := tmp_path / "cells.csv").write_text(text, "utf-8")
    overlay = read_overlay(path)
    assert overlay.places.tolist() == [[0.25, 0.5], [0.75, 1.5]] and overlay.counts is None


def test_points_in_an_array_file(tmp_path):
    np.save(tmp_path / "cells.npy", [[0.25, 0.5]] * 3)
    assert read_overlay(tmp_path / "cells.npy").places.tolist() == [[0.25, 0.5]] * 3


def test_bins(tmp_path):
    (path := tmp_path / "bins.csv").write_text(BINS + "0.1,0.2,0.3,0.4,7\n0.2,3,0.3,0.4,0\n")
    overlay = read_overlay(path)
    assert overlay.places[0].tolist() == [0.1, 0.2, 0.3, 0.4]
    assert (overlay.counts.tolist(), overlay.reach) == ([7, 0], 0.4)


def test_the_macaque_histogram(test_data):
    overlay = read_overlay(test_data / "v1_nxny_histogram.csv")
    assert (overlay.places.shape, overlay.counts.sum()) == ((25, 4), 79)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("width,length\n1,2\n3,4\n", "needs the columns nx, ny"),
        ("1,2,3\n4,5,6\n", "3 unnamed columns"),
        ("nx,ny\n1,2\n-1,2\n", "row 2 has a negative"),
        ("nx,ny\n1,2\n1,200\n", "row 2 has an nx or ny above"),
        ("nx,ny\n1,2\n1,\n", "missing|empty"),
        (BINS + "0.2,0.1,0.3,0.4,7\n", "upper edge"),
        (BINS + "0.1,0.2,0.3,0.4,0\n", "every count is 0"),
        ("nx,ny\n1,2\nabout 1,2\n", "'about 1' is not a number$"),
        ("", "empty"),
    ],
)
def test_a_bad_table_is_refused_by_name(tmp_path, text, cause):
    (path := tmp_path / "cells.csv").write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        read_overlay(path)
    assert "--overlay" in str(caught.value) and "cells.csv" in str(caught.value)
