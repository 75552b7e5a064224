"""Pictures of fitted estimators, and EMPCA's file."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from mca_mpi import EMPCA, MCA, InputError
from mca_mpi.cli.main import main
from mca_mpi.store.pca import read_pca
from tests.analysis.models import image_model, model_of, saved
from tests.mca.awkward import PLAIN
from tests.test_release import FIXTURES

NAMES = ["$\\bad{$", *"bcdefgh"]
TABLE = pd.DataFrame(np.random.default_rng(0).poisson(4, (40, 8)), columns=NAMES)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_each_number_stands_above_its_own_field(tmp_path):
    weights = np.array([np.full(16, 1), np.full(16, -1), np.full(16, 1)])
    run = model_of(weights, usage=[5, 9, 7], config={"signed": True, "selection": "greedy"})
    (ax,) = MCA.load(saved(tmp_path, run)).plot_fields(columns=2).axes
    picture = np.asarray(ax.images[0].get_array(), int)
    assert [text.get_text() for text in ax.texts] == ["1", "2", "0"]
    for text in ax.texts:
        x, y = map(int, text.get_position())
        red, _, blue = picture[y + 10, x + 5]
        assert (blue > red) == (text.get_text() == "1")


def test_units_can_be_chosen(tmp_path):
    model, (_, own) = MCA.load(saved(tmp_path, image_model())), pyplot.subplots()
    assert model.plot_fields([3, 1], receptive=True, ax=own) is own.figure
    assert [text.get_text() for text in own.texts] == ["3", "1"]
    assert len(model.plot_fields(4).axes[0].texts) == 4
    for options in ({"units": [6]}, {"units": 0}, {"columns": 0}, {"shape": (3, 3)}, {"shape": 16}):
        with pytest.raises(InputError, match=next(iter(options))):
            model.plot_fields(**options)


def test_named_features_are_shown_by_name(tmp_path):
    model = MCA(3, max_iter=3, **PLAIN).fit(TABLE)
    figure = model.plot_fields([2])
    figure.savefig(tmp_path / "names.png")
    expected = [NAMES[at] for at in np.argsort(-model.components_[2], stable=True)]
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == expected
    assert model.field_table().loc[2, "top_features"].startswith(expected[0])
    with pytest.raises(InputError, match="not pictures"):
        model.field_table(gabor=True)


def test_empca_is_saved_loaded_and_drawn(tmp_path):
    model = EMPCA(2, 3, nonneg=True, scale=True).fit(TABLE)
    model.save(tmp_path)
    model.save(tmp_path / "pca.h5")  # as every rank may
    loaded = EMPCA.load(tmp_path)
    assert loaded.get_params() == model.get_params()
    assert np.array_equal(loaded.transform(TABLE), model.transform(TABLE))
    assert np.array_equal(loaded.explained_variance_ratio_, model.explained_variance_ratio_)
    for ax, loading in zip(loaded.plot_fields().axes, model.components_, strict=True):
        assert {it.get_text() for it in ax.get_yticklabels()} == set(TABLE.columns[loading > 0])
    with pytest.raises(FileExistsError):
        EMPCA().fit(TABLE).save(tmp_path)
    assert loaded.plot_fields(shape=(2, 4)).axes[0].texts[1].get_text().startswith("PC2: ")


def test_empca_applies_the_commands_normalisation(tmp_path):
    TABLE.to_csv(tmp_path / "counts.csv", index=False)
    flags = ["--library-size", "median", "--log1p", "--out", str(tmp_path / "out")]
    assert main(["pca", str(tmp_path / "counts.csv"), *flags]) == 0
    model = EMPCA.load(tmp_path / "out")
    scores = pd.read_csv(tmp_path / "out" / "scores.csv", index_col=0)
    np.testing.assert_allclose(model.transform(TABLE), scores, atol=1e-9)
    assert np.allclose(model.fit(TABLE).transform(TABLE), EMPCA().fit_transform(TABLE))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_released_pickle_of_empca_can_be_saved(tmp_path):
    model = pickle.loads((FIXTURES / "empca-0.1.0.pickle").read_bytes())
    model.save(tmp_path)
    assert np.array_equal(read_pca(tmp_path).components.loadings, model.components_)
    assert EMPCA.load(tmp_path).explained_variance_ratio_ == pytest.approx(
        model.explained_variance_ratio_
    )
