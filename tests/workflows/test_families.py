"""`--combine`, `--noise-model` and `--missing` through the commands and the estimators."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from mca_mpi import EMPCA, MCA
from mca_mpi.data.synthetic import generate
from mca_mpi.parallel import Comm
from mca_mpi.store.model import read_model
from tests.mca.awkward import PAPERS_FLAGS
from tests.mca.problems import POISSON, SUM, problem_of, with_holes
from tests.test_release import FIXTURES

BARS = "run --preset bars --method search --iterations 20"
FLAGS = {"sum": "--combine sum", "poisson": "--noise-model poisson"}


def runs(folder):
    return json.loads(Path(folder, "summary.json").read_text())["runs"]


@pytest.mark.parametrize("family", FLAGS)
def test_run_resume_sample_infer_and_report(command, family):
    line = f"{BARS} {FLAGS[family]} --validation 0.2"
    text = command(f"{line} --out whole")
    assert "all 10 bars found" in text and "warning" not in text and "nan" not in text
    command(f"{line} --max-time 0", code=75)
    other = f"{BARS} --combine max --noise-model gaussian"
    assert f"{FLAGS[family].split()[0]} is {family} there" in command(other, code=2)
    command(line)
    with h5py.File("whole/model.h5") as whole, h5py.File("mca-run/model.h5") as resumed:
        assert whole.attrs["format_version"] == 2
        assert ("sigma" in whole, "background" in whole) == (family == "sum", family != "sum")
        for name in {"W", "pi", "sigma", "background"} & {*whole}:
            assert np.array_equal(whole[name][()], resumed[name][()])
    command("sample whole -n 400")
    command("infer whole samples.h5")
    with h5py.File("inference.h5") as found, h5py.File("samples.h5") as drawn:
        assert ((found["marginals"][()] > 0.5) == drawn["causes"][()]).mean() > 0.99
    assert "all 10 bars found" in command(f"{line} --init whole --out again --freeze W")
    command("report whole --reverse-correlation 500")
    (run,) = runs("whole/report")
    assert family in (run["combine"], run["noise_model"]) and run["recovery"]["all_bars_found"]


def test_the_report_compares_the_families_on_the_same_rows(command):
    np.save("rows.npy", generate("bars", {"generator_background": 0.5}, Comm()).rows)
    line = "run rows.npy --method search --units 10 --iterations 20 --validation 0.2"
    line += f" {PAPERS_FLAGS} --no-column-noise"
    for name, flags in (FLAGS | {"max": "", "split": "--on-off"}).items():
        command(f"{line} {flags} --out {name}")
    report = "--no-figures --no-probe --reverse-correlation 0 --overwrite"
    assert "warning" not in command(f"report sum max poisson {report}")
    behind = [run["held_out"]["behind_best"] for run in runs("mca-report")]
    assert behind[0] > behind[1] > behind[2] == 0
    assert 0 < runs("mca-report")[1]["held_out"]["behind_best_error"] < behind[1] / 4
    assert "not models of the same rows" in command(f"report sum split {report}")
    assert "only for --method search" in command("report poisson --compare-method published", 2)
    np.save("rows.npy", np.random.default_rng(0).poisson(0.05, (300, 6)))
    command(f"{line} --out max --overwrite")
    command(f"{line} {FLAGS['poisson']} --out poisson --overwrite")
    assert "is no probability" in command(f"report max poisson {report}")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            "--noise-model poisson --cut none",
            "--noise-model poisson is built only for --method search",
        ),
        ("--method search --noise-model poisson --signed", "not built for --signed"),
        ("--method search --noise-model poisson --freeze sigma", "has no sigma"),
        ("--freeze background", "has no background"),
        ("--combine sum --selection l1", "--combine sum needs --selection greedy"),
        ("--combine sum --device cuda", "--device cuda does not support --combine"),
        ("--preset demo --missing", "--missing is for a matrix or a table"),
    ],
)
def test_what_is_not_built_is_refused_by_name(command, tmp_path, options, words):
    assert words in command(f"run --preset bars {options}", code=2)
    assert not list(tmp_path.iterdir())


def test_counts_are_not_negative_and_should_be_whole(command):
    rows = problem_of(POISSON, 200)[0]
    np.save("good.npy", rows)
    np.save("scaled.npy", rows / 3)
    rows[150, 4] = -2
    np.save("bad.npy", rows)
    flags = "--method search --noise-model poisson --units 9 --iterations 3"
    flags += " --amplitudes binary --combine max"
    assert "not whole numbers" in command(f"run scaled.npy {flags}")
    for line in (
        f"run bad.npy {flags} --out b",
        f"run good.npy {flags} --validation bad.npy --out b",
    ):
        assert "bad.npy has -2 as value 5 of point 151" in command(line, code=2)
    assert "bad.npy has -2" in command("infer mca-run bad.npy", code=2)
    assert "not built for --noise-model" in command("infer mca-run good.npy --truncation", code=2)
    assert "lacks sigma" in command(
        "run good.npy --init mca-run --noise-model gaussian --out c", code=2
    )
    with pytest.raises(ValueError, match=r'X has -2 .* noise_model="poisson"'):
        MCA.load("mca-run").transform(rows)


def test_images_are_prepared_as_each_family_needs(command):
    counts = np.random.default_rng(0).poisson(7, (40, 40)).astype(np.uint16)
    Image.fromarray(counts).save("a.png")
    line = "run a.png --method search --patch-size 4 --patches 200 --units 3 --iterations 1"
    for flags, width in (("--combine sum", 16), ("--combine sum --on-off", 32)):
        command(f"{line} {flags} --overwrite")
        assert read_model("mca-run").params.weights.shape == (3, width)
    assert "warning" not in command(f"{line} --noise-model poisson --overwrite")
    assert np.isin(read_model("mca-run").samples, counts).all()


@pytest.mark.parametrize(
    "method", ["search", pytest.param("published", marks=pytest.mark.learning)]
)
def test_holes_are_learnt_around_and_filled(command, method):
    clean, noisy = (generate("bars", {"generator_noise": it}, Comm()).rows for it in (0, 2))
    rows = with_holes(noisy, 0.3)
    np.savetxt("rows.csv", rows, "%.9g", ",")
    line = f"run rows.csv --units 10 --method {method} --refine --validation 0.1 {PAPERS_FLAGS}"
    assert "add --missing" in command(line, code=2)
    command(f"{line} --missing")
    command("infer mca-run rows.csv --means")
    assert "add --missing" in command("infer mca-run rows.csv --no-missing --out b.h5", code=2)
    model = MCA.load("mca-run")
    with h5py.File("inference.h5") as file:
        assert np.array_equal(file["means"][()], model.reconstruct(rows))
        assert np.abs(file["means"][()] - clean)[np.isnan(rows)].mean() < 0.8
    assert 0.9 < model.truncation_mass(rows[:50]).mean() <= 1
    if method == "search":
        command("report mca-run --reverse-correlation 200 --no-probe")
        assert runs("mca-run/report")[0]["held_out"]["own_points"]
        assert "not built for a run with" in command("report mca-run --linear --out l", 2)


def test_a_mask_is_never_dropped():
    rows = problem_of(POISSON, 200, missing=True)[0]
    masked = np.ma.array(np.nan_to_num(rows, nan=-999).astype(int), mask=np.isnan(rows))
    model = MCA(9, max_iter=3, method="search", missing=True)
    expected = model.fit(rows).transform(rows)
    for form in (masked, list(masked)):
        assert np.allclose(model.fit(form).transform(form), expected)
    model.set_params(missing=False)
    pca, plain = EMPCA(2).fit(masked.data), np.ma.array(masked.data)
    assert np.array_equal(pca.transform(plain), pca.transform(masked.data))
    for call in (model.fit, model.transform, model.score):
        for form in (masked, list(masked), rows):
            with pytest.raises(ValueError, match="pass missing=True"):
                call(form)
    weights = np.ma.masked_less(np.arange(200), 3)
    for call in (pca.fit, pca.transform, lambda _: pca.fit(plain, sample_weight=weights)):
        with pytest.raises(ValueError, match="are masked"):
            call(masked)


def test_a_column_that_is_never_observed_is_named():
    rows = problem_of(SUM, 100)[0]
    rows[:, 6] = np.nan
    with pytest.warns(ConvergenceWarning, match="column 7"):
        MCA(3, max_iter=2, method="search", missing=True).fit(rows)


@pytest.mark.parametrize("family", [SUM, POISSON], ids=["sum", "poisson"])
def test_the_estimator_saves_pickles_and_starts_from_its_parameters(family, tmp_path):
    rows, params = problem_of(family, 200)
    noise = params.noise.sigma if family is SUM else params.noise.background
    start = params.weights, noise, params.prior.pi
    model = MCA(9, max_iter=2, method="search", init=start, row_sizes=False, **family)
    model.fit(rows).save(tmp_path / "m.h5")
    model.save(tmp_path / "m.h5")
    for twin in (MCA.load(tmp_path / "m.h5"), pickle.loads(pickle.dumps(model))):
        assert twin.score(rows) == model.score(rows)
    points, causes = model.sample(20, noise=False)
    assert np.allclose(model.inverse_transform(causes), points, atol=1e-4)
    with pytest.raises(ValueError, match='noise_model="poisson" is not built for signed'):
        MCA(signed=True, **POISSON).fit(rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [SUM, POISSON | {"missing": True}], ids=["sum", "poisson"])
def test_scikit_learn_checks(options):
    results = check_estimator(MCA(3, max_iter=3, method="search", **options), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_a_stored_run_of_counts_resumes(command, tmp_path):
    (tmp_path / "old").mkdir()
    shutil.copy(FIXTURES / "counts-format-2.h5", tmp_path / "old/model.h5")
    line = "run --preset bars --method search --noise-model poisson --patches 300 --iterations 20"
    assert "resuming after iteration 1" in command(f"{line} --out old")
    assert read_model("old", verify=True).params.noise.background.mean() == pytest.approx(
        0.5, abs=0.2
    )
