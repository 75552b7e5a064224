"""Known causes are held fixed, and each batch gets a background of its own."""

import numpy as np
import pandas as pd
import pytest

from mca_mpi import MCA, InputError
from mca_mpi.cli.main import main
from tests.mca.awkward import likeness

GENES = [f"gene{it}" for it in range(60)]
FIELDS = np.eye(6).repeat(10, axis=1)[:4] * 0.094 + 0.001


def cells(rng, backgrounds):
    use = (rng.random((len(backgrounds), 4)) < 0.3) * rng.lognormal(-1, 0.6, (len(backgrounds), 4))
    sizes = rng.lognormal(6.5, 0.4, (len(use), 1))
    return pd.DataFrame(
        rng.poisson(sizes * (backgrounds + use @ FIELDS)), columns=GENES
    ), use * sizes


def test_known_causes_are_matched_held_and_added_to(tmp_path):
    rng = np.random.default_rng(0)
    table, amounts = cells(rng, np.zeros((500, 60)))
    known = pd.DataFrame(7 * FIELDS.T, GENES, list("abcd")).iloc[rng.permutation(60)]
    how = {"known": known[["b", "a"]], "noise_model": "poisson", "n_jobs": 1}
    fits = [MCA(random_state=seed, **how).fit(table) for seed in range(5)]
    found = sorted(fits, key=lambda it: it.n_components_)[2]  # one fit in ten has a spare cause
    np.testing.assert_allclose(found.components_[:2], FIELDS[[1, 0]], rtol=1e-5)
    assert found.n_components_ == 4 and likeness(amounts, found.transform(table)).min() > 0.98
    assert found.path_["n_components"].tolist() == [2, 3, 4]

    table.to_csv(source := tmp_path / "cells.csv", index=False)
    known.T.to_csv(tmp_path / "known.csv")
    words = ["run", str(source), "--units", "4", "--noise-model", "poisson", "--iterations", "8"]
    words += ["--out", str(tmp_path / "run")]
    assert main([*words, "--known", str(tmp_path / "known.csv")]) == main(words) == 0
    given = pd.read_csv(tmp_path / "run/amplitudes.csv", index_col=0)
    assert list(given) == list("abcd")
    assert np.median(np.abs(given - amounts).sum(axis=1) / (amounts.sum(axis=1) + 1)) < 0.1
    assert (given.to_numpy()[amounts == 0] < 1).mean() > 0.95
    known.T[::-1].to_csv(tmp_path / "known.csv")
    assert main(words) == 2


def test_batches_become_no_programs(tmp_path):
    rng = np.random.default_rng(1)
    batches = rng.integers(3, size=600)
    backgrounds = rng.dirichlet(np.full(60, 5)) * rng.lognormal(0, 0.4, (3, 60))
    table, amounts = cells(rng, backgrounds[batches])
    model = MCA(noise_model="poisson", n_jobs=1).fit(table, groups=batches)
    found = model.transform(table)
    assert model.n_components_ == 7 and (found[:, :3].argmax(axis=1) == batches).all()
    assert likeness(amounts, found[:, 3:]).min() > 0.97
    assert likeness(backgrounds.T, model.components_[:3].T).min() > 0.97
    shares = found[:, 3:] / found.sum(axis=1, keepdims=True)
    assert np.abs(np.corrcoef(shares.T, np.eye(3)[batches].T)[:4, 4:]).max() < 0.2

    table.assign(batch=batches).to_csv(source := tmp_path / "cells.csv", index=False)
    words = ["--groups", "batch", "--noise-model", "poisson", "--out", str(tmp_path / "run")]
    assert main(["run", str(source), *words]) == 0
    assert np.array_equal(MCA.load(tmp_path / "run").components_, model.components_)
    assert "background_2" in pd.read_csv(tmp_path / "run/fields.csv")


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"known": FIELDS, "n_components": 3}, None, "are 4 already"),
        ({"known": FIELDS, "combine": "max"}, None, 'known is built only for combine="sum"'),
        ({"known": -FIELDS, "noise_model": "poisson"}, None, "negative weights"),
        ({"known": FIELDS * [[1], [0], [1], [1]]}, None, "is 0 in all"),
        ({}, ["a", "b"], "2 labels for 50 rows"),
        ({}, ["a"] * 49 + [None], "1 row.s. have no label"),
    ],
)
def test_refusals(options, groups, message):
    with pytest.raises(InputError, match=message):
        MCA(**options).fit(np.ones((50, 60)), groups=groups)
