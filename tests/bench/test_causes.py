"""The suite `causes`: its table, its scores, what it skips and what it refuses."""

import csv
import itertools
import sys

import numpy as np
import pytest
from scipy import sparse

from mca_mpi import MCA, bench
from mca_mpi.bench.causes import cases, scores
from mca_mpi.bench.options import CASES
from mca_mpi.cli.main import main
from mca_mpi.errors import InputError

FAMILY = {"amplitudes": "binary", "combine": "max", "noise_model": "gaussian"}
FLAGS = "--suite causes --amplitudes binary --combine max --noise-model gaussian"


def test_the_table_has_each_method_and_says_what_is_skipped(tmp_path, capsys):
    line = f"bench {FLAGS} --units 10 --repeats 3 --cases cells,bars --out {tmp_path}"
    assert main(line.split()) == 0
    text = capsys.readouterr().out
    assert "cells is skipped: it needs pbmc_sorted.npz" in text and "| found 10 |" in text
    ours, nmf = csv.DictReader((tmp_path / "causes.csv").read_text().splitlines())
    assert [*ours.values()][:5] == ["bars", "MCA", "10", "binary max gaussian", "found 10"]
    assert (nmf["method"], nmf["causes"]) == ("NMF", "10")
    assert main(line.split()) == 2 and "--overwrite" in capsys.readouterr().err


def test_an_absent_or_broken_peer_is_skipped(tmp_path, monkeypatch, capsys):
    case = cases.Case(np.eye(12), 2, lambda *_: {"one": 1}, "cNMF")
    monkeypatch.setitem(cases.MAKERS, "wine", (lambda: case, ()))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    line = f"bench {FLAGS} --units 2 --repeats 1 --cases wine --peers cnmf"
    for name, said in (("cnmf", f"not installed for {sys.executable}"), ("scanpy", "failed")):
        (tmp_path / "cnmf.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
        assert main(line.split()) == 0
        assert said in capsys.readouterr().out.partition("cNMF is skipped on wine")[2]


@pytest.mark.parametrize(("goal", "last"), [(3, 3), (99, 6)])
def test_a_race_with_nmf_ends_at_its_score(monkeypatch, goal, last):
    """Each score of ours is 1 higher. The table takes one of the whole fit, and one at the end."""
    counter = itertools.count(1)

    def score(fields, _):
        return {"gain": goal if len(fields) == 1 else next(counter)}

    case = cases.Case(np.random.default_rng(0).random((60, 8)), 1, score, raced="gain")
    monkeypatch.setitem(cases.MAKERS, "wine", (lambda: case, ()))
    options = {"suite": "causes", "cases": "wine", "units": 2, "iterations": 5, "repeats": 1}
    *_, raced = bench.run_study(**options, **FAMILY).suites["causes"]["causes"]
    assert raced["method"] == "MCA, up to NMF's gain"
    assert raced["scores"]["gain"] == last + 1


def test_a_chosen_number_is_also_reduced(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    true = 10 * np.eye(3).repeat(4, axis=1)
    rows = rng.normal((rng.random((300, 3)) < 0.3) @ true)
    np.savez(tmp_path / "samson.npz", X=rows, true_spectra=true)

    class Six(MCA):
        def fit(self, X):
            self.n_components = 6
            return super().fit(X)

        def reduce(self, count):
            return MCA(count, **FAMILY).fit(rows)

    monkeypatch.setattr("mca_mpi.bench.causes.suite.MCA", Six)
    asked = {"cases": "spectra", "data": tmp_path, "peers": "none", "repeats": 1}
    fine, coarse = bench.run_study(suite="causes", **asked, **FAMILY).suites["causes"]["causes"]
    assert (fine["causes"], coarse["causes"], coarse["method"]) == (6, 3, "MCA, reduce(3)")
    assert 0 < coarse["scores"]["degrees"] < 5
    (tmp_path / "samson.npz").write_text("no archive")
    with pytest.raises(InputError, match=r"cannot read samson\.npz"):
        bench.run_study(suite="causes", **asked)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suite": "causes,race"}, "no other suite"),
        ({"suite": "stages", "cases": "bars"}, "--cases is only for"),
        ({"patches": 9}, "--patches is not for"),
        ({"cases": "bar"}, "--cases must be some of"),
        ({"data": "nowhere"}, "not a folder"),
        ({"peer_python": "nowhere/python"}, "not a program"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        bench.run_study(**{"suite": "causes", **options})


def test_every_case_can_be_named():
    assert tuple(cases.MAKERS) == CASES


def test_scores_of_known_answers():
    assert scores.assigned(np.array([[0.9, 0.8], [0.7, 0.1], [0.2, 0]])).tolist() == [0.8, 0.7, 0]
    true = np.random.default_rng(0).dirichlet([1, 1, 1], 50)
    np.testing.assert_allclose(scores.pearson(true, 3 * true + 1), np.corrcoef(true.T))
    fields = np.diag([1.0, 2, 4])
    learnt = scores.proportions(fields, 7 * true / [1, 2, 4])
    assert scores.proportion_error(true, learnt[:, ::-1]) == pytest.approx(0, abs=1e-9)
    gain = scores.held_out_gain(sparse.coo_array(fields), np.full(3, 1 / 3), fields, np.eye(3))
    assert gain == pytest.approx(np.log(0.99 * 3 + 0.01))
