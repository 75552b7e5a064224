"""The fast path of graded causes: against NumPy, and against the general way."""

import platform
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from mca_mpi.mca.inference import infer
from mca_mpi.mca.method import CODES
from mca_mpi.mca.search.graded import contest, glance
from tests.mca.graded_problems import MODELS, graded, truth_of
from tests.mca.problems import with_holes
from tests.mca.test_families import assert_no_bit_changes, fit

GAUSSIAN = pytest.mark.parametrize(
    "model", [f"{rule}, {kind}" for rule in ("sum", "max") for kind in ("gaussian", "signed")]
)


@njit
def contested(it, fields, units, amplitudes, leaves):
    loss = contest.decide(it, fields, units, amplitudes)
    tallies = [contest.tally(it, fields[unit], place) for place, unit in enumerate(units)]
    return loss, tallies, contest.challenge(it, fields[0], 1.5, leaves)


@given(st.integers(1, 5), st.integers(1, 4), st.integers(0, 1000))
def test_a_contest_against_numpy(count, n_lines, seed):
    rng, width = np.random.default_rng(seed), 16 * n_lines
    fields = np.float32(rng.normal(size=(7, width)) * (rng.random((7, width)) < 0.7))
    units, amplitudes = 1 + rng.permutation(6)[:count], np.float32(rng.normal(size=count))
    it, leaves = contest.Contest(*np.float32(rng.normal(size=(4, width)))), seed % (count + 1) - 1
    loss, tallies, challenge = contested(it, fields, units, amplitudes, leaves)

    def mean(terms):
        terms = np.vstack([np.zeros(width), terms])
        return terms[np.abs(terms).argmax(axis=0), np.arange(width)]

    def lost(terms):
        return np.square(it.y - mean(terms)).sum() / 2

    def tally(others, field, amplitude):
        terms = np.vstack([others, amplitude * field])
        shown = field * (mean(terms) != mean(others))
        return shown @ (it.y - mean(terms)), shown @ shown, lost(others) - lost(terms)

    terms = amplitudes[:, None].astype(float) * fields[units]
    assert loss == pytest.approx(lost(terms), abs=1e-3)
    for place, found in enumerate(tallies):
        expected = tally(np.delete(terms, place, 0), fields[units[place]], float(amplitudes[place]))
        assert found == pytest.approx(expected, abs=1e-3)
    others = terms[np.arange(count) != leaves]
    assert challenge == pytest.approx(tally(others, fields[0].astype(float), 1.5), abs=1e-3)


@njit
def glanced(it, rows, out):
    for n in range(len(rows)):
        glance.put(it, n, rows[n])
    glance.take(it, len(rows))
    for n in range(len(rows)):
        glance.read(it, n, out[n])


def check_glance(n_rows, n_units, n_lines):
    rng = np.random.default_rng(n_units)
    rows, fields = (
        np.float32(rng.normal(size=(it, 16 * n_lines)) * rng.lognormal(0, 3, (it, 1)))
        for it in (n_rows, n_units)
    )
    rows[0], fields[0] = 1, -1  # the bytes' limits
    found = np.zeros((n_rows, n_units), "f4")
    glanced(glance.Glance.of(fields, 1)[0], rows, found)
    lengths = np.outer(*(np.linalg.norm(it, axis=1) for it in (rows, fields)))
    assert np.abs((found - rows.astype(float) @ fields.T) / lengths).max() < 0.02


@given(st.integers(1, glance.AT_ONCE), st.integers(1, 70), st.integers(1, 9))
def test_a_glance_against_numpy(n_rows, n_units, n_lines):
    check_glance(n_rows, n_units, n_lines)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.parametrize(("name", "features"), [("x86-64", ""), ("haswell", "+avx,+avx2")])
def test_a_glance_on_other_processors(python, pytestconfig, name, features):
    script = "from tests.mca.search.test_projected import check_glance; check_glance(11, 40, 5)"
    narrower = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    done = python("-c", script, env=narrower, cwd=pytestconfig.rootpath)
    assert done.returncode == 0, done.stderr


@GAUSSIAN
@pytest.mark.parametrize("n_units", [3, 40, 70])
def test_projected_rows_give_what_the_general_way_gives(model, n_units):
    """Some rows have a hole, and so are not projected. 70 units are screened by a glance."""
    params = truth_of(MODELS[model], n_units, 150, pi=2 / (n_units + 1))
    rows = with_holes(params.sample(range(260), 1)[0], 0.001)
    fast, plain = (
        graded(MODELS[model], units=n_units, missing=True, refine=False, thin=False, fast_paths=it)
        for it in (True, False)
    )
    ours, theirs = (infer(rows, params, it, CODES) for it in (fast, plain))
    close = 1 if params.rule.additive else 30  # the mode of a maximum may lie at a kink
    assert np.quantile(np.abs(ours.evidence - theirs.evidence), 0.9) < 1e-2 * close
    assert np.quantile(np.abs(ours.amplitudes - theirs.amplitudes).max(axis=1), 0.9) < 1e-3 * close
    held = replace(plain, freeze=plain.parameters, n_iterations=4)
    found = fit(rows, held, start=params, until=2)  # a glance is rough for a row's first visit
    ours, theirs = (fit(rows, it, start=found, until=3) for it in (fast, plain))
    assert ours.history[2].free_energy == pytest.approx(theirs.history[2].free_energy, abs=0.3)
    ours, theirs = ours.params, theirs.params
    step = np.abs(theirs.weights - params.weights).mean()
    assert np.abs(ours.weights - theirs.weights).mean() < step / 10
    assert np.quantile(np.abs(ours.noise.noise_levels / theirs.noise.noise_levels - 1), 0.9) < 0.02
    assert ours.offsets == pytest.approx(theirs.offsets, abs=0.05)


@pytest.mark.parametrize("model", ["sum, gaussian", "max, signed"])
@pytest.mark.parametrize("thin", [True, False])
def test_a_glance_changes_no_bit_with_threads_or_stops(model, thin):
    """Without `thin` the last passes are light."""
    rows = truth_of(MODELS[model], 10, 40).sample(range(700), 0)[0]
    assert_no_bit_changes(rows, graded(MODELS[model], units=104, iterations=4, thin=thin))


@pytest.mark.parametrize("model", ["sum, gaussian", "max, signed"])
def test_it_does_not_matter_when_terms_are_carried_over(model):
    """A batch has some 1,300 rows. One thread must carry its terms within it, and three hardly."""
    rows = truth_of(MODELS[model], 2, 8, pi=0.8).sample(range(40_000), 0)[0]
    assert_no_bit_changes(rows, graded(MODELS[model], units=2, iterations=2, refine=False))
