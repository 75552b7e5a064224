"""Labels of rows, reference causes, and catalogues of mutations."""

from itertools import product
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest

from mca_mpi import InputError
from mca_mpi.data.annotations.labels import read_labels
from mca_mpi.data.annotations.references import read_references
from mca_mpi.data.load import load
from mca_mpi.data.options import DataOptions
from mca_mpi.parallel import Comm

LABELS = ["x", "y, z", "x"]
TABLE = pd.DataFrame({"g": [1.5, 2, 4], "kind": LABELS, "h": [7, 1, 2]}, list("abc"))
KNOWN = pd.DataFrame([[1.0, 2, 3, 9], [4, 0, 6, 5]], ["one", "two"], list("cabd"))
CHANNELS = [(f"{a}>{b}", f"{x}{a}{y}") for a, b in ("CA", "TG") for x, y in product("AC", "GT")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_labels_in_each_form():
    Path("list").write_text("x\r\ny, z\r\nx\r\n")
    Path("titled").write_text("kind\nx\ny, z\nx\n")
    Path("shuffled.csv").write_text('id,kind\nb,"y, z"\nd,w\nc,x\na,x\n')
    Path("swapped.csv").write_text('kind,id\n"y, z",b\nx,c\nx,a\n')
    Path("from_r.tsv").write_text("age\tkind\n1\t5\tx\n2\t6\ty, z\n3\t7\tx\n")
    Path("report.csv").write_text("Study 4\n\nkind;id\n# a note\nx;c\ny, z;b\nx;a\n\nThe end\n")
    TABLE[::-1].to_excel("book.xlsx")
    np.save("array.npy", LABELS)
    np.savez("both.npz", X=np.eye(3), labels=LABELS)
    with h5py.File("cells.h5ad", "w") as file:
        file["obs/kind/categories"], file["obs/kind/codes"] = ["y, z", "x"], [1, 0, 1]
    texts = "list titled shuffled.csv from_r.tsv:kind report.csv:kind book.xlsx:kind array.npy "
    for source in (
        *(texts + "both.npz swapped.csv cells.h5ad:kind").split(),
        LABELS,
        TABLE.kind[[*"bac"]],
    ):
        assert read_labels(source, 3, "abc").tolist() == LABELS, source
    TABLE.to_csv("input.csv")
    for within in ("input.csv", "cells.h5ad:counts", TABLE, SimpleNamespace(obs=TABLE)):
        assert read_labels("kind", 3, None, within).tolist() == LABELS
        with pytest.raises(InputError, match=r"--groups: .*has no 'type'.*one of .*kind"):
            read_labels("type", 3, None, within, "--groups")


def test_a_missing_label_is_empty_and_a_missing_row_an_error():
    Path("gaps").write_text("x\n\nx\n")
    Path("gaps.csv").write_text("id,kind\na,x\nb,\nc,x\n")
    for source in ("gaps", "gaps.csv", ["x", None, "x"], pd.Categorical(["x", np.nan, "x"])):
        assert read_labels(source, 3).tolist() == ["x", "", "x"]
    with pytest.raises(InputError, match=r"no label for the row.* 'q'"):
        read_labels("gaps.csv", 3, "abq")
    Path("twice.csv").write_text("id,kind\na,x\nb,x\nc,x\na,y\n")
    with pytest.raises(InputError, match=r"several labels for the row\(s\) a"):
        read_labels("twice.csv", 3, "abc")
    with pytest.raises(InputError, match="3 labels for 5 rows"):
        read_labels("gaps", 5)


def test_references_are_matched_along_either_axis():
    KNOWN.to_csv("wide.csv")
    KNOWN.T.to_csv("tall.tsv", sep="\t")
    for source in ("wide.csv", Path("tall.tsv"), KNOWN, KNOWN.T):
        names, fields = read_references(source, "abc", 3)
        assert names == ("one", "two") and fields.tolist() == [[2, 3, 1], [0, 6, 4]]
    np.save("unnamed.npy", KNOWN.T)
    for source, features in (("unnamed.npy", "wxyz"), (KNOWN.to_numpy(), None)):
        names, fields = read_references(source, features, 4)
        assert names == ("reference_0", "reference_1") and (fields == KNOWN.to_numpy()).all()


@pytest.mark.parametrize(
    ("source", "features", "words"),
    [
        (KNOWN, "abq", "lacks 'q', which the data has. Its names are 'c', 'a'"),
        (KNOWN, "wxyz", "none of the data's features, 'w'.*rows are 'one', 'two'.*columns 'c'"),
        (KNOWN, "a", "'two' is 0 in all"),
        (KNOWN.set_axis(list("aabc"), axis=1), "abc", "'a' more than once"),
        (np.ones((2, 4)), "abc", "2 × 4 values"),
        (TABLE, "abc", "only numbers"),
        ("absent.csv", "abc", "absent.csv"),
    ],
)
def test_references_that_do_not_fit(source, features, words):
    with pytest.raises(InputError, match=f"^--known.*{words}"):
        read_references(source, features, len(features), "--known")


def test_a_catalogue_has_a_sample_a_column_in_either_spelling():
    counts = np.random.default_rng(0).poisson(30, (8, 3))
    index = pd.MultiIndex.from_tuples(CHANNELS, names=["Mutation type", "Trinucleotide"])
    pd.DataFrame(counts, index, ["s1", "s2", "s3"]).to_csv("two.csv")
    joined = pd.Index([f"{it[0]}[{kind}]{it[2]}" for kind, it in CHANNELS], name="Type")
    pd.DataFrame(counts, joined, ["s1", "s2", "s3"])[::-1].to_csv("one.txt", sep="\t")
    for transpose in (False, True):
        data = load(["two.csv"], DataOptions(transpose=transpose), Comm())
        assert data.row_names == ("s1", "s2", "s3") and (data.rows == counts.T).all()
    about = data.description
    assert (load(["one.txt"], DataOptions(), Comm(), stored=about).rows == counts.T).all()
    assert (read_references("one.txt", about.feature_names, 8).fields == counts.T).all()


def test_the_real_catalogue_and_its_signatures(test_data):
    data = load([test_data / "signatures/catalogue.csv"], DataOptions(), Comm())
    path, features = test_data / "signatures/true_signatures.csv", data.description.feature_names
    names, fields = read_references(path, features, 96)
    assert data.rows.shape == (540, 96) and len(names) == 23
    assert features[fields[names.index("SBS1")].argmax()] == "C>T ACG"
