"""What the search learns. Its bits are those of every processor, so no test here is `learning`."""

import os
import platform
from dataclasses import replace

import numpy as np
import pytest

from mca_mpi import MCA
from mca_mpi.analysis.comparison.recovery import all_bars_found, cosines
from mca_mpi.data.synthetic import bars, generate
from mca_mpi.mca import em
from mca_mpi.mca.params import VACANT
from mca_mpi.mca.search import proposals, schedule
from mca_mpi.mca.search.integer import sums
from mca_mpi.mca.settings import Hardware
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm
from tests.conftest import LONG
from tests.mca import reference
from tests.mca.awkward import PLAIN
from tests.mca.problems import bits, by_search, params_of, problem, with_holes


def fit(rows, start=None, until=None, threads=1, warn=None, **options):
    shard = Shard.of(rows, Comm(), bool(np.isnan(rows).any()))
    how = {"start": start, "until": until, "hardware": Hardware(threads), "warn": warn}
    return em.fit(shard, by_search(**options), Comm(), **how)


def bars_data(**options):
    data = generate("bars", options, Comm())
    return data.rows, data.truth.weights


@pytest.mark.parametrize(("side", "noise"), [(5, 2), (8, 2), (5, 4)])
def test_bars(side, noise):
    found = 0
    for seed in range(10):
        rows, truth = bars_data(patch_size=side, generator_noise=noise, seed=seed)
        params = fit(rows, units=2 * side, seed=seed).params
        found += all_bars_found(params.weights, truth)
        assert (params.noise.sigma, params.prior.pi * side) == pytest.approx((noise, 1), rel=0.1)
    assert found >= 9


def test_many_causes_a_point():
    sizes = {"patches": 6000, "patch_size": 12, "generators": 40}
    data = generate("gabors", sizes | {"generator_pi_h": 8, "generator_noise": 1}, Comm())
    params = fit(data.rows, units=40).params
    assert (cosines(params.weights, data.truth.weights).max(axis=0) > 0.95).sum() >= 38
    assert (params.noise.sigma, 40 * params.prior.pi) == pytest.approx((1, 8), rel=0.05)


def test_digits_are_made_of_strokes(test_data):
    rows = np.loadtxt(test_data / "mnist_5k.csv.gz", delimiter=",", dtype=np.float32)[:, :784]
    held = np.arange(len(rows)) % 5 == 4
    model = MCA(100, **PLAIN).fit(rows[~held])
    error = ((rows[held] - model.reconstruct(rows[held])) ** 2).mean()
    assert 1 - error / rows[held].var(axis=0).mean() > 0.69
    assert np.median((model.components_ > 128).sum(1)) < np.median((rows > 128).sum(1)) / 3


def test_signed_causes_with_their_own_priors_and_missing_values():
    rng = np.random.default_rng(0)
    truth = bars(5) * (rng.permutation(10)[:, None] + 6) * np.array([1, -1] * 5)[:, None]
    pi = np.linspace(0.08, 0.35, 10)
    on = rng.random((3000, 10)) < pi
    rows = np.array([reference.mean_of(truth, list(np.flatnonzero(state))) for state in on])
    rows = with_holes(np.float32(rows + rng.standard_normal(rows.shape)))
    params = fit(rows, units=10, signed=True, unit_priors=True).params
    order = cosines(truth, params.weights).argmax(axis=1)
    assert np.abs(params.weights[order] - truth).max() < 1
    assert params.prior.pi[order] == pytest.approx(on.mean(axis=0), abs=0.02)
    assert params.noise.sigma == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("frozen", ["W", "sigma", "pi"])
def test_a_frozen_parameter_stays_and_the_others_move(frozen):
    rows, start = problem(300)
    params = fit(rows, start, units=9, iterations=8, freeze=(frozen,)).params
    for name in ("W", "sigma", "pi"):
        assert np.array_equal(params.stored()[name], start.stored()[name]) == (name == frozen)


def test_sigma_pi_and_the_free_energy_of_one_batch():
    rows, start = problem(100)
    rows = with_holes(rows)
    state = fit(rows, start, units=9, iterations=1)
    states = [[int(h) for h in on if h != VACANT] for on in state.memory.states]
    points = [
        reference.posterior(y, start.weights, start.noise.sigma, start.prior.pi, [tuple(on)])
        for y, on in zip(rows, states, strict=True)
    ]
    error = sum(point.errors[0] for point in points) / np.isfinite(rows).sum()
    assert state.params.noise.sigma == pytest.approx(np.sqrt(error), rel=1e-3)
    assert state.params.prior.pi == pytest.approx(sum(map(len, states)) / 900, rel=3e-3)
    evidence = np.mean([point.evidence for point in points])
    assert state.history[0].free_energy == pytest.approx(evidence, rel=1e-4)


@pytest.mark.parametrize("fault", ["dead", "twice", "in halves", "two in one"])
def test_a_wasted_unit_is_moved_to_the_cause_that_is_lacking(fault, monkeypatch):
    """Updates are held back, since on bars they would do it alone."""
    monkeypatch.setattr(sums, "update", lambda totals, *others: totals.fill(0))
    rows, truth = bars_data(patch_size=6, patches=2000)
    weights, odd = truth.copy(), np.arange(36) % 2
    weights[0], weights[1] = {
        "dead": (0 * truth[0], truth[1]),
        "twice": (truth[7], truth[1]),
        "in halves": (truth[1] * odd, truth[1] * (1 - odd)),
        "two in one": (0 * truth[0], (truth[0] + truth[1]) * 0.6),
    }[fault]
    state = fit(rows, params_of(weights, 2.0, np.asarray(1 / 6)), units=12, iterations=11)
    assert cosines(truth, state.params.weights).max(axis=1).min() > 0.9
    assert 1 <= sum(step.n_moves for step in state.history) <= 3


def test_a_right_model_is_left_alone():
    rows, truth = bars_data()
    state = fit(rows, params_of(truth, 2.0, np.asarray(0.2)), units=10)
    assert not any(step.n_moves for step in state.history)


def test_no_unit_is_moved_to_remember_a_single_point(monkeypatch):
    rows, truth = bars_data(patch_size=8)
    rows[5] = 30 * (np.arange(64) % 3 == 0)
    start = params_of(np.vstack([truth, 0 * truth[:1]]), 2.0, np.asarray(0.12))
    monkeypatch.setattr(sums, "update", lambda totals, *others: totals.fill(0))

    def likeness():
        return cosines(fit(rows, start, units=17, iterations=10).params.weights, rows[5:6]).max()

    assert likeness() < 0.8
    monkeypatch.setattr(proposals, "LEAST_SUPPORT", 0)
    assert likeness() > 0.8


def test_a_large_model_does_not_spend_its_units_on_single_rows(monkeypatch):
    options = {"patches": 30_000, "patch_size": 12, "generators": 900, "generator_pi_h": 4}
    rows = generate("gabors", options | {"generator_noise": 1}, Comm()).rows
    spent = (fit(rows, until=2, units=900, max_active=4).usage == 1).sum()
    plan = schedule.plan
    monkeypatch.setattr(schedule, "plan", lambda *given: plan(*given)._replace(prior_count=0.25))
    assert spent < (fit(rows, until=2, units=900, max_active=4).usage == 1).sum() / 2


def test_one_outlier_does_not_set_the_grid_and_is_reported():
    (rows, truth), said = bars_data(), []
    rows[17, 3] = 1e7
    assert all_bars_found(fit(rows, units=10, warn=said.append).params.weights, truth)
    assert len(said) == 1 and "1e+07" in said[0]


@pytest.mark.parametrize("factor", [2.0**-60, 2.0**60])
def test_the_units_of_the_data_do_not_matter(factor):
    rows, truth = bars_data()
    params = fit(rows * np.float32(factor), units=10).params
    assert all_bars_found(params.weights / factor, truth)
    assert params.noise.sigma / factor == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("n", "features", "units"), [(1, 1, 1), (1, 5, 7), (3, 1, 2), (40, 33, 500), (200, 3, 1)]
)
def test_odd_sizes(n, features, units):
    rows = np.random.default_rng(0).gamma(1, 3, (n, features)).astype(np.float32)
    state = fit(rows, units=units, iterations=9)
    assert np.isfinite(state.params.weights).all() and state.params.weights.min() > 0
    assert np.isfinite([step.free_energy for step in state.history]).all()


def test_threads_and_stops_change_no_bit():
    rows, options = problem(6000, 12)[0], {"units": 60, "iterations": 7, "unit_priors": True}
    whole, state = fit(rows, **options), None
    assert any(step.n_moves for step in whole.history)
    for until in range(1, 8):
        state = fit(rows, state, until, threads=until % 3 + 1, **options)
        state = replace(state, memory=state.memory.gathered(Comm()))
    assert bits(state) == bits(whole)
    assert whole.memory.states.nbytes <= 200 * len(rows)


@pytest.mark.parametrize(("units", "most"), [(30, 83), (200, 31)])
def test_further_rows_make_larger_batches_up_to_what_their_sums_hold(units, most):
    def n_batches(n_rows):
        return schedule.plan(5, by_search(units=units), n_rows, units).n_batches

    assert n_batches(20_000_000) == n_batches(2_000_000) == most >= n_batches(200_000)
    assert 10**10 / n_batches(10**10) * (2 * 2047) ** 2 * 30_000 < 2**63


@pytest.mark.parametrize("n_rows", [200_000, 20_000_000])
def test_only_a_large_gaussian_maximum_has_few_batches_after_its_first_pass(n_rows):
    def n_batches(**options):
        settings = by_search(units=400, **options)
        return [schedule.plan(it, settings, n_rows, 400).n_batches for it in range(3)]

    others = n_batches(combine="sum")
    assert n_batches() == [others[0], 7, 7] and others[1] > 7


def test_a_model_that_has_calmed_has_two_batches_a_pass_even_after_a_stop(monkeypatch):
    monkeypatch.setattr(schedule, "_AMPLE_UNITS", 10)
    plan, counts = schedule.plan, []

    def noted(iteration, settings, n_points, *others):
        found = plan(iteration, settings, n_points, *others)
        counts.extend([found.n_batches] * (n_points > 1))
        return found

    monkeypatch.setattr(schedule, "plan", noted)
    (rows, truth), options = bars_data(patches=3000), {"units": 10, "iterations": 12}
    whole = fit(rows, **options)
    assert min(counts[:3]) > 20 and counts[-2:] == [2, 2]
    assert all_bars_found(whole.params.weights, truth)
    assert bits(fit(rows, fit(rows, until=10, **options), **options)) == bits(whole)


DIGEST = """
import hashlib, sys, numpy as np
from mca_mpi import MCA
rows = np.load(sys.argv[1])
plain = {"amplitudes": "binary", "combine": "max", "outliers": len(sys.argv) > 2}
model = MCA(30, max_iter=10, **plain).fit(rows)
assert model.history_["n_moves"].any()
parts = [model.components_, model.sigma_, model.pi_]
counts = {"amplitudes": "binary", "combine": "sum", "noise_model": "poisson"}
few = np.rint(np.abs(rows[:600]))
parts += [MCA(12, max_iter=8, outliers=False, **counts).fit(few).components_]
parts += [model.top_states(rows[:200], 3)[0]] if len(sys.argv) > 2 else []
for family in [{"combine": "sum"}, {"noise_model": "poisson"}] * (len(sys.argv) > 2):
    model = MCA(30, max_iter=10, amplitudes="binary", **family).fit(np.rint(np.abs(rows)))
    assert model.history_["n_moves"].any()
    parts += [model.components_, model.sigma_, model.pi_]
    graded = MCA(8, max_iter=10, amplitudes="graded", **family).fit(np.rint(np.abs(rows[:600])))
    parts += [graded.components_, graded.slab_variance_]
print(hashlib.sha256(b"".join(np.asarray(part).tobytes() for part in parts)).hexdigest())
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.timeout(1500)
def test_the_same_bits_with_sse2_avx2_and_this_processor(python, tmp_path):
    """NumPy, BLAS and the C library are held to the same instructions as the kernels.

    Each set is compiled anew. So AVX2 needs the long mode, and other models MCA_MPI_TEST_TARGETS.
    """
    from mca_mpi.compiled.target import cpu_features

    np.save(tmp_path / "rows.npy", problem(3000, 30, 150, active=4)[0])
    sse2 = {"NUMBA_CPU_NAME": "generic", "OPENBLAS_CORETYPE": "Nehalem"}
    sse2 |= {"NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX2 FMA3 AVX512F AVX512_ICL AVX512_SPR"}
    sse2 |= {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-FMA4,-AVX512F"}
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Haswell"}
    others = [sse2, avx2] if LONG and "avx2" in cpu_features() else [sse2]
    arguments = [tmp_path / "rows.npy", *os.environ.get("MCA_MPI_TEST_TARGETS", "").split()]
    runs = [python("-c", DIGEST, *arguments, env=env, timeout=500) for env in [{}, *others]]
    assert all(run.returncode == 0 for run in runs), [run.stderr for run in runs]
    assert len({run.stdout for run in runs}) == 1
