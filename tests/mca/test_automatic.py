"""With nothing set, the data chooses the number of causes and the model."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from mca_mpi import MCA, InputError
from mca_mpi.cli.main import main
from mca_mpi.store.model import read_model
from tests.mca.awkward import PAPERS, bars, likeness, noisy

PRESENT, BARS, INK = bars(5, 800)
COUNTS = {"amplitudes": "graded", "combine": "sum", "noise_model": "poisson"}


def programs(count, seed=0, n=600, width=60):
    """Programs on a common background, in rows of unequal depth; and their shares."""
    rng = np.random.default_rng(seed)
    fields = np.eye(width // 10).repeat(10, axis=1)[:count] / 10
    use = (rng.random((n, count)) < 0.25) * rng.lognormal(-1, 0.6, (n, count))
    rates = rng.dirichlet(np.full(width, 3)) + use @ fields
    return rng.poisson(rng.lognormal(6, 0.5, (n, 1)) * rates), use / (1 + use.sum(1, keepdims=True))


def parts_of(model):
    return model.amplitudes_, model.combine_, model.noise_model_


@pytest.fixture(scope="module")
def of_bars():
    return MCA(n_jobs=1, max_iter=100).fit(noisy(INK))


def test_bars_with_nothing_set(of_bars):
    assert parts_of(of_bars) == ("binary", "max", "gaussian")
    assert of_bars.n_components_ == len(of_bars.components_) == 10 and of_bars.n_iter_ < 100
    assert likeness(PRESENT, of_bars.transform(noisy(INK))).min() > 0.99
    assert "binary causes, max, gaussian noise: +" in of_bars.choice_


@pytest.mark.parametrize(
    "parts",
    [
        "binary sum gaussian",
        "graded max gaussian",
        "binary max poisson",
        "graded sum negative-binomial",
    ],
)
def test_the_true_parts_are_chosen(parts):
    (prior, rule, noise), rng = parts.split(), np.random.default_rng(1)
    ink = bars(5, 800, 1, spread=0.6 * (prior == "graded"), adds=rule == "sum")[2]
    if noise == "gaussian":  # whole numbers, as from a camera
        rows = np.rint(rng.normal(100 + 20 * ink, 2))
    elif noise == "poisson":
        rows = rng.poisson(rng.lognormal(0, 0.6, (len(ink), 1)) * (2 + 30 * ink))
    else:
        rows = rng.poisson(rng.gamma(20, 1 + 20 * ink))
    assert parts_of(MCA(12, n_jobs=1, max_iter=1).fit(rows)) == (prior, rule, noise)


def test_what_is_set_is_obeyed_and_the_choice_changes_nothing_else(of_bars):
    model = MCA(7, combine="sum", amplitudes="binary", max_iter=2).fit(noisy(INK))
    assert parts_of(model) == ("binary", "sum", "gaussian") and model.n_components_ == 7
    named = MCA(**PAPERS, max_iter=100, fast_paths=False).fit(noisy(INK))
    assert named.choice_ is None and np.array_equal(named.components_, of_bars.components_)
    assert MCA(method="published", max_iter=1).fit(noisy(INK)).n_components_ == 100


@pytest.mark.parametrize("count", [2, 5])
def test_programs_and_their_background(count):
    rows, shares = programs(count, seed=count)
    model = MCA(**COUNTS, n_jobs=1).fit(rows)
    found = model.transform(rows)
    assert model.n_components_ == count + 1
    assert likeness(shares, found / found.sum(axis=1, keepdims=True)).min() > 0.95


@pytest.mark.parametrize(
    "options", [{}, PAPERS | {"n_components": 16}, COUNTS], ids=["auto", "16", "counts"]
)
def test_noise_has_no_causes(options):
    rng = np.random.default_rng(2)
    rows = (
        programs(0, n=1200)[0]
        if options is COUNTS
        else rng.normal(rng.uniform(0, 9, 30), size=(1200, 30))
    )
    with pytest.warns(ConvergenceWarning, match="shows no causes"):
        model = MCA(n_jobs=1, **options).fit(rows[:800])
    assert model.n_components_ == options.get("n_components", 1)
    assert (model.usage_ > 0).sum() == (options is COUNTS)
    if options is not COUNTS:
        errors = rows[800:] - model.reconstruct(rows[800:]), rows[800:] - rows[:800].mean(axis=0)
        assert np.square(errors[0]).mean() < 1.003 * np.square(errors[1]).mean()


def test_coarser_models(of_bars, tmp_path):
    rows, path = noisy(INK), of_bars.path_
    assert path["n_components"].tolist() == list(range(1, 11))
    assert path["score"].idxmax() == 9 and (path["score"] < path["evidence"]).all()
    of_bars.save(tmp_path)
    small, loaded = of_bars.reduce(4), MCA.load(tmp_path)
    assert small.transform(rows).shape == (800, 4) and len(small.path_) == 4
    assert of_bars.reduce(1).score(rows) < small.score(rows) < of_bars.reduce(10).score(rows)
    assert loaded.path_.equals(path) and loaded.choice_ == of_bars.choice_
    assert np.array_equal(loaded.reduce(4).transform(rows), small.transform(rows))
    small.save(tmp_path / "small.h5")
    assert np.array_equal(MCA.load(tmp_path / "small.h5").transform(rows), small.transform(rows))
    with pytest.raises(InputError, match="from 1 to 10, not 11"):
        of_bars.reduce(11)


def test_summed_bars_leave_no_combinations_behind():
    def counts(seed):
        present, _, ink = bars(7, 1200, seed, adds=True)
        model = MCA(n_jobs=1, **PAPERS | {"combine": "sum"}).fit(rows := noisy(ink, seed))
        return (likeness(present, model.presence(rows)) > 0.9).sum(), model.n_components_

    n_found, n_causes = np.array([counts(seed) for seed in range(7)]).T
    assert np.median(n_found) == np.median(n_causes) == 14 and n_causes.max() < 17


def test_a_mixture_is_not_split_into_variants():
    rng, places = np.random.default_rng(3), np.linspace(0, 1, 40)
    spectra = np.array([0.1 + np.exp(-np.square(places - it) / 0.05) for it in (0.1, 0.5, 0.9)])
    shares = rng.dirichlet(np.full(3, 0.5), 600)
    tilts = 1 + 0.04 * rng.standard_normal((600, 3, 1)) * np.sin(9 * places)
    model = MCA(**COUNTS, n_jobs=1).fit(
        rng.poisson(2000 * (shares[..., None] * spectra * tilts).sum(1))
    )
    assert 3 <= model.n_components_ <= 6
    assert likeness(spectra.T, model.reduce(3).components_.T).min() > 0.99


@pytest.mark.parametrize("stop", [3, 11])
def test_a_stopped_run_keeps_its_choice_and_its_bits(of_bars, stop, tmp_path):
    rows, how = noisy(INK), {"checkpoint": tmp_path, "max_iter": 100}
    MCA(**how, callback=lambda model: model.n_iter_ == stop).fit(rows)
    model = MCA(**how).fit(rows)
    assert np.array_equal(model.components_, of_bars.components_)
    assert model.choice_ == of_bars.choice_ and model.path_.equals(of_bars.path_)
    assert read_model(tmp_path, verify=True).finished


def test_the_command_with_replicates(of_bars, tmp_path, capsys):
    np.save(source := tmp_path / "rows.npy", noisy(INK))
    words = [
        "run",
        str(source),
        "--iterations",
        "100",
        "--replicates",
        "2",
        "--out",
        str(tmp_path / "run"),
    ]
    assert main(words) == main(words) == 0
    told, model = capsys.readouterr().out, MCA.load(tmp_path / "run")
    assert told.count(of_bars.choice_) == 1 and "already holds this run" in told
    assert np.array_equal(model.components_, of_bars.components_)
    assert model.stability_.min() > 0.95 and of_bars.stability_ is None
    assert main([*words, "--extend", "2"]) == 0
    assert MCA.load(tmp_path / "run").n_iter_ == model.n_iter_ + 2
