"""Movies and cubes in each format, as rows of frames and of pixels."""

import h5py
import numpy as np
import pytest
import tifffile
from scipy.io import savemat

from mca_mpi import InputError
from mca_mpi.data.load import input_files, load
from mca_mpi.data.options import DataOptions
from mca_mpi.data.rows import dense
from mca_mpi.parallel import Comm
from tests.runs import peak_bytes

MOVIE = np.random.default_rng(0).integers(1, 4000, (7, 5, 6)).astype("u2")
GREY = {"photometric": "minisblack"}


def read(path, on_disk=False, **options):
    how = {"compact": True, "reserve": lambda demand: not (on_disk and demand.may_stay)}
    return load([str(path)], DataOptions(**options), Comm(), **how)


def save_envi(path, cube=MOVIE, interleave="bsq", more=""):
    axes = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}[interleave]
    path.with_suffix(".img").write_bytes(b"skip" + cube.transpose(axes).astype(">u2").tobytes())
    header = "ENVI\ndescription = {a scene,\n lines = 99}\n; bands = 1\n"
    header += "bands = {}\nlines   = {}\nSamples = {}\n".format(*cube.shape)
    header += f"header offset = 4\ndata type = 12\ninterleave = {interleave}\nbyte order = 1\n"
    path.with_suffix(".hdr").write_text(header + more, newline="\r\n")


def save_hdf5(path, values, **how):
    with h5py.File(path, "w") as file:
        file.create_dataset("movie", data=values, **how)


def save_appended(path):
    for frame in MOVIE:
        tifffile.imwrite(path, frame, append=True)


FORMS = {
    "plain.tif": lambda path: tifffile.imwrite(path, MOVIE, byteorder=">", **GREY),
    "imagej.tif": lambda path: tifffile.imwrite(path, MOVIE, imagej=True, truncate=True),
    "packed.tif": lambda path: tifffile.imwrite(path, MOVIE, compression="zlib", **GREY),
    "appended.tif": save_appended,
    "bands.tif": lambda path: tifffile.imwrite(
        path, MOVIE.transpose(1, 2, 0), planarconfig="contig", **GREY
    ),
    "bsq.hdr": save_envi,
    "bil.img": lambda path: save_envi(path, interleave="bil"),
    "bip.hdr": lambda path: save_envi(path, interleave="bip"),
    "first.npy": lambda path: np.save(path, MOVIE),
    "last.npy": lambda path: np.save(path, MOVIE.transpose(1, 2, 0).copy()),
    "first.h5": lambda path: save_hdf5(path, MOVIE, chunks=(2, 3, 4), compression="gzip"),
    "last.h5": lambda path: save_hdf5(path, MOVIE.transpose(1, 2, 0)),
    "last.mat": lambda path: savemat(path, {"Y": MOVIE.transpose(1, 2, 0)}),
}


@pytest.mark.parametrize("rows", ["frames", "pixels"])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_in_memory_and_on_disk(tmp_path, monkeypatch, name, rows):
    FORMS[name](path := tmp_path / name)
    monkeypatch.setattr("mca_mpi.data.matrices.on_disk.WINDOW_VALUES", 8 * 7)  # across lines
    expected = MOVIE.reshape(7, 30) if rows == "frames" else MOVIE.reshape(7, 30).T
    turned = name.startswith("last" if rows == "frames" else "first")
    for options in ({"transpose": turned}, {"shape": "5x6", "on_disk": True}):
        data = read(path, rows=rows, **options)
        np.testing.assert_array_equal(dense(data.rows), expected)
        np.testing.assert_array_equal(data.rows[np.array([5, 1])], expected[[5, 1]])
        layout = data.description.layout
        assert (layout.rows, layout.shape or layout.scene) == (rows, (5, 6)) and not data.warnings
    assert ("left on disk" in data.summary) == (path.suffix != ".mat")


def test_square_pictures_tell_which_axis_counts_the_frames(tmp_path):
    movie = MOVIE[:, :, :5]
    for values in (movie, movie.transpose(1, 2, 0)):
        np.save(path := tmp_path / "a.npy", values)
        np.testing.assert_array_equal(read(path, rows="frames").rows, movie.reshape(7, 25))
        np.testing.assert_array_equal(read(path, rows="pixels").rows, movie.reshape(7, 25).T)


def test_a_flat_matrix_takes_its_scene_from_the_shape(tmp_path):
    np.savetxt(path := tmp_path / "a.csv", MOVIE.reshape(7, 30).T, delimiter=",")
    assert read(path, rows="pixels", shape="5x6").description.layout.scene == (5, 6)
    with pytest.raises(InputError, match="--shape HEIGHTxWIDTH of the 30 pixels"):
        read(path, rows="pixels")


def test_a_channel_is_chosen_by_name(tmp_path):
    both = np.stack([MOVIE, MOVIE + 1], axis=1)
    tifffile.imwrite(path := tmp_path / "a.tif", both, imagej=True, metadata={"axes": "TCYX"})
    np.testing.assert_array_equal(read(f"{path}:C2", rows="frames").rows, MOVIE.reshape(7, 30) + 1)
    for text in (path, f"{path}:C3"):
        with pytest.raises(InputError, match="one of C1, C2"):
            read(text, rows="frames")


def test_envi_names_its_bands_and_marks_missing_values(tmp_path):
    waves = "wavelength = {\n 400.5, 410, 420,\n 430, 440, 450, 460}\n"
    save_envi(path := tmp_path / "a.hdr", more=waves)
    names = ("400.5", "410", "420", "430", "440", "450", "460")
    assert read(path, rows="pixels").description.feature_names == names
    assert read(path, rows="frames").row_names == names
    assert path.with_suffix(".img") in input_files([str(path)], DataOptions(rows="pixels"))
    save_envi(path, more=f"data ignore value = {MOVIE[2, 0, 1]}\n")
    rows = load([str(path)], DataOptions(rows="pixels"), Comm(), missing=True).rows
    np.testing.assert_array_equal(np.isnan(rows), MOVIE[2, 0, 1] == MOVIE.reshape(7, 30).T)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.hdr", {"rows": None}, "ENVI cube: add --rows"),
        ("a.hdr", {"transpose": True}, "leave out --transpose"),
        ("cut.hdr", {}, "cut.img is truncated"),
        ("complex.hdr", {}, "data type 6"),
        ("alone.hdr", {}, "values are not beside it"),
        ("four.npy", {}, "needs three axes"),
        ("three.npy", {"shape": "3x10"}, "neither end"),
        ("three.npy", {"as_images": True}, "leave out --as-images"),
        ("uneven.tif", {}, "different sizes"),
        (".", {}, "needs one TIFF stack"),
        ("absent.tif", {}, "absent.tif"),
    ],
)
def test_what_is_no_cube(tmp_path, name, options, words):
    for stem, more in {
        "a": "",
        "cut": "bands = 8",
        "complex": "data type = 6",
        "alone": "",
    }.items():
        save_envi(tmp_path / stem, more=more)
    (tmp_path / "alone.img").unlink()
    np.save(tmp_path / "four.npy", MOVIE[None])
    np.save(tmp_path / "three.npy", MOVIE)
    for frame in (MOVIE[0], MOVIE[1, 1:]):
        tifffile.imwrite(tmp_path / "uneven.tif", frame, append=True)
    with pytest.raises(InputError, match=words):
        read(tmp_path / name, **{"rows": "pixels"} | options)


def test_a_movie_on_disk_is_never_held_whole(tmp_path, monkeypatch):
    movie = np.ones((12, 1024, 1024), "u2")
    tifffile.imwrite(path := tmp_path / "a.tif", movie)
    monkeypatch.setattr("mca_mpi.data.matrices.on_disk.WINDOW_VALUES", 1 << 19)
    monkeypatch.setattr("mca_mpi.data.rows.BLOCK_VALUES", 1 << 17)

    def add_up():
        rows = read(path, True, rows="pixels").rows
        assert sum(rows[at : at + 20_000].sum() for at in range(0, len(rows), 20_000)) == movie.size

    assert peak_bytes(add_up) < movie.nbytes
