"""Stacks, display colours and channels that are no colours."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from matplotlib import colormaps
from PIL import Image

from mca_mpi.data.images.pixels import open_image
from mca_mpi.errors import InputError
from tests.data.helpers import RAW, noise, read, read_channels

STACK = noise(6, 16, 32, dtype="u2")
GREY = noise(16, 32)


def planes(path, as_frames=False):
    with open_image(path) as pages:
        pages = pages.as_frames() if as_frames else pages
        return np.array([pages.read(page)[..., 0] for page in range(len(pages.shapes))])


def patches(path, **options):
    return read(path, patches=40, patch_size=4, **RAW, **options)


def lut(name):
    if name == "green":
        return np.outer(np.arange(256), [0, 1, 0]).astype("u1")
    return colormaps[name](np.arange(256), bytes=True)[:, :3]


def save_metamorph(path, stack):
    """One header, whose second private tag has six numbers for each plane."""
    numbers = np.tile([1, 1, 2451545, 0, 2451545, 0], len(stack)).tolist()
    tags = [(33628, 4, 2, (0, 0), True), (33629, 5, 3 * len(stack), numbers, True)]
    tifffile.imwrite(path, stack[0], extratags=tags, metadata=None)
    with tifffile.TiffFile(path) as file:
        entries = [file.pages[0].tags[code].offset for code in (33628, 33629)]
    with open(path, "r+b") as stream:
        for entry, count in zip(entries, (1, len(stack)), strict=True):
            stream.seek(entry + 4)
            stream.write(count.to_bytes(4, "little"))
        stream.seek(0, 2)
        stream.write(stack[1:].tobytes())


def save_below_the_first(path, stack):
    with tifffile.TiffWriter(path) as file:
        file.write(stack[0], subifds=len(stack))
        for plane in stack[1:]:
            file.write(plane)
        file.write(stack[0, ::2, ::2])  # a pyramid's level


def save_two_stacks(path, stack):
    with tifffile.TiffWriter(path) as file:
        for half in np.split(stack, 2):
            file.write(half, truncate=True, photometric="minisblack")


def tiff(turn=np.asarray, **how):
    return lambda path, stack: tifffile.imwrite(path, turn(stack), **how)


STORAGE = {
    "metamorph.stk": save_metamorph,
    "truncated.tif": tiff(truncate=True),
    "big_endian.tif": tiff(truncate=True, byteorder=">"),
    "two.tif": save_two_stacks,
    "imagej.tif": tiff(lambda it: it.reshape(3, 2, 16, 32), truncate=True, imagej=True),
    "volume.tif": tiff(volumetric=True, tile=(2, 16, 16)),
    "below.tif": save_below_the_first,
    "separate.tif": tiff(photometric="minisblack", planarconfig="separate"),
    "joined.tif": tiff(np.dstack, photometric="minisblack", planarconfig="contig"),
    "several.pgm": lambda path, stack: path.write_bytes(
        b"".join(b"P5 32 16 65535\n" + plane.astype(">u2").tobytes() for plane in stack)
    ),
}


@pytest.mark.parametrize("name", STORAGE)
def test_every_plane_is_read(tmp_path, name):
    STORAGE[name](tmp_path / name, STACK)
    np.testing.assert_array_equal(planes(tmp_path / name), STACK)
    assert "from 6 images" in patches(tmp_path).summary


@pytest.mark.parametrize("name", ["metamorph.stk", "truncated.tif", "imagej.tif", "several.pgm"])
def test_a_stack_that_lost_its_end_is_refused(tmp_path, name):
    STORAGE[name](path := tmp_path / name, STACK)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="truncated"):
        planes(path)


@pytest.mark.parametrize("colours", ["jet", "viridis", "hot", "green"])
@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_a_smooth_palette_is_a_display_lut(tmp_path, suffix, colours):
    image, path = Image.fromarray(GREY), tmp_path / f"a.{suffix}"
    image.putpalette(lut(colours).tobytes())
    image.save(path, optimize=False)
    np.testing.assert_array_equal(read_channels(path), GREY[..., None])
    assert "display LUT" in patches(path).warnings[0]


def test_a_tinted_photograph_is_in_colour(tmp_path):
    image = Image.fromarray((GREY[..., None] * [1, 0.8, 0.55]).astype("u1")).quantize()
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_channels(tmp_path / "a.png"), image.convert("RGB"))


def test_a_display_lut_over_several_frames(tmp_path):
    frames = [Image.fromarray(plane) for plane in (GREY, GREY[::-1])]
    for frame in frames:
        frame.putpalette(lut("inferno").tobytes())
    frames[0].save(tmp_path / "a.gif", append_images=frames[1:], save_all=True, optimize=False)
    np.testing.assert_array_equal(planes(tmp_path / "a.gif"), [GREY, GREY[::-1]])


def test_any_lut_of_imagej_is_for_display(tmp_path):
    labels = noise(3, 256, seed=1).astype("u2") << 8
    tifffile.imwrite(tmp_path / "a.tif", GREY, imagej=True, colormap=labels)
    inverted = {"photometric": "miniswhite", "description": "ImageJ=1.54f\n", "metadata": None}
    tifffile.imwrite(tmp_path / "b.tif", GREY, **inverted)
    for name in ("a.tif", "b.tif"):
        np.testing.assert_array_equal(read_channels(tmp_path / name), GREY[..., None])


@pytest.mark.parametrize("count", [3, 4])
def test_frames_tagged_as_colour(tmp_path, count):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK[:count], photometric="rgb", planarconfig="separate")
    (warning,) = patches(path).warnings
    assert f"{count} planes" in warning and "--as-frames" in warning
    assert ("dropped" in warning) == (count == 4)
    np.testing.assert_array_equal(planes(path, as_frames=True), STACK[:count])
    assert not patches(path, as_frames=True).warnings


@pytest.mark.parametrize("count", [2, 4, 6])
def test_the_channels_of_an_array(tmp_path, count):
    np.save(tmp_path / "last.npy", np.dstack(STACK[:count])[None])
    np.save(tmp_path / "first.npy", STACK[:count])
    frames = patches(tmp_path / "last.npy", as_images=True, as_frames=True)
    np.testing.assert_array_equal(frames.rows, patches(tmp_path / "first.npy", as_images=True).rows)
    if count < 6:
        assert "the last dropped" in patches(tmp_path / "last.npy", as_images=True).warnings[0]


def test_colour_and_alpha_are_counted_and_are_no_warning(tmp_path):
    for depth in (2, 3, 4):
        Image.fromarray(noise(16, 32, depth)).save(tmp_path / f"{depth}.png")
    data = patches(tmp_path)
    assert "3 images; 2 in colour, blended to grey; alpha dropped from 2" in data.summary
    assert not data.warnings
    assert "9 images" in patches(tmp_path, as_frames=True).summary


@pytest.mark.parametrize(("bits", "dtype"), [(4, "u1"), (10, "u2"), (12, "u2"), (16, "u2")])
@pytest.mark.parametrize("form", ["jp2", "j2k"])
def test_grey_jpeg_2000_keeps_its_values(tmp_path, form, bits, dtype):
    values, path = (STACK[0] >> (16 - bits)).astype(dtype), tmp_path / f"a.{form}"
    path.write_bytes(imagecodecs.jpeg2k_encode(values, 0, codecformat=form, bitspersample=bits))
    np.testing.assert_array_equal(read_channels(path)[..., 0], values)
