"""Single-cell formats, normalisation, and arrays that were written only in part."""

import gzip

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import io, sparse

from mca_mpi.data.dataset import Description
from mca_mpi.data.preprocess.counts import normalise_counts
from mca_mpi.data.rows import dense
from mca_mpi.errors import InputError
from tests.data.helpers import CELLS, COUNTS, GENES, read, save_cell_ranger, save_h5ad


def assert_counts(path, columns=slice(None), values=COUNTS):
    data = read(path, sparse=True)
    np.testing.assert_array_equal(dense(data.rows), values[:, columns])
    assert (data.row_names, data.description.feature_names) == (CELLS, GENES[columns])
    turned = read(path, transpose=True)
    np.testing.assert_array_equal(turned.rows.T, values[:, columns])
    assert (turned.description.feature_names, turned.row_names) == (CELLS, GENES[columns])
    return data


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate integer general\n% R's\n2 3 2\n1 3 1e+05\n2 1 4\n", [[0, 0, 1e5], [4, 0, 0]]),
        ("Coordinate Real Symmetric\r\n2 2 1\r\n2 1 0.5\r\n", [[0, 0.5], [0.5, 0]]),
        ("coordinate unsigned-integer general\n1 2 2\n1 2 250\n1 2 9\n", [[0, 259]]),
        ("coordinate pattern general\n2 2 1\n1 2", [[0, 1], [0, 0]]),
        ("array real general\n2 2\n1\n2\n3\n4\n", [[1, 3], [2, 4]]),
    ],
)
def test_matrix_market(tmp_path, text, expected):
    content = f"%%MatrixMarket matrix {text}".encode("utf-8-sig")
    for name, stored in {"a.txt": content, "a.mtx.gz": gzip.compress(content)}.items():
        (tmp_path / name).write_bytes(stored)
        assert read(tmp_path / name).rows.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real general\n2 2 2\n1 1 1\n", "truncated"),
        ("real general\n2 2 1\n3 1 1\n", "damaged"),
        ("real general\n2 2 1\n1 1 1,5\n", "1,5"),
        ("real general\n2 2 1\n1 2 nan\n", "row 1, column 2"),
        ("complex general\n2 2 1\n1 1 1 1\n", "complex"),
        ("real general\n2 9999999999 1\n1 1 1\n", "the limits are"),
    ],
)
def test_a_bad_matrix_market_file(tmp_path, text, message):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix coordinate {text}")
    with pytest.raises(InputError, match=rf"a\.mtx.*{message}"):
        read(tmp_path / "a.mtx")


@pytest.mark.parametrize("version", [2, 3])
def test_cell_ranger(tmp_path, version):
    save_cell_ranger(tmp_path, version, prefix="GSM1_" * (version == 2))
    for path in (tmp_path, tmp_path / "counts.h5", *tmp_path.glob("*.mtx*")):
        assert not assert_counts(path).warnings


def test_antibodies_are_kept_apart_from_genes(tmp_path):
    save_cell_ranger(tmp_path, 3, n_antibodies=2)
    for path in (tmp_path / "counts.h5", tmp_path / "matrix.mtx.gz"):
        assert (
            "left out 2 features (Antibody Capture)" in assert_counts(path, slice(2, None)).summary
        )
        assert_counts(f"{path}:Antibody Capture", slice(2))


def test_a_genome_can_be_chosen(tmp_path):
    save_cell_ranger(tmp_path, 3, n_antibodies=1)
    with h5py.File(path := tmp_path / "counts.h5", "r+") as file:
        file["matrix/features/genome"] = ["", "GRCh38", "GRCh38", "mm10", "mm10", "mm10"]
    assert_counts(path, slice(1, None))
    assert_counts(f"{path}:GRCh38", slice(1, 3))
    assert "(Antibody Capture, GRCh38)" in assert_counts(f"{path}:mm10", slice(3, None)).summary


def test_peaks_are_named_by_their_places(tmp_path):
    save_cell_ranger(tmp_path, 2)
    (tmp_path / "genes.tsv").unlink()
    lines = "".join(f"chrX\t{n}00\t{n}90\n" for n in range(1, 7))
    (tmp_path / "peaks.bed").write_text("# id=sample\n" + lines)
    data = read(tmp_path)
    np.testing.assert_array_equal(data.rows, COUNTS)
    assert (data.row_names, data.description.feature_names[5]) == (CELLS, "chrX:600-690")


def test_a_folder_that_does_not_add_up(tmp_path):
    save_cell_ranger(tmp_path, 2)
    (tmp_path / "barcodes.tsv").write_text("one\ntwo")
    with pytest.raises(InputError, match=r"barcodes\.tsv 2 cells"):
        read(tmp_path)
    (tmp_path / "barcodes.tsv").unlink()
    with pytest.raises(InputError, match=r"no barcodes\.tsv"):
        read(tmp_path)
    save_cell_ranger(tmp_path, 2, prefix="other_")
    with pytest.raises(InputError, match="several matrices"):
        read(tmp_path)


def test_anndata(tmp_path):
    save_h5ad(path := tmp_path / "a.h5ad")
    assert "also holds layers/spliced, raw/X" in assert_counts(path, slice(4), COUNTS / 2).summary
    for name in ("spliced", "layers/spliced"):
        assert_counts(f"{path}:{name}", slice(4))
    for name in ("raw", "raw/X"):
        assert_counts(f"{path}:{name}")
    embedding = read(f"{path}:X_pca")
    assert (embedding.row_names, embedding.description.feature_names) == (CELLS, None)


def test_anndata_that_numbers_its_members(tmp_path):
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        file["X"], file["layers/item_1"] = np.log1p(COUNTS), COUNTS
        file["layers/item_0"], file["layers/keys"] = 0 * COUNTS, ["item_1", "a/b"]
        file["uns/keys"], file["uns/item_0/base"] = ["log1p"], 2
        for name in ("layers", "uns"):
            file[name].attrs.update({"encoding-type": "dict", "encoding-version": "0.2.0"})
        for name, index in {"obs": CELLS, "var": GENES}.items():
            file[f"{name}/column_0"], file[f"{name}/column_1"] = index[::-1], index
            file[name].attrs.update({"encoding-type": "dataframe", "df:index": 1})
    data = read(f"{path}:a/b")
    np.testing.assert_array_equal(data.rows, COUNTS)
    assert (data.row_names, data.description.feature_names) == (CELLS, GENES)
    with pytest.raises(InputError, match="logged already"):
        read(path, log1p=True)
    with h5py.File(path, "r+") as file:
        del file["var"].attrs["df:index"]
    with pytest.raises(InputError, match="encoding of AnnData that is not known"):
        read(path)


def test_a_missing_name_is_no_other_s(tmp_path):
    save_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        file["raw/var/gene/codes"][1], file["var/_index/mask"] = -1, [False, True, False, False]
    for name, count in {"raw": 6, "X": 4}.items():
        names = read(f"{path}:{name}").description.feature_names
        assert names == (GENES[0], "unnamed 2", *GENES[2:count])


def test_categories_that_anndata_kept_apart(tmp_path):
    with h5py.File(path := tmp_path / "a.h5ad", "w") as file:
        file["X"], file["obs/name"], file["var/name"] = COUNTS, CELLS, [5, -1, 3, 2, 1, 0]
        file["var/__categories/name"] = GENES[::-1]
        file["var/name"].attrs["categories"] = file["var/__categories/name"].ref
        file["obs"].attrs["_index"] = file["var"].attrs["_index"] = "name"
    assert read(path).description.feature_names == (GENES[0], "unnamed 2", *GENES[2:])


def test_logged_values_are_not_normalised_again(tmp_path):
    save_h5ad(path := tmp_path / "a.h5ad")
    counts = read(f"{path}:raw", log1p=True)
    with h5py.File(path, "r+") as file:
        file.create_group("uns/log1p")
    stored = read(f"{path}:spliced", log1p=True).description
    for how in ({"log1p": True}, {"library_size": 10}, {"stored": stored}):
        with pytest.raises(InputError, match=r"X is logged already.*FILE:LAYER"):
            read(path, **how)
    np.testing.assert_array_equal(read(f"{path}:raw", log1p=True).rows, counts.rows)


def test_sparse_columns_are_matched_by_name(tmp_path):
    save_cell_ranger(tmp_path, 3)
    order = [2, 0, 1, 5, 3, 4]
    stored = Description(feature_names=tuple(GENES[at] for at in order))
    rows = read(tmp_path, sparse=True, stored=stored).rows.block(slice(None))
    assert rows.has_canonical_format and np.array_equal(rows.toarray(), COUNTS[:, order])


@pytest.mark.parametrize(
    ("array", "members", "attribute", "advice"),
    [
        ("df/block0_values", [], "pandas_type", "read_hdf"),
        ("matrix", ["row_attrs", "col_attrs"], "version", "read_loom"),
        ("assays/RNA/scale.data", ["cell.names"], "version", "h5Seurat"),
        ("barcode_info/pass_filter", ["barcode_idx", "umi"], "version", "molecules"),
        ("series", [], "nwb_version", "pynwb"),
        ("obsm/X_pca", ["obs", "var"], "version", "AnnData without X"),
    ],
)
def test_no_array_is_guessed_in_a_known_layout(tmp_path, array, members, attribute, advice):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file[array] = COUNTS
        file[array].parent.attrs[attribute] = "frame"
        for name in members:
            file.create_group(name).attrs["encoding-type"] = "dataframe"
            file[name].attrs["df:shape"] = 0, 0
    with pytest.raises(InputError, match=advice):
        read(path)
    np.testing.assert_array_equal(read(f"{path}:{array}").rows, COUNTS)


def test_plain_arrays_named_like_a_layout_are_read(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["obs"], file["var"], file["sample"], file["observation"] = COUNTS, 1.0, [1], [2]
    np.testing.assert_array_equal(read(path).rows, COUNTS)


def test_real_cells(test_data):
    folder = test_data / "singlecell"
    expected = io.mmread(folder / "10x_mtx/matrix.mtx.gz").toarray().T
    with gzip.open(folder / "10x_mtx/features.tsv.gz", "rt") as lines:
        genes = tuple(line.split("\t")[1] for line in lines)
    first, second = (read(folder / it) for it in ("10x_mtx", "filtered_feature_bc_matrix.h5"))
    np.testing.assert_array_equal([first.rows, second.rows], [expected, expected])
    assert first.description.feature_names == second.description.feature_names == genes
    assert first.row_names == second.row_names and first.rows.shape == (1107, 507)


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 9)),
    st.sampled_from([None, 1e4, "median"]),
    st.booleans(),
)
def test_normalisation_is_the_same_dense_or_sparse(counts, total, log1p):
    sizes, expected = counts.sum(axis=1, keepdims=True), counts
    if total and counts.any():
        expected = (
            counts / sizes.clip(1) * (np.median(sizes[sizes > 0]) if total == "median" else total)
        )
    steps = {"library_size": total, "log1p": log1p}
    dense, packed = (normalise_counts(it, steps) for it in (counts, sparse.csc_array(counts)))
    np.testing.assert_allclose(dense, np.log(1 + expected) if log1p else expected, rtol=1e-12)
    assert packed.nnz == np.count_nonzero(counts) and packed.toarray().tobytes() == dense.tobytes()


def test_what_is_no_count_is_not_normalised_without_a_word(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, [[1, 0.5], [0, 0], [2, 1]])
    empty, fractions = read(path, library_size=10).warnings
    assert "1 row(s)" in empty and "normalised already" in fractions
    np.save(path, [[1, np.nan], [2, 1]])
    with pytest.raises(InputError, match="missing values has no --library-size"):
        read(path, library_size=10, missing=True)
    np.save(path, [[1, 2], [2, -1]])
    with pytest.raises(InputError, match="-1 in row 2"):
        read(path, log1p=True)


def test_values_that_were_never_written(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("rows", (95, 8), "f4", chunks=(10, 8))[20:50] = 1
        file.create_dataset("columns", (95, 8), "f4", chunks=(95, 3), fillvalue=7)[:, :6] = 1
        file.create_dataset("contiguous", (95, 8), "f4")[:30] = 1
        file.create_dataset("whole", data=np.ones((95, 8)), chunks=(10, 3))
        file.create_dataset("stack", (3, 40, 40), "f4", chunks=(1, 40, 40))[0] = np.eye(40)
        layout = h5py.VirtualLayout((200, 8), "f8")
        layout[105:] = h5py.VirtualSource(file["whole"])
        file.create_virtual_dataset("virtual", layout)
    for name, words in {
        "rows": "520 of 760 values, among them 65 whole rows of 95,",
        "columns": "190 of 760 values that were never written, and are read as 7",
        "contiguous": "the last 65 of 95 rows are all zero",
        "virtual": "840 of 1,600 values",
    }.items():
        (warning,) = read(f"{path}:{name}").warnings
        assert words in warning
    assert not read(f"{path}:whole").warnings
    stack = read(f"{path}:stack", as_images=True, patches=9)
    assert any("never written" in warning for warning in stack.warnings)


def test_a_sparse_matrix_that_was_written_in_part(tmp_path):
    save_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path, "r+") as file:
        size = len(file["X"].pop("data"))
        file["X"].create_dataset("data", (size,), "f4", chunks=(4,))[:8] = 1
    with pytest.raises(InputError, match="X/data was written only in part"):
        read(path)
