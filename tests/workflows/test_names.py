"""Two inputs that have names are paired by them, and a result is what its own name says."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from mca_mpi import EMPCA, MCA, InputError
from mca_mpi.store.pca import read_pca

RNG = np.random.default_rng(0)
COUNTS = pd.DataFrame(
    RNG.poisson(RNG.gamma(2, 2, 6), (60, 6)),
    index=["=1+1", *(f"cell{n}" for n in range(59))],
    columns=list("abcdef"),
)
SHUFFLED = COUNTS[list("cabfde")]
MODEL = "--noise-model poisson --units 2 --iterations 2 --threads 1"


@pytest.fixture
def learnt(command):
    COUNTS.to_csv("a.csv")
    SHUFFLED.to_csv("b.csv")
    command(f"run a.csv {MODEL} --out a")
    return MCA.load("a")


def test_a_start_is_matched_by_name(command, learnt):
    command(f"run b.csv {MODEL} --init a --freeze W,background --out b")
    how = {"noise_model": "poisson", "freeze": ("W", "background"), "max_iter": 1, "n_jobs": 1}
    arrays = (
        pd.DataFrame(learnt.components_, columns=COUNTS.columns),
        learnt.background_,
        learnt.pi_,
    )
    fitted = [MCA(2, init=init, **how).fit(SHUFFLED) for init in ("a", arrays)]
    for model in (MCA.load("b"), *fitted):
        back = np.argsort(model.feature_names_in_)
        np.testing.assert_allclose(model.components_[:, back], learnt.components_, atol=1e-3)
        np.testing.assert_allclose(model.background_[back], learnt.background_, rtol=1e-5)
    COUNTS.rename(columns={"f": "g"}).to_csv("c.csv")
    assert "lacks 'g'" in command(f"run c.csv {MODEL} --init a --out c", code=2)


def test_inference_matches_columns_and_can_write_a_table(command, learnt):
    command("infer a a.csv --means --out a.h5")
    command("infer a b.csv --means --out result.CSV")
    table = pd.read_csv("result.CSV", index_col="point")
    assert list(table.index) == ["'=1+1", *COUNTS.index[1:]]
    with h5py.File("a.h5") as file:
        np.testing.assert_allclose(table["evidence"], file["evidence"])
        np.testing.assert_allclose(table[["marginals_0", "marginals_1"]], file["marginals"])
        np.testing.assert_allclose(table["means_c"], file["means"][:, 2])
    assert not list(Path().glob(".partial*"))
    assert "--overwrite" in command("infer a b.csv --out result.CSV", code=2)
    for line in ("infer a a.csv --out x.npy", "patches a.csv --out x.csv", "sample a --out x.png"):
        assert "end its name in .h5" in command(line, code=2)
    assert "--states" in command("infer a a.csv --states 2 --out x.csv", code=2)
    for model in (learnt, EMPCA().fit(COUNTS)):
        with pytest.raises(InputError, match=r"\.h5"):
            model.save("x.pkl")
    assert not list(Path().glob("x.*"))


def test_weights_are_matched_to_the_rows_by_name(command):
    COUNTS.to_csv("a.csv")
    weights = pd.Series(np.arange(60) % 7, COUNTS.index, name="weight")
    weights[::-1].to_csv("named.csv")
    weights.reset_index(drop=True).to_csv("numbered.csv")
    for name in ("named", "numbered"):
        command(f"pca a.csv --weights {name}.csv --out {name}")
        mean = read_pca(name).components.mean
        np.testing.assert_allclose(mean, np.average(COUNTS, axis=0, weights=weights))
