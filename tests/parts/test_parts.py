"""Each part's mathematics against SciPy, and what the package does with a part of the user's."""

import re
from dataclasses import dataclass
from pathlib import Path

import h5py
import numba
import numpy as np
import pytest
from scipy import special, stats

import mca_mpi
from mca_mpi import MCA, InputError
from mca_mpi.analysis import match
from mca_mpi.compiled.portable import log, log_gamma, total
from mca_mpi.data.synthetic import bars
from mca_mpi.parts import Noise, Rule, names
from mca_mpi.parts.binary import Binary
from mca_mpi.parts.gaussian import ColumnGaussian, Gaussian
from mca_mpi.parts.negative_binomial import NegativeBinomial
from mca_mpi.parts.poisson import Poisson

RNG = np.random.default_rng(0)
LEVELS = np.geomspace(0.1, 100, 21)


@dataclass(frozen=True)
class Doubled(Binary):
    name = "doubled"

    def amplitudes(self, n_units):
        return np.full(n_units, 2.0)

    def draw(self, shape, rng):
        return 2.0 * super().draw(shape, rng)


class Pythagoras(Rule):
    name, non_negative = "pythagoras", True

    @staticmethod
    def join(mean, term):
        return np.sqrt(mean * mean + term * term)

    @staticmethod
    def credit(term, mean, residual, at_rest, positive):
        return (term / mean) ** 2, residual


def test_the_portable_functions():
    @numba.njit
    def each(values):
        return [log(x) for x in values], [log_gamma(x) for x in values], total(values, 992)

    values = np.append(10 ** RNG.uniform(-30, 37, 500), RNG.uniform(0.01, 30, 500))
    logs, gammas, summed = each(values)
    assert logs == pytest.approx(np.log(values), rel=1e-15, abs=1e-15)
    assert gammas == pytest.approx(special.gammaln(values), rel=1e-13, abs=1e-12)
    assert summed == pytest.approx(values[:992].sum(), rel=1e-14)


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (Gaussian(1.7), lambda means: stats.norm(means, 1.7)),
        (ColumnGaussian.of_levels(LEVELS, np.zeros(21)), lambda means: stats.norm(means, LEVELS)),
        (Poisson(np.ones(21, np.float32)), stats.poisson),
        (NegativeBinomial(np.ones(21), 0.25), lambda means: stats.nbinom(4, 4 / (4 + means))),
    ],
)
def test_a_noise_is_its_distribution(noise, law):
    means = 10 ** RNG.uniform(-2, 7, (400, 21))
    rows = noise.draw(means, RNG).astype(float)
    rows[3, 4] = np.nan
    found, seen = noise.evaluate(rows, means), ~np.isnan(rows)
    density = law(means).logpmf if noise.discrete else law(means).logpdf
    assert -(found.losses + found.constants)[seen] == pytest.approx(density(rows)[seen], abs=1e-6)
    assert found.curvatures[seen] == pytest.approx(1 / law(means).var()[seen])
    assert not np.array(found)[:, 3, 4].any()
    assert np.nanmean((rows - means) ** 2 * found.curvatures) == pytest.approx(1, abs=0.1)


def test_a_prior_s_amplitudes_scale_the_fields(tmp_path):
    present = RNG.random((1500, 10)) < 0.2
    rows = present @ (10 * bars(5)) + RNG.normal(size=(1500, 25))
    fit = {"amplitudes": Doubled, "combine": "sum", "checkpoint": tmp_path}
    model = MCA(10, **fit).fit(rows)
    found = match(bars(5), model.components_)
    assert np.abs(model.components_[found.nearest] - 5 * bars(5)).max() < 0.3
    assert np.abs(model.reconstruct(rows) - present @ (10 * bars(5))).mean() < 0.2
    drawn, causes = model.sample(50, noise=False)
    assert set(causes.ravel()) == {0, 2} and np.allclose(
        drawn, causes @ model.components_, atol=1e-4
    )
    with h5py.File(tmp_path / "model.h5") as file:
        on = file["memory/states"][()] < 10
        assert (file["memory/amplitudes"][()][on] == 2).all() and file.attrs["format_version"] == 3


@pytest.mark.parametrize("combine", ["max", "sum"])
def test_a_row_s_size_is_no_cause(combine):
    sizes, terms = RNG.lognormal(0, 0.7, (2000, 1)), (RNG.random((2000, 10, 1)) < 0.2) * bars(5)
    rates = 0.5 + 8 * terms.sum(axis=1) if combine == "sum" else np.maximum(8 * terms.max(1), 0.5)
    rows = RNG.poisson(sizes * rates)
    model = MCA(10, amplitudes="binary", combine=combine, noise_model="poisson").fit(rows)
    assert match(model.components_, bars(5)).found.all()
    assert model.size_spread_ == pytest.approx(0.7, rel=0.12)
    assert np.abs(np.corrcoef(model.transform(rows).T, np.log(sizes).T)[-1, :-1]).max() < 0.15


def test_a_rule_of_the_user_s():
    terms = (RNG.random((1500, 10, 1)) < 0.2) * 10 * bars(5)
    rows = np.linalg.norm(terms, axis=1) + RNG.normal(size=(1500, 25))
    own, usual = (
        MCA(10, amplitudes="binary", combine=rule).fit(rows) for rule in (Pythagoras, "max")
    )
    assert match(own.components_, bars(5)).found.all() and own.score(rows) > usual.score(rows) + 2
    with pytest.raises(InputError, match="needs a `slope`"):
        MCA(10, combine=Pythagoras, amplitudes="graded").fit(rows)


def test_a_model_whose_part_is_not_defined_says_so(tmp_path, monkeypatch):
    MCA(2, max_iter=2, amplitudes="doubled").fit(RNG.random((30, 4))).save(tmp_path / "m.h5")
    monkeypatch.delitem(names.KNOWN["amplitudes"], "doubled")
    with pytest.raises(InputError, match=r"m\.h5 was made with --amplitudes doubled.*import"):
        MCA.load(tmp_path / "m.h5")


def test_a_part_cannot_take_the_name_of_one_of_the_package():
    with pytest.raises(TypeError, match="gaussian"):
        type("Mine", (Noise,), {"name": "gaussian"})


def test_a_loss_that_is_no_number_is_an_error(monkeypatch):
    monkeypatch.setitem(names.KNOWN["noise_model"], "broken", Doubled)
    type("Broken", (Gaussian,), {"name": "broken", "loss": staticmethod(lambda y, mean, c: np.nan)})
    with pytest.raises(InputError, match="not finite"):
        MCA(2, noise_model="broken").fit(RNG.random((30, 4)))


def test_no_file_outside_a_part_reads_its_parameters():
    package, reads = (
        Path(mca_mpi.__file__).parent,
        r"(noise|prior|params)\.(sigma|pi|background|dispersion|baseline|slab_mean)\b",
    )
    files = (path for path in package.rglob("*.py") if path.parent.name != "parts")
    assert not [path for path in files if re.search(reads, path.read_text("utf-8"))]
