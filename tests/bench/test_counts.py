"""The suite `counts`, at a small size."""

import math

import pytest

from mca_mpi import bench
from mca_mpi.errors import InputError
from tests.data.helpers import read


def test_the_causes_of_the_generated_file_are_found(tmp_path):
    size = {"cells": 1000, "genes": 1000, "units": 3, "iterations": 6}
    (row,) = bench.run_study(suite="counts", out=tmp_path, **size).suites["counts"]["counts"]
    rows = read(tmp_path / "counts.h5ad", sparse=True).rows
    assert rows.n_stored == row["non-zeros"] == pytest.approx(0.05 * math.prod(rows.shape), rel=0.2)
    assert row["found"] == 3 and (tmp_path / "run/model.h5").exists()
    with pytest.raises(InputError, match="--overwrite"):
        bench.run_study(suite="counts", out=tmp_path, **size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suite": "counts", "patches": 100}, "--patches is not for --suite counts"),
        ({"suite": "counts", "units": "auto"}, "needs a number of --units"),
        ({"suite": ["counts", "stages"]}, "takes no other suite"),
        ({"suite": "first", "units": 3}, "--units is not for --suite first"),
        ({"cells": 1000}, "--cells is only for --suite counts"),
    ],
)
def test_what_it_cannot_use_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        bench.run_study(**options)


@pytest.mark.long
def test_a_first_run_takes_longer_than_the_second():
    first, second = bench.run_study(suite="first").suites["first"]["first"]
    assert first["seconds"] > second["seconds"] > 0 < first["products"]
