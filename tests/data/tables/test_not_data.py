"""Identifiers, coordinates and headers of numbers; and the tables of GEO, GCT and Excel."""

import datetime
import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mca_mpi.errors import InputError
from tests.data.helpers import read

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(30, (24, 4))
LEVELS = RNG.normal(5, 1, (24, 8)).round(4)
SAMPLES = ["wt1", "wt2", "ko1", "ko2"]
GENES = [f"g{n}" for n in range(24)]
NUMBERS = RNG.choice(np.arange(10_000, 900_000), 24, replace=False)


def beside(*columns):
    parts = [np.array(part, object).reshape(len(part), -1) for part in columns]
    return np.hstack(parts).tolist()


@pytest.fixture(params=["\t", ",", ";"])
def table(tmp_path, request):
    """Semicolons come with decimal commas, a title, blank rows, capitals and UTF-16."""

    def load(*rows, **options):
        sign = request.param
        text = "\n".join(sign.join(map(str, row)) for row in rows)
        if sign == ";":
            text = "Results\n\n" + text.upper().replace(".", ",").replace("#1,", "#1.") + "\n\n"
        (tmp_path / "t.txt").write_text(text, "utf-16" if sign == ";" else "utf-8")
        return read(tmp_path / "t.txt", dtype=float, **options)

    return load


@pytest.mark.parametrize("heading", ["EntrezGeneID", "probe", "ID_REF", "Sample No", "SubjectId"])
def test_numbers_under_such_a_heading_name_the_rows(table, heading):
    data = table([heading, *SAMPLES], *beside(NUMBERS, COUNTS))
    np.testing.assert_array_equal(data.rows, COUNTS)
    assert data.row_names == tuple(map(str, NUMBERS)) and not data.warnings


@pytest.mark.parametrize(
    ("heading", "column"),
    [
        ("lipid", NUMBERS),
        ("k", np.sort(RNG.choice(90, 24, replace=False))),
        ("k", RNG.permutation(24)),
        ("nm", (1e7 / np.linspace(4000, 9000, 24)).round(2)),
        ("x", np.arange(24) % 6 * 2),
        ("y", np.arange(24) // 6 / 4),
        ("subject", RNG.integers(0, 5, 24)),
        ("Latitude", RNG.normal(50, 1, 24).round(2)),
    ],
)
@pytest.mark.parametrize("first", [True, False])
def test_an_unclear_column_is_named_with_its_flag(table, heading, column, first):
    step = 1 if first else -1
    header = [name for part in ([heading], SAMPLES)[::step] for name in part]
    rows = header, *beside(*(column, COUNTS)[::step])
    (warning,) = table(*rows).warnings
    assert f"({heading.lower()})" in warning.lower()
    if first:
        assert "--row-names" in warning and not table(*rows, row_names=False).warnings
    data = (
        table(*rows, row_names=True) if first else table(*rows, ignore_columns=warning.split()[-1])
    )
    np.testing.assert_array_equal(data.rows, COUNTS)


def test_places_on_a_chromosome_are_left_out(table):
    starts = [f"{start}|{start + 90}" if start % 2 else start for start in NUMBERS]
    rows = beside(GENES, RNG.integers(1, 23, 24), starts, NUMBERS + 500, [501] * 24, COUNTS)
    data = table(["peak", "seqnames", "start", "end", "width", *SAMPLES], *rows)
    np.testing.assert_array_equal(data.rows, COUNTS)
    assert "(start)" in data.summary.lower()
    assert table(["length", "width", "a", "b"], *COUNTS).rows.shape == COUNTS.shape


@pytest.mark.parametrize(
    "names",
    [
        ["__no_feature", "__ambiguous", "__too_low_aQual", "__alignment_not_unique"],
        ["no_feature", "ambiguous", "too_low_aQual", "alignment_not_unique"],
        ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"],
    ],
)
def test_counters_of_unassigned_reads_are_left_out(tmp_path, names):
    frame = pd.DataFrame(np.vstack([COUNTS[:4] * 90, COUNTS]), names + GENES, SAMPLES)
    for turned in (False, True):
        (frame.T if turned else frame).to_csv(path := tmp_path / "a.tsv", sep="\t")
        data = read(path, transpose=not turned)
        np.testing.assert_array_equal(data.rows, COUNTS.T)
        assert data.description.feature_names == tuple(GENES) and names[3] in data.summary
        assert read(path, transpose=not turned, keep_totals=True).rows.shape == (4, 28)


def test_verified_totals_are_left_out(table):
    values, header = LEVELS[:, :4], ["n", *SAMPLES]
    rows, sums, means = beside(GENES, values), values.sum(axis=0), values.mean(axis=0)
    halves = [["Subtotal", *it.sum(axis=0).round(2)] for it in (values[:9], values[9:])]
    for lines in (
        [*rows, ["Total:", *sums.round(1)], ["Mean", *means.round(2)]],
        [["All", *sums.round(4)], *rows],
        [["Total (n=24)", *sums.round(1)], *rows],
        [*rows, ["Summe", *sums.round(4)]],
        [*rows[:9], halves[0], *rows[9:], halves[1], ["Grand total", *sums.round(2)]],
    ):
        data = table(header, *lines)
        np.testing.assert_array_equal(data.rows, values)
        assert "--keep-totals" in data.summary and not data.warnings
        assert table(header, *lines, keep_totals=True).n_total == len(lines)
    margins = np.vstack([COUNTS, COUNTS.sum(axis=0)])
    data = table([*header, "Total"], *beside([*GENES, "Total"], margins, margins.sum(axis=1)))
    np.testing.assert_array_equal(data.rows, COUNTS)
    assert len(data.description.feature_names) == 4


def test_a_total_is_found_among_columns_that_are_named_like_one(table):
    names = ["total_fat", "mean_size", "ambiguous", "salt"]
    data = table(["n", "total_counts", *names], *beside(GENES, COUNTS.sum(axis=1), COUNTS))
    np.testing.assert_array_equal(data.rows, COUNTS)


def test_a_total_among_numbered_rows_names_the_flag(table):
    lines = beside([*range(2000, 2024), "Total"], np.vstack([COUNTS, COUNTS.sum(axis=0)]))
    with pytest.raises(InputError, match="--row-names"):
        table(["year", *SAMPLES], *lines)
    np.testing.assert_array_equal(table(["year", *SAMPLES], *lines, row_names=True).rows, COUNTS)


def test_what_is_only_named_like_a_total_is_data(table):
    data = table(["n", "total", "mean", "sum", "all"], *beside([*GENES[:-1], "Total"], COUNTS))
    np.testing.assert_array_equal(data.rows, COUNTS)
    assert "does not sum up" in data.warnings[0]
    pressures = (1000 + np.sort(LEVELS[:, :3], axis=1)).round(4)
    assert table(["min", "mean", "max"], *pressures).rows.shape == (24, 3)


def test_headers_of_numbers(table):
    masses = [55.1, 57.07, 69.4, 91.05, 105.3, 149.02, 150.5, 279.2]
    for corner in ("m/z", "sample"):
        np.testing.assert_array_equal(table([corner, *masses], *beside(GENES, LEVELS)).rows, LEVELS)
    data = table(["gene", 1043, 17, 2210, 31], *beside(NUMBERS, COUNTS))
    assert data.description.feature_names == ("1043", "17", "2210", "31")
    with pytest.raises(InputError, match="--header or --no-header"):
        table(masses, *LEVELS)
    for names in ([901, 344, 720, 515, 1200, 87, 99, 640], [3, 7, 4, 6, 5, 2, 8, 1]):
        assert "give --header" in table(names, *LEVELS).warnings[0]
        assert not table(names, *LEVELS, header=False).warnings
    assert "give --header" in table([0.5, 6.5, 4], *LEVELS[:, :3]).warnings[0]
    assert "give --header" in table(["mouse", 20, 27, 35, 38], *beside(GENES, COUNTS)).warnings[0]


@given(st.integers(0, 2**32), st.integers(20, 60), st.integers(10, 16), st.booleans())
def test_plain_measurements_get_no_warning(tmp_path_factory, seed, n_rows, width, are_counts):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "plain.csv"
    values = rng.normal(50, 5, (n_rows, width)).round(0 if are_counts else 4)
    np.savetxt(path, values[values[:, 0].argsort()], "%.10g", ",")  # sorted by one of them
    data = read(path, dtype=float)
    assert data.rows.shape == values.shape and not data.warnings


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("smooth", [True, False])
def test_a_label_beside_square_pictures(tmp_path, first, smooth):
    rng = np.random.default_rng(1)
    pictures = rng.normal(size=(90, 6, 6))
    if smooth:  # then few levels do not tell the label from a pixel
        pictures = (pictures[:, :1] + pictures[:, :, :1] > 0) * 1.0
    parts = rng.integers(0, 10, (90, 1)), pictures.reshape(90, 36)
    np.savetxt(
        path := tmp_path / "a.csv",
        np.hstack(parts[:: 1 if first else -1]),
        fmt="%.4g",
        delimiter=",",
    )
    column = 1 if first else 37
    assert f"6 × 6. If it is a label, give --ignore-columns {column}." in read(path).warnings[-1]
    assert read(path, ignore_columns=column).description.layout.shape == (6, 6)
    assert not read(path, shape="none").warnings
    np.save(tmp_path / "spectra.npy", rng.normal(size=(90, 101)).cumsum(axis=1))
    assert not read(tmp_path / "spectra.npy").warnings


def test_a_series_of_geo(table):
    top = [
        ["!Series_title", '"Heat, 2 h"'],
        ["!Sample_taxid_ch1", *[9606] * 4],
        ["!series_matrix_table_begin"],
    ]
    header, end = ['"ID_REF"', *SAMPLES], ["!series_matrix_table_end"]
    data = table(*top * 200, header, *beside(NUMBERS, LEVELS[:, :4]), end)
    np.testing.assert_array_equal(data.rows, LEVELS[:, :4])
    assert data.row_names[0] == str(NUMBERS[0]) and not data.warnings


def test_a_series_without_a_table(tmp_path):
    text = b'!Series_title\t"RNA"\n!series_matrix_table_begin\n"ID_REF"\t"GSM1"\n'
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text))
    with pytest.raises(InputError, match="supplementary files"):
        read(tmp_path / "a.txt.gz")


@pytest.mark.parametrize("description", [["na"] * 24, [""] * 23 + ["kinase"], NUMBERS])
def test_gct(table, description):
    rows = beside(GENES, description, COUNTS)
    old = ["#1.2"], [24, 4], ["Name", "Description", 1, 2, 3, 4], *rows
    new = ["#1.3"], [24, 4, 1, 1], ["id", "entrez", *SAMPLES], ["dose", "na", 1, 1, 5, 5], *rows
    for data in (table(*old), table(*new), table(*new, missing=True)):
        np.testing.assert_array_equal(data.rows, COUNTS)
        assert not data.warnings
    assert "23 × 4 values, but its top says 24 × 4" in table(*old[:-1]).warnings[0]


@pytest.mark.parametrize(
    "units", [["", *"----"], ["unit", "–", "", "–", "–"], ["---", "--", "----", "-----", "------"]]
)
def test_a_row_of_dashes_below_the_header(table, units):
    data = table(["n", *SAMPLES], units, *beside(GENES, COUNTS))
    np.testing.assert_array_equal(data.rows, COUNTS)
    assert data.description.feature_names[0].lower() == "wt1"
    with pytest.raises(InputError, match="missing"):
        table(["n", *SAMPLES], ["first", *"----"], *beside(GENES, COUNTS))


def test_numbers_with_a_unit_are_not_dropped_without_a_word(table):
    data = table(["mass", *SAMPLES], *beside([f"{it} kg" for it in LEVELS[:, 0]], COUNTS))
    assert "column 1 is no data, as its numbers carry a unit" in data.warnings[0]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook(tmp_path):
    values, day = LEVELS[:, :4].round(3), datetime.date(2020, 3, 1)
    rows = [
        ["Plate 7"],
        [],
        ["gene", "day", 'a "b"', "c\nd", "é", "f"],
        *beside(GENES, [day] * 24, values),
    ]
    path = workbook(tmp_path / "a.xlsx", notes=[["no numbers"]], data=rows)
    data = read(path, dtype=float)
    np.testing.assert_array_equal(data.rows, values)
    assert data.description.feature_names == ('a "b"', "c d", "é", "f")
    assert "a.xlsx:data: 24 rows" in data.summary and "header on line 3" in data.summary
    workbook(path, data=rows, broken=[["a", "b"], [1, 2], ["#DIV/0!", "#N/A"], [3, 4]])
    assert read(f"{path}:data").n_total == 24
    for name, message in {"": "several sheets", ":x": "no sheet", ":broken": "line 3, col"}.items():
        with pytest.raises(InputError, match=message):
            read(f"{path}{name}")
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match="damaged"):
        read(path)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("a.WAV", "is sound"),
        ("a.mp4", "is a video"),
        ("a.nii.gz", "save it as TIFF"),
        ("a.h5ad.gz", "unpack it"),
        ("a.xls", "save it as .xlsx"),
        ("a.rds", "writeMM"),
        ("a.docx", "is a document"),
        ("a.bin", "not in a format"),
    ],
)
def test_advice_fits_the_kind_of_file(tmp_path, name, advice):
    path, content = tmp_path / name, b"RIFF\0\0\0\0\1\xff" * 30
    path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    if name == "a.docx":
        zipfile.ZipFile(path, "w").close()
    with pytest.raises(InputError, match=advice):
        read(path)


@pytest.mark.parametrize("mark", [".zgroup", "zarr.json"])
def test_a_zarr_store_is_answered_with_its_conversion(tmp_path, mark):
    (tmp_path / mark).write_text("{}")
    with pytest.raises(InputError, match=r"Zarr store.*write_h5ad"):
        read(tmp_path)


def test_text_that_is_named_xls(tmp_path):
    np.savetxt(tmp_path / "a.xls", COUNTS, "%d", "\t")
    np.testing.assert_array_equal(read(tmp_path / "a.xls").rows, COUNTS)
