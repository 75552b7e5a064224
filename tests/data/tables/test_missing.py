"""Tables and matrices with missing values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.errors import InputError
from mca_mpi.parallel import Comm

NAN = np.nan


def read(path, missing=True, **options):
    return load([str(path)], DataOptions.from_options(options), Comm(), missing=missing)


@given(
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.sampled_from(["", "NA", "NaN", "#N/A", ".", "-", "null"]),
    st.sampled_from([(True, True), (True, False), (False, False)]),
    st.sampled_from([0.1, 0.4, 0.7]),
    st.integers(0, 99),
)
def test_as_pandas_saves_them(tmp_path_factory, signs, spelling, labels, share, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("missing") / "t.csv"
    values = np.where(rng.random((40, 6)) < share, NAN, rng.normal(0, 9, (40, 6)).round(2))
    values[np.isnan(values).all(axis=1), 2] = 1.5
    frame = pd.DataFrame(values, [f"s{n}" for n in range(40)], list("abcdef"))
    frame.to_csv(
        path, sep=signs[0], decimal=signs[1], na_rep=spelling, header=labels[0], index=labels[1]
    )
    assert np.array_equal(read(path).rows, np.float32(values), equal_nan=True)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a,b,c\n1,,\n2,,\n3,,4\n", [[1, NAN, NAN], [2, NAN, NAN], [3, NAN, 4]]),
        ("a,b,c\n1,5,\n2,6,\n", [[1, 5, NAN], [2, 6, NAN]]),
        ("a,b,,\n1,,,\n2,6,,\n,,,\n", [[1, NAN], [2, 6]]),
        ("a,b\nNA,NA\n2.5,6\n", [[NAN, NAN], [2.5, 6]]),
        ("id,a,b\nx,,\ny,2.5,6\nz,,\n,,\nw,1,\n", [[NAN] * 2, [2.5, 6], [NAN] * 2, [1, NAN]]),
        ("1.5,,3\n4,,6.5\n", [[1.5, NAN, 3], [4, NAN, 6.5]]),
        ("a,b\n1,\n,\n2,6\n", [[1, NAN], [NAN, NAN], [2, 6]]),
    ],
)
def test_whole_columns_and_rows_that_are_missing_keep_their_places(tmp_path, text, rows):
    (tmp_path / "t.csv").write_text(text)
    found = read(tmp_path / "t.csv")
    assert np.array_equal(found.rows, np.float32(rows), equal_nan=True)
    assert ("hold no number" in str(found.warnings)) == np.isnan(rows).all(axis=1).any()


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999", "oops"])
def test_what_is_not_missing_stays_an_error(tmp_path, cell):
    (tmp_path / "t.csv").write_text(f"a,b\n1,2\n,3\n4,{cell}\n5,6\n")
    with pytest.raises(InputError, match="line 4, column 2") as error:
        read(tmp_path / "t.csv")
    assert "--missing" not in str(error.value)


def test_the_error_names_the_option_where_there_is_one(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,NA\n")
    np.save(tmp_path / "t.npy", [[1, 2], [3, NAN]])
    for path in tmp_path.iterdir():
        for missing in (False, None):
            with pytest.raises(InputError, match="missing") as error:
                read(path, missing)
            assert ("add --missing" in str(error.value)) == (missing is False)
        assert "25.0% of the values are missing" in read(path).summary
        assert np.isnan(read(path, on_off=True).rows[1]).tolist() == [False, True] * 2
