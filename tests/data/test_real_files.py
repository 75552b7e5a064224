"""Files that other programs wrote, against readers that the package does not use for them."""

import struct
import zlib

import h5py
import imagecodecs
import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat

from mca_mpi.errors import InputError
from tests.data.helpers import read, read_channels, read_image

ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def unfiltered(kind, line, above, step):
    for i in range(len(line)):
        a, b, c = line[i - step] if i >= step else 0, above[i], above[i - step] if i >= step else 0
        paeth = min((a, b, c), key=lambda value: abs(a + b - c - value))
        line[i] = (line[i] + (0, a, b, (a + b) // 2, paeth)[kind]) % 256
    return line


def decode_png(content):
    """Straight from the PNG specification."""
    chunks, at = {}, 8
    while at < len(content):
        size, name = struct.unpack(">I4s", content[at : at + 8])
        chunks[name] = chunks.get(name, b"") + content[at + 8 : at + 8 + size]
        at += size + 12
    width, height, depth, colour, _, _, interlaced = struct.unpack(">II5B", chunks[b"IHDR"])
    samples = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    pixels, data = np.zeros((height, width, samples), int), zlib.decompress(chunks[b"IDAT"])
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        part = pixels[top::down, left::across]
        size = -(-part.shape[1] * samples * depth // 8)
        line = bytes(size)
        for row in part if size else []:
            step = max(1, samples * depth // 8)
            line = unfiltered(data[0], bytearray(data[1 : size + 1]), line, step)
            data = data[size + 1 :]
            bits = np.unpackbits(np.frombuffer(line, np.uint8))[: row.size * depth]
            row[:] = bits.reshape(-1, samples, depth) @ (1 << np.arange(depth)[::-1])
    if colour == 3:
        return np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)[pixels[..., 0]]
    return pixels[..., : 3 if samples > 2 else 1] * max(1, 255 // (2**depth - 1))


def test_pngsuite(test_data, capfd):
    paths = sorted((test_data / "formats/pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        np.testing.assert_array_equal(read_channels(path), decode_png(path.read_bytes()), path.name)
    assert capfd.readouterr().err == ""


def test_jpeg_orientations(test_data):
    folder = test_data / "formats/jpeg"
    plain = imagecodecs.jpeg8_decode((folder / "hopper.jpg").read_bytes()).astype(float)
    assert np.abs(read_channels(folder / "hopper.jpg") - plain).max() <= 2
    for orientation in range(2, 9):
        turned = read_channels(folder / f"hopper_orientation_{orientation}.jpg")
        assert np.abs(turned - plain).mean() < 6  # any wrong turn gives over 40


def test_cmyk_jpeg(test_data):
    path = test_data / "formats/jpeg/pil_sample_cmyk.jpg"
    light = imagecodecs.jpeg8_decode(path.read_bytes(), outcolorspace="CMYK") / 255
    assert np.abs(read_channels(path) - 255 * light[..., :3] * light[..., 3:]).max() <= 2


def test_tiff(test_data):
    paths = sorted((test_data / "formats/tiff").iterdir())
    assert len(paths) == 4
    for path in paths:
        expected = imagecodecs.tiff_decode(path.read_bytes())  # libtiff
        assert expected.max() > 255
        np.testing.assert_array_equal(read_channels(path), np.atleast_3d(expected)[..., :3])


def test_matlab(test_data):
    folder = test_data / "formats/mat"
    for stem in ("test3dmatrix", "testmatrix", "testsparse", "testmulti"):
        for path in [*folder.glob(f"{stem}_*")] or [None]:
            for name, value in loadmat(path).items():
                if not name.startswith("__"):
                    value = value.toarray() if stem == "testsparse" else value
                    rows = read(f"{path}:{name}", dtype=float).rows
                    np.testing.assert_array_equal(rows, value.reshape(len(value), -1))
    with h5py.File(folder / "testhdf5_7.4_GLNX86.mat") as file:
        np.testing.assert_array_equal(
            read(file.filename, dtype=float).rows, file["testdouble"][()].T
        )
    struct_rows = read(folder / "teststruct_7.4_GLNX86.mat", dtype=float).rows
    np.testing.assert_allclose(struct_rows, [[np.sqrt(2), np.e, np.pi]])
    with pytest.raises(InputError, match="complex numbers"):
        read(folder / "teststruct_7.4_GLNX86.mat:teststruct.complexfield")
    with pytest.raises(InputError, match="cell array"):
        read(folder / "testcell_7.4_GLNX86.mat")


def test_data_sets(test_data):
    faces = read(test_data / "cbcl_faces.npy")
    np.testing.assert_array_equal(faces.rows, np.load(test_data / "cbcl_faces.npy"))
    assert faces.description.layout.shape == (19, 19)
    genes = read(test_data / "leukemia.npz", dtype=float).rows
    np.testing.assert_array_equal(genes, np.load(test_data / "leukemia.npz")["X"])
    props = read(test_data / "pitprops.csv", dtype=float).rows
    np.testing.assert_array_equal(props, np.loadtxt(test_data / "pitprops.csv", delimiter=","))
    house = test_data / "house.png"
    np.testing.assert_array_equal(read_image(house), Image.open(house))
