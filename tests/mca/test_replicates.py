"""Stability tells true causes from fitted noise, whatever the rows share."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from mca_mpi.data.synthetic import bars
from mca_mpi.errors import InputError
from mca_mpi.mca import em, replicates
from mca_mpi.mca.replicates import Causes, likeness, stability
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.mca.shard import Shard
from mca_mpi.parallel import Comm

FAMILIES = [("binary", "max", "gaussian"), ("graded", "sum", "poisson")]


def settings_of(units, family, **more):
    parts = dict(zip(("amplitudes", "combine", "noise_model"), family, strict=True))
    return Settings.chosen({"units": units, "iterations": 12, **parts, **more}, {})


def fitted(rows, settings):
    shard = Shard.of(rows.astype(np.float32), Comm())
    return shard, settings, em.fit(shard, settings, Comm()).params


def judged(shard, settings, params, count=2):
    return stability(shard, settings, params, count, Comm(), Hardware())


def noisy(means, family, rng):
    return rng.normal(means) if family[2] == "gaussian" else rng.poisson(means)


def stripes(count, family, rng):
    """400 rows, each with some of `count` stripes that do not overlap."""
    return noisy((rng.random((400, count)) < 0.3) @ (20 * bars(6)[:count]), family, rng)


@pytest.mark.parametrize("family", FAMILIES)
def test_true_causes_are_stable(family):
    rows = stripes(4, family, np.random.default_rng(0))
    assert judged(*fitted(rows, settings_of(4, family))).min() > 0.9


@pytest.mark.parametrize("family", FAMILIES)
def test_noise_about_uneven_means_is_not(family):
    rng = np.random.default_rng(0)
    rows = noisy(np.tile(rng.uniform(2, 20, 100), (300, 1)), family, rng)
    found = judged(*fitted(rows, settings_of(16, family, iterations=6)))
    assert found.shape == (16,) and found.min() >= 0 and found.max() < 0.4


def test_a_lone_cause_is_stable_and_a_lone_background_is_not():
    rng, (binary, graded) = np.random.default_rng(0), FAMILIES
    assert judged(*fitted(stripes(1, binary, rng), settings_of(1, binary))) > 0.9
    background = rng.poisson(rng.uniform(2, 20, 30), (200, 30))
    assert judged(*fitted(background, settings_of(1, graded))) == 0


def test_unused_units_get_zero_and_no_place_in_the_refits(monkeypatch):
    family = FAMILIES[0]
    rows, held = stripes(3, family, np.random.default_rng(0)), {"freeze": ["sigma"]}
    shard, _, params = fitted(rows, settings_of(3, family, unit_priors=True))
    weights = np.vstack([params.weights, params.weights[0], np.full(36, 90, np.float32)])
    prior = replace(params.prior, pi=np.append(params.prior.pi, [1e-9, 0.3]))
    fit, seen = em.fit, []
    monkeypatch.setattr(em, "fit", lambda *it, **more: seen.append(it) or fit(*it, **more))
    settings = settings_of(5, family, unit_priors=True, **held)
    found = judged(shard, settings, replace(params, weights=weights, prior=prior), count=3)
    assert found[:3].min() > 0.9 and not found[3:].any()
    assert [(it.n_units, it.freeze) for _, it, _ in seen] == [(3, ())] * 4
    assert len({it.seed for _, it, _ in seen} - {settings.seed}) == 4
    assert sorted([*seen[0][0].rows.kept, *seen[1][0].rows.kept]) == [*range(400)]


def test_sparse_rows_stay_sparse_and_a_half_may_be_empty(monkeypatch):
    rows = sparse.csr_array(([5.0, 3.0], ([0, 0], [1, 2])), (12, 4))
    model, fit, seen = fitted(rows, settings_of(1, FAMILIES[1])), em.fit, []
    monkeypatch.setattr(em, "fit", lambda *it, **more: seen.append(it[0]) or fit(*it, **more))
    model = *model[:2], replace(model[2], prior=model[2].prior.with_probabilities(np.ones(1), True))
    assert judged(*model) == 0
    assert [sparse.issparse(half.rows.block(slice(5))) for half in seen] == [True]


def test_bad_requests_are_refused():
    model = fitted(np.eye(replicates.FEWEST_ROWS - 1), settings_of(2, FAMILIES[0]))
    with pytest.raises(InputError, match="9 are too few"):
        judged(*model)
    with pytest.raises(InputError, match="at least 1, not 0"):
        judged(*model, count=0)


def test_likeness_is_the_cosine_of_what_the_others_leave():
    rng = np.random.default_rng(0)
    fields, presence = 5 + rng.standard_normal((2, 4, 9)), rng.uniform(0.1, 0.8, 4)
    variances = rng.uniform(1, 9, 9)

    def left(of, unit):
        own, others = of[unit], np.delete(presence, unit) @ np.delete(of, unit, axis=0)
        rest = own - others * (own @ others) / (others @ others)
        return rest / np.linalg.norm(rest)

    first, second = ([left(it, unit) for unit in range(4)] for it in fields / np.sqrt(variances))
    one, other = (Causes(it, presence, np.zeros(4), variances) for it in fields)
    np.testing.assert_allclose(likeness(one, other), np.inner(first, second), atol=1e-12)
    signed = one._replace(negative_shares=np.full(4, 0.2))
    flipped = Causes(-one.fields, presence, np.full(4, 0.8), variances)
    np.testing.assert_allclose(likeness(signed, flipped).diagonal(), 1)
