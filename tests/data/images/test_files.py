import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from mca_mpi.data.images.pixels import open_image, peak_value
from mca_mpi.errors import InputError
from tests.data.helpers import noise, read_channels, read_image

GREY, DEEP, RGB, DEEP_RGB = (
    noise(20, 30, *channels, dtype=dtype) for channels in ((), (3,)) for dtype in ("u1", "u2")
)
FLOAT = DEEP.astype(np.float32) / 7 - 100
PALETTE = noise(256, 3, seed=1)


def by_pillow(array, **how):
    return lambda path: Image.fromarray(array).save(path, **how)


def by_tifffile(array, **how):
    return lambda path: tifffile.imwrite(path, array, **how)


def as_bytes(content):
    return lambda path: path.write_bytes(content)


def with_palette(path):
    image = Image.fromarray(GREY)
    image.putpalette(PALETTE.tobytes())
    image.save(path)


FORMS = {
    "grey.png": (by_pillow(GREY), GREY),
    "upper.PNG": (by_pillow(GREY), GREY),
    "png_named.jpg": (by_pillow(GREY, format="PNG"), GREY),
    "deep.png": (by_pillow(DEEP), DEEP),
    "grey_alpha.png": (by_pillow(np.dstack([GREY, GREY[::-1]])), GREY),
    "rgba.png": (by_pillow(np.dstack([RGB, GREY])), RGB),
    "deep_rgb.png": (as_bytes(imagecodecs.png_encode(DEEP_RGB)), DEEP_RGB),
    "deep_alpha.png": (
        as_bytes(imagecodecs.png_encode(DEEP_RGB[..., :2].copy())),
        DEEP_RGB[..., 0],
    ),
    "bits.png": (by_pillow(GREY > 99), (GREY > 99) * np.uint8(255)),
    "palette.png": (with_palette, PALETTE[GREY]),
    "palette.tif": (with_palette, PALETTE[GREY]),
    "palette.bmp": (with_palette, PALETTE[GREY]),
    "palette.gif": (with_palette, PALETTE[GREY]),
    "rgb.bmp": (by_pillow(RGB), RGB),
    "rgb.webp": (by_pillow(RGB, lossless=True), RGB),
    "deep.jp2": (as_bytes(imagecodecs.jpeg2k_encode(DEEP_RGB, level=0)), DEEP_RGB),
    "grey.pgm": (by_pillow(GREY), GREY),
    "deep.pgm": (
        as_bytes(b"P5 # c\n30 20\n4095\n" + (DEEP >> 4).astype(">u2").tobytes()),
        DEEP >> 4,
    ),
    "windows.pgm": (as_bytes(b"P5\r\n30 20\r\n255\r\n" + GREY.tobytes()), GREY),
    "plain.pgm": (as_bytes(b"P2 30 20 255\n" + " ".join(map(str, GREY.flat)).encode()), GREY),
    "deep.ppm": (as_bytes(b"P6 30 20 65535\n" + DEEP_RGB.astype(">u2").tobytes()), DEEP_RGB),
    "big_endian.tif": (by_tifffile(DEEP, byteorder=">"), DEEP),
    "lzw.tiff": (by_tifffile(DEEP, compression="lzw", tile=(16, 16), bigtiff=True), DEEP),
    "float.tif": (by_tifffile(FLOAT, byteorder=">"), FLOAT),
    "signed.tif": (by_tifffile(DEEP.view("i2")), DEEP.view("i2")),
    "negative.tif": (by_tifffile(~DEEP, photometric="miniswhite"), DEEP),
    "bits.tif": (by_pillow(GREY > 99), (GREY > 99) * np.uint8(255)),
    "grey_alpha.tif": (by_pillow(np.dstack([GREY, GREY[::-1]])), GREY),
    "planes.tif": (
        by_tifffile(np.moveaxis(DEEP_RGB, 2, 0), photometric="rgb", planarconfig="separate"),
        DEEP_RGB,
    ),
    "cmyk.tif": (lambda path: Image.fromarray(RGB).convert("CMYK").save(path), RGB),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_its_values(tmp_path, name):
    write, expected = FORMS[name]
    write(tmp_path / name)
    channels = read_channels(tmp_path / name)
    assert channels.dtype == expected.dtype
    np.testing.assert_array_equal(channels, np.atleast_3d(expected))


@pytest.mark.parametrize("name", FORMS)
def test_a_truncated_file_is_refused(tmp_path, name, capfd):
    path = tmp_path / name
    FORMS[name][0](path)
    content = path.read_bytes()
    for size in (0, 3, 20, len(content) // 2, len(content) * 3 // 4):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=name):
            read_image(path)
    assert capfd.readouterr().err == ""


def test_grey_values(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "rgb.png")
    tifffile.imwrite(tmp_path / "equal.tif", np.dstack([DEEP] * 3), photometric="rgb")
    expected = RGB @ [0.2126, 0.7152, 0.0722]
    np.testing.assert_allclose(read_image(tmp_path / "rgb.png"), expected, rtol=1e-6)
    np.testing.assert_array_equal(read_image(tmp_path / "equal.tif"), DEEP)
    assert [peak_value(array) for array in (GREY, DEEP, FLOAT)] == [255, 65535, None]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation_is_applied_and_an_invalid_one_ignored(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(GREY).save(tmp_path / f"plain.{suffix}")
    Image.fromarray(GREY).save(tmp_path / f"tagged.{suffix}", exif=exif)
    expected = Image.fromarray(read_image(tmp_path / f"plain.{suffix}"))
    expected.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(expected)
    np.testing.assert_array_equal(read_image(tmp_path / f"tagged.{suffix}"), expected)


def test_broken_exif_is_ignored(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=b"Exif\0\0rubbish")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), GREY)


def test_pages_of_a_tiff(tmp_path):
    path = tmp_path / "a.tif"
    with tifffile.TiffWriter(path) as file:
        file.write(GREY)
        file.write(GREY[::2, ::2], subfiletype=1)  # a thumbnail
        file.write(DEEP.T)
    np.testing.assert_array_equal(read_image(path, 1), DEEP.T)
    with open_image(path) as pages:
        assert len(pages.shapes) == 2


@pytest.mark.parametrize("description", ["Aperio Image Library v12\n", "a scanner of no name"])
def test_a_slide_is_one_image_though_nothing_flags_its_levels(tmp_path, description):
    picture, how = noise(96, 128, 3), {"description": description, "metadata": None}
    is_aperio = description.startswith("Aperio")
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(picture, tile=(16, 16), **how)
        if is_aperio:
            file.write(picture[::7, ::7], **how)  # the thumbnail
        for step in (2, 4):
            file.write(picture[::step, ::step], tile=(16, 16), **how)
        if is_aperio:
            file.write(RGB, **how)  # the label
    np.testing.assert_array_equal(read_channels(tmp_path / "a.tif"), picture)


def test_a_tiff_that_lost_its_last_pages_is_refused(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise(6, 20, 30))
    with tifffile.TiffFile(path) as file:
        end = file.pages[4].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(InputError, match="truncated"):
        read_image(path, 0)


def test_a_flipped_bit_in_a_png_is_refused(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(GREY).save(path)
    content = bytearray(path.read_bytes())
    content[300] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_image(path)


def test_a_nan_pixel_is_located(tmp_path):
    image = FLOAT.copy()
    image[4, 6] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", image)
    with pytest.raises(InputError, match=r"a\.tif: the pixel at row 5, column 7"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.png", "a.pgm", "a.tif"])
def test_a_huge_image_is_refused_from_its_header(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(GREY).save(path)
    if name == "a.png":
        content = path.read_bytes()
        header = b"IHDR" + struct.pack(">II", 10**6, 10**6) + content[24:29]
        path.write_bytes(
            content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
        )
    elif name == "a.pgm":
        path.write_bytes(b"P5 1000000 1000000 255\n")
    else:
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages[0].tags[tag].overwrite(10**6, dtype=4)
    with pytest.raises(InputError, match="170,000,000"):
        read_image(path)


def test_van_hateren(tmp_path):
    image = noise(1024, 1536, dtype="u2")
    image.astype(">u2").tofile(tmp_path / "a.IMC")
    image[1:].tofile(tmp_path / "short.iml")
    np.testing.assert_array_equal(read_image(tmp_path / "a.IMC"), image)
    with pytest.raises(InputError, match="3,142,656 bytes, but a van Hateren image has 3,145,728"):
        read_image(tmp_path / "short.iml")
