"""AnnData, top features and reference causes, through the estimators."""

from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mca_mpi import EMPCA, MCA, InputError
from mca_mpi.estimators.annotated import layer_of
from tests.runs import peak_bytes
from tests.studies.conftest import GENES, MARKERS, cells, programs

COUNTS, _ = cells()


def new_model(**more):
    parts = {"amplitudes": "graded", "combine": "sum", "noise_model": "poisson"}
    return MCA(3, max_iter=12, n_jobs=1, **parts | more)


def annotated(counts=COUNTS):
    """What the estimators use of an AnnData."""
    layers = {"counts": sparse.csc_array(counts.to_numpy())}
    names = {"obs_names": counts.index, "var_names": counts.columns, "raw": None}
    return SimpleNamespace(
        X=np.log1p(counts).values, layers=layers, obsm={}, varm={}, uns={}, **names
    )


@pytest.fixture(scope="module")
def model():
    return new_model().fit(annotated(), layer="counts")


def test_a_layer_is_fitted_under_its_names_and_annotated(model):
    plain = new_model().fit(pd.DataFrame.sparse.from_spmatrix(sparse.csr_array(COUNTS.values)))
    np.testing.assert_array_equal(model.components_, plain.components_)
    assert list(model.feature_names_in_) == GENES
    wider = annotated(COUNTS.assign(extra=1).iloc[:, ::-1])
    model.annotate(wider)
    np.testing.assert_allclose(wider.obsm["X_mca"], model.transform(COUNTS), rtol=1e-4, atol=1e-3)
    np.testing.assert_array_equal(wider.obsm["mca_presence"], model.presence(wider))
    np.testing.assert_array_equal(wider.varm["mca_fields"][:0:-1], model.components_.T)
    assert not wider.varm["mca_fields"][0].any()
    assert wider.uns["mca"]["params"]["layer"] == "counts"


def test_empca_takes_a_layer_too():
    adata = annotated()
    scores = (pca := EMPCA(2, 5)).fit_transform(adata, layer="counts")
    np.testing.assert_allclose(scores, EMPCA(2, 5).fit_transform(COUNTS), atol=1e-6)
    assert not np.allclose(pca.transform(adata, layer="X"), scores)
    assert set(pca.top_features()["feature"]) < set(GENES)


def test_what_is_missing_is_listed(model):
    for estimator in (new_model(), EMPCA()):
        with pytest.raises(InputError, match=r"no layer 'raw'. It has: 'X', 'counts'"):
            estimator.fit(annotated(), layer="raw")
        with pytest.raises(InputError, match="needs an AnnData"):
            estimator.fit(COUNTS, layer="counts")
    with pytest.raises(InputError, match=r"lacks 'g29', which the fit has. Its names are '<img"):
        model.transform(annotated(COUNTS.iloc[:, :-1]))
    with pytest.raises(InputError, match="annotate needs an AnnData"):
        model.annotate(COUNTS)


def test_a_dense_file_of_mostly_zeros_is_held_sparse(tmp_path, monkeypatch):
    monkeypatch.setattr("mca_mpi.estimators.annotated.BLOCK_VALUES", 1 << 16)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"] = values = np.eye(1500, dtype="f4")
        backed, found = SimpleNamespace(X=file["X"], var_names=range(1500), obsm={}), []
        assert peak_bytes(lambda: found.append(layer_of(backed, None))) < values.nbytes / 8
    np.testing.assert_array_equal(found[0].stored.toarray(), values)


def test_markers_lead_and_not_the_housekeeping_gene(model):
    assert (model.components_.argmax(axis=1) == 0).all()
    top = model.top_features(5)
    assert list(top) == ["unit", "rank", "feature", "weight", "log2_ratio", "standard_error"]
    assert sorted(map(sorted, top.groupby("unit")["feature"].agg(list))) == sorted(
        map(sorted, MARKERS)
    )
    assert top["rank"].tolist() == [1, 2, 3, 4, 5] * 3
    # The last 14 genes are alike in all programs, so their ratios are noise.
    alike = model.top_features(None).query("feature in @GENES[16:]")
    assert 0.6 < (alike["log2_ratio"] / alike["standard_error"]).std() < 1.5


def test_causes_are_named_by_a_reference_or_a_mixture(model):
    known = programs()
    found = model.match(known.T).set_index("name")
    assert sorted(found.index) == ["P", "Q", "R"] and found["cosine"].min() > 0.999
    halves = known.loc[["P", "P"]].set_axis(["common", "own"])
    halves.iloc[0, 1:], halves.iloc[1, 0] = 0, 0
    mixed = model.match(7 * halves).loc[found["unit"]].set_index(found.index)
    assert mixed.loc["P", "name"] == "own + common" and mixed.loc["P", "mixture_cosine"] > 0.999
    assert mixed.loc["P", "mixture"] == "0.67 own + 0.33 common"
    assert list(mixed.loc[["Q", "R"], "name"]) == ["unmatched"] * 2


@pytest.mark.filterwarnings("error")
def test_an_unused_unit_has_no_features_and_no_name(model, tmp_path):
    model.save(tmp_path)
    edited = MCA.load(tmp_path)
    edited.components_[1], edited.unit_pi_[1] = 0, 1e-9
    edited.pi_ = edited.unit_pi_.mean()
    state = edited._model.state
    edited._model = replace(edited._model, state=replace(state, usage=state.usage * [1, 0, 1]))
    assert set(edited.top_features()["unit"]) == {0, 2}
    assert edited.match(programs())["name"][1] == "unused"


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_with_scanpy(model, command):
    """Not in the `test` extra, since anndata for Python 3.11 would hold pandas below 3."""
    sc = pytest.importorskip("scanpy")
    pytest.importorskip("anndata").settings.allow_write_nullable_strings = True  # for pandas 3
    adata = sc.AnnData(sparse.csr_matrix(COUNTS.to_numpy("f4")))
    adata.obs_names, adata.var_names = COUNTS.index, COUNTS.columns
    adata.obs["kind"] = pd.Categorical(["a", "b", "c"] * 100)
    adata.write_h5ad("sparse.h5ad")
    sc.AnnData(COUNTS.astype("f4")).write_h5ad("dense.h5ad")
    adata.layers["counts"], adata.raw = adata.X.copy(), adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sources = [(sc.read_h5ad(f"{it}.h5ad", backed="r"), None) for it in ("sparse", "dense")]
    for source, layer in (*sources, (adata[:, :20], "raw"), (adata, "counts")):
        fitted = new_model().fit(source, layer=layer)
        np.testing.assert_allclose(fitted.components_, model.components_, atol=2e-3)
        for estimator in (fitted, EMPCA(2, 5).fit(source, layer=layer)):
            estimator.annotate(source)
        assert source.obsm["X_mca"].shape == (300, 3) and source.obsm["X_empca"].shape == (300, 2)
    sc.pp.neighbors(adata, use_rep="X_mca", transformer="sklearn", method="gauss")
    sc.pl.embedding(adata, "X_mca", color="kind", show=False)
    kinds = adata.obs["kind"].cat.codes.to_numpy()
    assert np.equal(*kinds[np.array(adata.obsp["distances"].nonzero())]).mean() > 0.75
    adata.write_h5ad("annotated.h5ad")
    assert list(sc.read_h5ad("annotated.h5ad").uns["mca"]["names"]) == [
        "unit_0",
        "unit_1",
        "unit_2",
    ]
    fitted.report("page", data=adata, labels="kind", figures=False)
    assert pd.read_csv("page/1-labels.csv")["label"].tolist() == ["a", "b", "c"]
    fitted.save("model.h5")
    command("infer model.h5 annotated.h5ad:counts --fit --out usages.h5ad")
    usages = sc.read_h5ad("usages.h5ad")
    np.testing.assert_allclose(usages.X, adata.obsm["X_mca"], rtol=1e-4, atol=1e-3)
    assert list(usages.obs_names) == list(adata.obs_names) and "deviance" in usages.obs
