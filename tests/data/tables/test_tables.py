import bz2
import csv
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from mca_mpi.data.tables.cells import numbers
from mca_mpi.errors import InputError
from mca_mpi.store.tables import write_csv
from tests.data.helpers import read

VALUES = [[1.5, -2, 3000.25], [4, 5.5, 6], [7.25, 8, 0.001]]
PLAIN = "1.5,-2,3000.25\n4,5.5,6\n7.25,8,1e-3\n"
LINES = PLAIN.splitlines()
HEADED = "a,b,c\n" + PLAIN
GERMAN = HEADED.replace(",", ";").replace(".", ",")
ABC, ROWS, NUMBERS = ("a", "b", "c"), ("x", "y", "z"), ("0", "1", "2")


def named(header, names, end=""):
    return header + "".join(
        f"{name},{line}{end}\n" for name, line in zip(names, LINES, strict=True)
    )


@pytest.fixture
def table(tmp_path):
    def load(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, dtype=float, **options)

    return load


FORMS = {
    "plain": (PLAIN, None, None),
    "header": (HEADED, ABC, None),
    "tabs": (HEADED.replace(",", "\t"), ABC, None),
    "aligned": ("  " + HEADED.replace(",", "   ").replace("\n", " \n  "), ABC, None),
    "comma and space": (HEADED.replace(",", ", "), ABC, None),
    "semicolons": (HEADED.replace(",", ";"), ABC, None),
    "decimal commas": (GERMAN, ABC, None),
    "decimal commas, tabs": (GERMAN.replace(";", "\t"), ABC, None),
    "decimal commas, spaces": (GERMAN.replace(";", " "), ABC, None),
    "decimal commas, quoted": ('"1,5",-2,"3000,25"\n4,"5,5",6\n"7,25",8,"0,001"', None, None),
    "thousands": (HEADED.replace("3000.25", '"3,000.25"'), ABC, None),
    "thousands, German": (GERMAN.replace("3000", "3.000"), ABC, None),
    "Unicode minus, Fortran": (PLAIN.replace("-2", "−2").replace("e-3", "D-03"), None, None),
    "other digits": (PLAIN.replace("4,", "４,").replace("8", "٨"), None, None),
    "BOM": (PLAIN.encode("utf-8-sig"), None, None),
    "UTF-16": (HEADED.replace("\n", "\r\n").encode("utf-16"), ABC, None),
    "UTF-16 without BOM": (HEADED.encode("utf-16-be"), ABC, None),
    "Windows": (("µ,€,é\n" + PLAIN).encode("cp1252"), ("µ", "€", "é"), None),
    "old Mac": (HEADED.replace("\n", "\r"), ABC, None),
    "gzip": (gzip.compress(HEADED.encode("utf-16")), ABC, None),
    "bzip2": (bz2.compress(HEADED.encode()), ABC, None),
    "Excel's hint": ("sep=;\n" + GERMAN, ABC, None),
    "Excel's padding": ("Run 7;;;\n;;;\n" + GERMAN.replace("\n", ";\n") + ";;;\n", ABC, None),
    "titles": ("Results, final, checked\nYear,2024\n\n" + HEADED, ABC, None),
    "title alone": ("My 3 results\n" + PLAIN, None, None),
    "units": ("a,b,c\nmm,-,\n" + PLAIN, ABC, None),
    "bracketed units": ("a,b,c\n[m],[s],[kg]\n" + PLAIN, ABC, None),
    "comments": ("# 1,2\n" + HEADED.replace("6\n", "6 # ok\n\n#9,9,9\n"), ABC, None),
    "footnote": (HEADED + "\nSource: the lab\n", ABC, None),
    "repeated header": (HEADED.replace("6\n", "6\na,b,c\n"), ABC, None),
    "savetxt": ("# a b c\n" + PLAIN.replace(",", " "), ABC, None),
    "savetxt, numbers": ("# 400 410 425\n" + PLAIN.replace(",", " "), ("400", "410", "425"), None),
    "biom": (named("# Made by biom\n#OTU ID,17,4,9\n", ROWS), ("17", "4", "9"), ROWS),
    "two labels": (named("m,n,a,b,c\n", ["p,x", "p,y", "q,x"]), ABC, ("p x", "p y", "q x")),
    "a label to spare": (named("m,n,a,b,c\n", ["x,p", "y,q", "z,r"]), ABC, ROWS),
    "places": (named("chr,start,a,b,c\n", ["X,5", "X,9", "Y,5"]), ABC, ("X 5", "X 9", "Y 5")),
    "R's row numbers": (named('"",n,a,b,c\n', ["4,x", "7,y", "8,z"]), ABC, ROWS),
    "R's numbers, read again": (named("X,n,a,b,c\n", ["1,x", "2,y", "3,z"]), ABC, ROWS),
    "numbers twice": (named(",Unnamed: 0,n,a,b,c\n", ["0,0,x", "1,1,y", "2,2,z"]), ABC, ROWS),
    "some numbers, again": (named("Unnamed: 0,n,a,b,c\n", ["4,x", "7,y", "8,z"]), ABC, ROWS),
    "names come last": (
        ",a,b,c,gene\n" + "".join(f"{n},{LINES[n]},{ROWS[n]}\n" for n in range(3)),
        ABC,
        ROWS,
    ),
    "two rows of labels": (named("m,p,p,q\nn,x,y,x\n", ROWS), ("p x", "p y", "q x"), ROWS),
    "row numbers, one group": (named(",n,a,b,c\n", ["0,x", "1,x", "2,x"]), ABC, NUMBERS),
    "pandas": (named(",a,b,c\n", NUMBERS), ABC, NUMBERS),
    "pandas, no names": (named(",0,1,2\n", NUMBERS), NUMBERS, NUMBERS),
    "pandas, filtered": (named(",0,1,2\n", "397"), NUMBERS, ("3", "9", "7")),
    "pandas, spaces": (named(",0,1,2\n", NUMBERS).replace(",", " "), NUMBERS, NUMBERS),
    "pandas, times": (named(",0.1,0.2,0.3\n", NUMBERS), ("0.1", "0.2", "0.3"), NUMBERS),
    "pandas, no index": ("0,1,2\n" + PLAIN, NUMBERS, None),
    "write.csv": (named('"","a","b","c"\n', ['"x"', '"y"', '"z"']), ABC, ROWS),
    "write.table": (named('"a","b","c"\n', NUMBERS).replace(",", " "), ABC, NUMBERS),
    "row names alone": (named("", ROWS), None, ROWS),
    "names with blanks": (named("", ["S 1", "S 2", "3"]), None, ("S 1", "S 2", "3")),
    "numbered names": (named("n,a,b,c\n", ["#1", "#2", "x"]), ABC, ("#1", "#2", "x")),
    "id": (named("ID,a,b,c\n", ["7", "9", "8"]), ABC, ("7", "9", "8")),
    "years": (named("land,2019,2020,2021\n", ROWS), ("2019", "2020", "2021"), ROWS),
    "some numeric names": ("a,2,c\n" + PLAIN, ("a", "2", "c"), None),
    "text column": (named("n,a,b,c,kind\n", ROWS, ',"p, q"'), ABC, ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_table(table, form):
    content, columns, rows = FORMS[form]
    data = table(content)
    assert data.rows.tolist() == VALUES
    assert (data.description.feature_names, data.row_names) == (columns, rows)


@given(
    arrays(
        float, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.floats(-1e300, 1e300)
    ),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    st.booleans(),
    st.booleans(),
)
def test_every_bit_survives(tmp_path_factory, values, signs, header, row_names):
    rows = [[f"{value:.17e}".replace(".", signs[1]) for value in row] for row in values]
    rows = [[f"v{k}" for k in range(values.shape[1])]] * header + rows
    path = tmp_path_factory.getbasetemp() / "bits.txt"
    path.write_text(
        "\n".join(signs[0].join([f"r{n}"] * row_names + row) for n, row in enumerate(rows))
    )
    np.testing.assert_array_equal(read(path, dtype=float).rows, values)


@pytest.mark.parametrize(
    "cell", ["", "NA", "nan", "-Inf", "#N/A", "#DIV/0!", "1e999", "1_0", "5%", "x"]
)
@pytest.mark.parametrize(("line", "column"), [(2, 1), (2, 3), (3, 2), (400, 1), (401, 3)])
def test_a_cell_that_is_no_number_is_located(table, cell, line, column):
    rows = [list(ABC)] + [["1.5", "2", "3"] for _ in range(400)]
    rows[line - 1][column - 1] = cell
    with pytest.raises(
        InputError, match=rf"t\.csv: line {line}, column {column} \({ABC[column - 1]}"
    ):
        table("\n".join(map(",".join, rows)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("NA,NA,NA\n" + PLAIN, "line 1, column 1"),
        (",2.5,3\n" + PLAIN, "line 1, column 1"),
        ("1,x,3\n" + PLAIN, "line 1, column 2.*--header"),
        ("1,2\n" + PLAIN, "line 1 has 2 cells"),
        (HEADED + "1,2", "line 5 has 2 cells"),
        (HEADED + "1,2,3,4", "line 5 has 4 cells"),
        (HEADED + "Second part\n" + PLAIN, "line 5 has 1 cell"),
        ("a,b\n" + PLAIN, "line 1 names 2 columns"),
        (named("n,a,b,c\n", ["x", '"y', "z"]), "line 3"),
        ("a,b\n1,5%\n2,6%\n", "line 2, column 2"),
        ("a;b\n1,5;2,5\n3,5;4.5\n", "line 3, column 2.*decimal comma"),
        ("a\tb\n1,234\t5\n6\t7\n", "'1,234' may have decimals or thousands"),
        ("a;b\n1.234;5\n6;7\n", "'1.234' may have decimals or thousands"),
        ("0,1,2,3\n5,3,8,1\n2,9,4,4\n", "--header or --no-header"),
        ("400.5,401.2,402,402.8,403.6,404.3\n.5,.3,.8,.1,.2,.2\n", "--header or --no-header"),
        ("a,b,c\n", "no row of numbers"),
        ("This is version 2 of my notes\n", "does not start a table"),
        ("# nothing\n\n", "no data"),
        (gzip.compress(HEADED.encode(), mtime=0)[:-12], "truncated"),
        (b"\xd0\xcf\x11\xe0\0\0\0\1" * 9, "not in a format that mca-mpi reads"),
    ],
)
def test_what_is_wrong_or_unclear_is_refused(table, content, message):
    with pytest.raises(InputError, match=message):
        table(content)


def test_options_settle_what_is_unclear(table):
    assert table("a\tb\n1,234\t5", decimal="comma").rows.tolist() == [[1.234, 5]]
    assert table("a\tb\n1,234\t5", decimal="point").rows.tolist() == [[1234, 5]]
    assert [table("0,1,2,3\n5,3,8,1", header=h).n_total for h in (True, False)] == [1, 2]
    assert table(PLAIN, row_names=True).row_names == ("1.5", "4", "7.25")
    assert table("id,a\n1,2\n3,4", row_names=False).rows.shape == (2, 2)
    assert table("9,9,9\n" + PLAIN, skip_rows=1).rows.tolist() == VALUES
    assert table(PLAIN.replace(",", ":"), delimiter=":").rows.tolist() == VALUES
    assert table(HEADED + "NA,1,x", ignore_columns=["a,3"]).rows.ravel().tolist() == [-2, 5.5, 8, 1]
    data = table("ř,ž\n1,2".encode("cp1250"), encoding="cp1250")
    assert data.description.feature_names == ("ř", "ž")
    with pytest.raises(InputError, match="'d' is none of its 3 columns: a, b, c"):
        table(HEADED, ignore_columns="d")


def test_the_flag_for_a_header_finds_one_behind_a_hash(table):
    for names in (ABC, ("17", "4", "9")):
        data = table(named(f"#OTU ID,{','.join(names)}\n", ROWS), header=True)
        assert (data.description.feature_names, data.row_names) == (names, ROWS)


def test_a_decimal_mark_that_first_comes_late(table):
    assert table("1;2\n" * 500 + "3,5;4\n5;6,25").rows[-2:].tolist() == [[3.5, 4], [5, 6.25]]


def test_counting_and_logical_data_are_data(table):
    assert table("0,1,2,3\n4,5,6,7\n").n_total == 2
    assert table("a,b\nTRUE,FALSE\nFalse,True\n").rows.tolist() == [[1, 0], [0, 1]]


def test_the_summary_is_one_line(table):
    summary = table("Title\n" + named("n,a,b,c,kind\n", ROWS, ",wild") + "\n").summary
    assert summary.endswith(
        "t.csv: 3 rows, 3 columns; comma-separated; header on line 2; row names from column 1 (n); "
        "ignored column 5 (kind); skipped 1 title row, 1 blank row"
    )


def test_unclear_rows_get_warnings(table):
    assert "'Total'" in table(named("", ["x", "y", "Total"])).warnings[0]
    assert "line 2, below the header" in table("a,b,c\nx,y,y\n" + PLAIN).warnings[0]
    assert "--row-names" in table("".join(f"{n},0.5\n" for n in range(12))).warnings[0]


def test_names_follow_a_transpose_and_a_split(table):
    data = table(named("n,a,b,c\n", ROWS), transpose=True, on_off=True)
    assert data.description.layout.recombine(data.rows).T.tolist() == VALUES
    assert data.row_names == ABC
    assert data.description.feature_names == ("x ON", "y ON", "z ON", "x OFF", "y OFF", "z OFF")


def test_columns_are_matched_to_the_models_by_name(table):
    stored = table(HEADED).description
    data = table("b,c,a\n" + PLAIN, stored=stored)
    assert data.rows[:, [1, 2, 0]].tolist() == VALUES and data.description == stored
    with pytest.raises(InputError, match="lacks 'c', which the model has"):
        table("a,b,d\n" + PLAIN, stored=stored)
    repeating = table("a,a,b\n" + PLAIN).description
    assert table("a,a,b\n" + PLAIN, stored=repeating).rows.tolist() == VALUES
    with pytest.raises(InputError, match="'a' more than once"):
        table("a,b,a\n" + PLAIN, stored=repeating)


def test_written_text_is_no_formula_and_numbers_are_exact(tmp_path):
    texts = ["=1+1", "+a", "-a", "@a", " =a", "\t=a", "a;=1", 'é "q", r', "a\rb"]
    numbers = [-1, np.int64(2), -0.1, np.float32(0.1), np.float64(1) / 3]
    write_csv(tmp_path / "t.csv", texts, (row for row in [numbers]))
    with open(tmp_path / "t.csv", encoding="utf-8", newline="") as stream:
        header, row = csv.reader(stream)
    assert header == ["'" + text for text in texts[:6]] + texts[6:]
    assert list(map(float, row)) == list(map(float, numbers))
    assert '"a;=1"' in (tmp_path / "t.csv").read_text("utf-8")


def test_a_failed_write_leaves_the_old_table(tmp_path):
    write_csv(tmp_path / "t.csv", ["a"], [[1]])
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "t.csv", ["a"], ([1 / n] for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a\n1\n"]


@given(st.lists(st.text("0123456789.,eE+-", max_size=6), max_size=5), st.sampled_from(".,"))
def test_a_cell_is_read_alike_beside_any_other(cells, mark):
    alone = [numbers([cell], mark)[0] for cell in cells]
    np.testing.assert_array_equal(numbers([*cells, "TRUE"], mark), [*alone, 1])


@pytest.mark.parametrize("others", [[], ["1,000"]])
def test_numbers_are_correctly_rounded(others):
    cells = ["9007199254740993", "9007199254740993.000000000000000001", "2.4703282292062328e-324"]
    assert numbers(cells + others, ".")[:3].tolist() == [2.0**53, 2.0**53 + 2, 2.0**-1074]


@pytest.mark.parametrize("cell", ["1_000", "0x10", "infinity", "1e", "+-1", "1,00", "1 2", "²"])
def test_other_spellings_are_no_numbers(cell):
    assert np.isnan(numbers([cell], ".")[0])
