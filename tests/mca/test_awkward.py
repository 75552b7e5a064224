"""Flawed data gives the causes of clean data."""

import csv
from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy import sparse, stats

from mca_mpi import MCA
from mca_mpi.cli.main import main
from mca_mpi.data.rows import InMemory, as_rows
from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import CODES
from mca_mpi.mca.outliers.deviances import deviances
from mca_mpi.mca.outliers.marks import as_mask, without
from mca_mpi.mca.outliers.suspects import first_marks
from mca_mpi.mca.params import LEAST_LIMIT, VACANT, Params
from mca_mpi.mca.settings import Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from tests.mca.awkward import PAPERS, bars, likeness, noisy, partners, spoilt
from tests.mca.graded_problems import MODELS, graded, truth_of

PRESENT, BARS, INK = bars()
CLEAN = noisy(INK)


def fitted(rows, units=12, **options):
    return MCA(units, n_jobs=1, **PAPERS | options).fit(rows)


@pytest.fixture(scope="module")
def clean():
    return fitted(CLEAN)


@pytest.mark.parametrize(
    "options",
    [{}, {"fast_paths": False}, {"combine": "sum"}, {"amplitudes": "graded", "max_iter": 25}],
    ids=str,
)
def test_all_flaws_at_once(options):
    spread, adds = 0.3 * ("amplitudes" in options), "combine" in options
    present, fields, ink = bars(seed=len(str(options)), spread=spread, adds=adds)
    rows, units, is_out = spoilt(noisy(ink), seed=len(options))
    model, varies = fitted(rows, **options), np.arange(36) != 7
    found = model.presence(rows)
    assert likeness(present, found).min() > 0.95
    own = model.components_[partners(present, found)] / units
    assert np.abs(own - 10 * fields)[:, varies].max() < 1.2
    assert np.abs(model.noise_levels_ / units - 1)[varies].max() < 0.2
    marked = model.outlier_mask(rows)
    assert marked[:, varies][is_out[:, varies]].mean() > 0.97 and marked[~is_out].sum() < 5
    assert model.n_outlying_rows_ == is_out.all(axis=1).sum()
    assert model.n_outlying_values_ == pytest.approx(is_out[~is_out.all(axis=1)].sum(), abs=8)


@pytest.mark.parametrize("change", ["scale", "shift", "constant", "permute"])
@pytest.mark.parametrize("seed", range(2))
def test_a_columns_unit_offset_and_place_do_not_matter(clean, change, seed):
    rng, order = np.random.default_rng(seed), np.arange(36)
    scales = 10.0 ** rng.uniform(-6, 6, 36) if change == "scale" else np.ones(36)
    shifts = rng.uniform(-1e4, 1e4, 36) * (change == "shift")
    order = rng.permutation(36) if change == "permute" else order
    rows = (CLEAN * scales + shifts)[:, order]
    if change == "constant":
        rows = np.column_stack([rows, np.full(len(rows), rng.uniform(-1e6, 1e6))])
    model, before = fitted(rows, random_state=seed), clean.presence(CLEAN)
    now, back = model.presence(rows), np.argsort(order)
    units = partners(before, now)
    assert np.abs(now[:, units] - before).mean() < 1e-3
    assert np.abs(model.components_[units][:, back] / scales - clean.components_).max() < 0.4
    assert np.abs((model.baseline_[back] - shifts) / scales).max() < 0.3
    assert not model.n_outlying_values_ and not model.n_outlying_rows_


def test_a_rare_strong_cause_is_learnt_at_its_height():
    rows, rng = CLEAN.copy(), np.random.default_rng(3)
    where = np.ix_(rng.choice(len(rows), 15, replace=False), np.arange(6) * 7)
    rows[where] = rng.normal(1000, 1, (15, 6))
    model = fitted(rows, 16)
    strongest = model.components_[model.components_.max(axis=1).argmax()]
    np.testing.assert_allclose(strongest[::7], 1000, atol=1.5)
    assert likeness(PRESENT, model.presence(rows)).min() > 0.95
    assert model.sigma_ == pytest.approx(1, abs=0.05) and not model.outlier_mask(rows).any()


def test_a_mild_outlier_is_found_by_the_model():
    is_hot = np.random.default_rng(4).random(CLEAN.shape) < 0.002
    model = fitted(rows := CLEAN + 25 * is_hot)
    assert model.sigma_ == pytest.approx(1, abs=0.03)
    assert np.array_equal(model.outlier_mask(rows), is_hot)
    assert np.abs(model.reconstruct(rows) - 10 * INK)[is_hot].max() < 1
    scores = model.score_samples(
        np.array([CLEAN[0] + it * (np.arange(36) == 0) for it in (0, 50, 1e4)])
    )
    assert scores[0] > scores[1] + 15 > scores[2] + 20


@pytest.mark.parametrize("fast_paths", [True, False])
def test_few_rows_do_not_draw_the_baseline_to_their_mean(fast_paths):
    model = fitted(noisy(bars(5, 160)[2]), "auto", fast_paths=fast_paths)
    assert np.abs(model.baseline_).mean() < 0.5 and abs(model.n_components_ - 10) <= 1


def test_the_non_zeros_of_sparse_measurements_are_no_outliers():
    rows = sparse.random_array((1000, 60), density=0.02, rng=0).toarray()
    rows[5, 5] = 1000
    assert np.argwhere(fitted(rows, 3).outlier_mask(rows)).tolist() == [[5, 5]]


def test_huge_amplitudes_do_not_hide_a_hot_value():
    """As many signed causes as columns can make any row."""
    model = MODELS["sum, signed"]
    params = replace(truth_of(model, 8, 8), outlier_limits=np.full(8, LEAST_LIMIT))
    rows = params.sample(range(40), 0)[0]
    settings = graded(model, units=8, outliers=True)
    before = infer(rows, params, settings, CODES).amplitudes
    rows[:, 3] += 1e4 * params.noise.level
    found = infer(rows, params, settings, CODES)
    assert as_mask(found.outliers, rows.shape)[:, 3].mean() > 0.9
    assert np.median(np.abs(found.amplitudes).max(axis=1)) < 2 * np.abs(before).max()


@pytest.mark.parametrize(("row_sizes", "limit"), [(False, 1000), (True, 80_000)])
def test_counts_beyond_the_grid(row_sizes, limit):
    """A field's scale trades against the sizes of its rows, and EM settles that only slowly."""
    rows = np.random.default_rng(5).poisson(4e6 + 6e6 * INK)
    model = fitted(rows, noise_model="poisson", row_sizes=row_sizes)
    assert likeness(PRESENT, model.presence(rows)).min() > 0.95
    assert np.median(np.abs(model.reconstruct(rows) - (4e6 + 6e6 * INK))) < limit


def test_noise_below_the_grid():
    model = fitted(10 * INK + 1e-3 * (CLEAN - 10 * INK))
    assert model.sigma_ == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize("options", [{}, {"amplitudes": "graded", "max_iter": 25}], ids=str)
def test_further_units_stay_unused(options):
    model = fitted(CLEAN, 70, **options)
    found = model.presence(CLEAN)
    assert likeness(PRESENT, found).min() > 0.99 and model.components_.shape == (70, 36)
    assert (found.max(axis=0) > 1e-6).sum() == (model.usage_ > 0).sum() == 12
    assert isinstance(model.pi_, float) and (model.unit_pi_ > 1e-8).sum() == 12


def test_the_published_method_applies_a_model_of_uneven_columns():
    rows = spoilt(CLEAN)[0]
    model = fitted(rows)
    own = model.presence(rows), model.score_samples(rows), model.reconstruct(rows)
    assert np.median(model.truncation_mass(rows[:20])) > 0.99
    model.set_params(method="published", n_candidates=12, max_active=12)
    is_typical = ~model.outlier_mask(rows[:300]).all(axis=1)  # a prior has many states
    theirs = (
        model.presence(rows[:300]),
        model.score_samples(rows[:300]),
        model.reconstruct(rows[:300]),
    )
    for one, other in zip(own, theirs, strict=True):
        np.testing.assert_allclose(one[:300][is_typical], other[is_typical], rtol=1e-3, atol=0.02)


def test_edits_of_sigma_and_pi_reach_their_details(clean):
    edited = MCA.__new__(MCA)
    vars(edited).update(vars(clean) | {"sigma_": 2 * clean.sigma_, "pi_": clean.pi_ / 2})
    params = edited._params()
    np.testing.assert_allclose(params.noise.noise_levels, 2 * clean.noise_levels_)
    np.testing.assert_allclose(params.probabilities, clean.unit_pi_ / 2)


@pytest.mark.parametrize("noise", ["gaussian", "poisson"])
@pytest.mark.parametrize("rule", ["max", "sum"])
def test_deviances_against_scipy(noise, rule):
    rng = np.random.default_rng(6)
    weights, rows = rng.gamma(2, size=(3, 20)), rng.poisson(2, (30, 20)).astype("f4")
    settings = Settings(3, method="search", combine=rule, noise_model=noise)
    params = Params.restored({"W": weights, "pi": 0.3, "sigma": 0.7, "background": 0.2}, settings)
    units, amplitudes = np.tile([0, 2, VACANT], (30, 1)), rng.uniform(0.5, 2, (30, 3))
    terms = amplitudes[:, :2, None] * weights[[0, 2]]
    rest = 0.2 * (noise == "poisson")
    means = terms.sum(1) + rest if rule == "sum" else np.maximum(terms.max(1), rest)
    if noise == "poisson":
        expected = stats.poisson.logpmf(rows, rows) - stats.poisson.logpmf(rows, means)
    else:
        expected = np.square(rows - means) / (2 * 0.7**2)
    is_listed = (expected > 0.5) & ((rows > 0) | ((noise, rule) != ("poisson", "sum")))
    for source in (InMemory(rows), as_rows(sparse.csr_array(rows))):
        (found,) = deviances(source, range(30), units, amplitudes, params, np.full(20, 0.5))
        assert np.array_equal([found.rows, found.columns], is_listed.nonzero())
        np.testing.assert_allclose(np.abs(found.nats), expected[is_listed], rtol=1e-4)
        is_close = np.abs(rows - means) <= 0.2 * np.maximum(rows, means)
        assert np.array_equal(found.nats < 0, is_close[is_listed])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_suspects_that_recur_together_are_spared(form):
    rows = np.random.default_rng(7).poisson(0.5, (800, 40)).astype("f4")
    rows[5:80:10, 3:6] = 900
    rows[15, 20] = rows[300, 3] = rows[300, 9] = rows[400] = 700
    shard = Shard.of(form(rows), Comm())
    marks = first_marks(shard, Comm())
    assert marks.tolist() == [[15, 20], [300, 3], [300, 9], [400, -1]]
    masked = without(shard, marks, Comm())
    expected = np.where(as_mask(marks, rows.shape), np.nan, rows)
    np.testing.assert_array_equal(masked.rows[np.array([400, 2, 15])], expected[[400, 2, 15]])
    np.testing.assert_array_equal(masked.n_observed, (expected == expected).sum(axis=1))


def test_the_commands_count_and_mark_outliers(tmp_path, capsys):
    rows = CLEAN.copy()
    rows[3, 5], rows[9] = 4095, np.random.default_rng(8).uniform(0, 300, 36)
    np.save(source := tmp_path / "rows.npy", rows)
    parts = [
        "--units",
        "14",
        "--amplitudes",
        "binary",
        "--combine",
        "max",
        "--noise-model",
        "gaussian",
    ]
    assert main(["run", str(source), *parts, "--out", str(tmp_path / "run")]) == 0
    words = ["infer", str(tmp_path / "run"), str(source), "--out"]
    assert main([*words, str(tmp_path / "all.h5"), "--means"]) == 0
    assert main([*words, str(tmp_path / "all.csv")]) == 0
    told = capsys.readouterr()
    assert "found 12 cause(s), and left 2 unit(s) unused" in told.out and "warning" not in told.err
    assert told.out.count(" 1 outlying value(s) and 1 outlying row(s)") == 3
    with h5py.File(tmp_path / "all.h5") as file, h5py.File(tmp_path / "run/model.h5") as model:
        assert model["outliers"][()].tolist() == [[3, 5], [9, -1]] and model["pi"].shape == ()
        assert file["is_outlier"][3, 5] == 1 and file["is_outlier"][()].sum() == 37
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as table:
        counts = [int(row["outliers"]) for row in csv.DictReader(table)]
    assert {row: it for row, it in enumerate(counts) if it} == {3: 1, 9: 36}
