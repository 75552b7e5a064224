"""TIFF of any depth and any number of planes, through tifffile."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mca_mpi.data.files import quiet_logger
from mca_mpi.data.images.pages import LUT_NOTE, Pages, is_display_lut, upright, upright_shape
from mca_mpi.data.limits import check_image_size
from mca_mpi.errors import InputError

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

SUFFIXES = (".tif", ".tiff", ".btf", ".stk", ".lsm")
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6
_BANDS = {_RGB: "RGB", _YCBCR: "RGB", _PALETTE: "RGB", _CMYK: "CMYK"}
_JPEG = (6, 7)
_ORIENTATION, _PHOTOMETRIC = 274, 262
_BESIDE_A_SLIDE = ("Thumbnail", "Label", "Macro", "Map")
_OF_MICROSCOPES = {"imagej", "stk", "ome", "lsm", "nih", "fluoview", "micromanager", "metaseries"}


class _Plane(NamedTuple):
    page: TiffPage
    kind: int
    """What its samples mean."""
    repeat: int
    """Of a stack that lies behind one page's header."""
    depth: int
    """In a volume."""
    samples: slice


def _palette(page: TiffPage) -> np.ndarray:
    if page.colormap is None:
        raise ValueError("its palette is missing")
    return page.colormap.T


def _kind(page: TiffPage, of_microscope: bool) -> int:
    """The photometric tag, unless that says only how a program showed the values."""
    kind = page.photometric if _PHOTOMETRIC in page.tags else _BLACK_IS_ZERO
    if kind == _PALETTE:
        shown = of_microscope or page.bitspersample > 8 or is_display_lut(_palette(page) >> 8)
    else:  # ImageJ's inverting LUT, and the detectors of a Zeiss microscope
        shown = page.parent.is_imagej if kind == _WHITE_IS_ZERO else page.parent.is_lsm
    return _BLACK_IS_ZERO if shown else kind


def _colours(pixels: np.ndarray, page: TiffPage, kind: int, path: Path) -> np.ndarray:
    """Samples (H, W, S) as grey or RGB."""
    if kind == _PALETTE:
        palette = _palette(page)
        if not (palette % 257).any() or not (palette % 256).any():  # 8-bit colours, stretched
            palette = (palette >> 8).astype(np.uint8)
        return palette[pixels[..., 0].astype(np.uint16)]
    white = 2**page.bitspersample - 1 if pixels.dtype.kind == "u" else 1
    if pixels.dtype == bool:
        pixels, white = pixels * np.uint8(255), 255
    if kind == _BLACK_IS_ZERO:
        return pixels[..., :1]
    if kind == _WHITE_IS_ZERO:
        return white - pixels[..., :1]
    if kind == _RGB or (kind == _YCBCR and page.compression in _JPEG):
        return pixels[..., :3]
    if kind == _CMYK:
        light = (white - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(white))
        return (light if pixels.dtype.kind == "f" else np.rint(light)).astype(pixels.dtype)
    if kind == _YCBCR and page.bitspersample == 8:
        from PIL import Image

        picture = Image.frombytes("YCbCr", pixels.shape[1::-1], pixels[..., :3].tobytes())
        return np.asarray(picture.convert("RGB"))
    raise InputError(
        f"{path} is in the colour space {getattr(kind, 'name', kind)}: save it as grey or RGB"
    )


def _check(page: TiffPage, kind: int, path: Path, file_size: int) -> None:
    check_image_size(path, page.imagelength * page.imagedepth, page.imagewidth)
    if page.dtype is None or page.dtype.kind not in "buif":
        raise InputError(f"{path} holds complex numbers or an unknown type: save real numbers")
    if page.samplesperpixel < len(_BANDS.get(kind, "L")) and kind != _PALETTE:
        raise ValueError("it has too few channels for its colour space")
    pieces = zip(page.dataoffsets, page.databytecounts, strict=True)
    if max(start + count for start, count in pieces) > file_size:
        raise ValueError("its pixels reach beyond the end of the file")


def _series(file: TiffFile) -> list[TiffPageSeries]:
    """Left out where they would open a whole set of files. Such formats flag their levels."""
    return [] if file.flags & {"ome", "micromanager"} else file.series


def _pages(file: TiffFile) -> list[TiffPage]:
    """Pyramid levels, masks, and a slide's thumbnail and label are not images of their own."""
    aside = [level for series in _series(file) for level in series.levels[1:]]
    aside += [it for it in _series(file)[1:] if it.name in _BESIDE_A_SLIDE and it.kind != "shaped"]
    offsets, pages = {page.offset for series in aside for page in series if page}, []
    for page in (page.aspage() for page in file.pages):
        inner = (other.aspage() for other in page.pages or ())
        pages += [page, *(other for other in inner if other.imagewidth >= page.imagewidth)]
    return [
        it for it in pages if not (it.offset in offsets or it.is_reduced or it.is_mask)
    ] or pages


def _repeats(file: TiffFile, pages: list[TiffPage], path: Path) -> dict[TiffPage, int]:
    """How many images lie behind a page's header, where more than one do."""
    sizes = {it.keyframe.offset: it.size for it in _series(file) if it.is_truncated}
    found = {}
    for page in pages:
        # tifffile's series pass over a second stack of this kind, which it writes itself.
        if '"truncated": true' in (description := page.shaped_description or ""):
            sizes[page.offset] = math.prod(json.loads(description)["shape"])
        if (count := sizes.get(page.offset, 0) // max(page.size, 1)) > 1:
            if not page.is_final:
                raise InputError(f"{path} is a compressed stack with one header: save it as pages")
            if page.dataoffsets[0] + count * page.nbytes > file.filehandle.size:
                raise ValueError("its last planes reach beyond the end of the file")
            found[page] = count
    return found


def _planes(page: TiffPage, kind: int, repeats: int) -> Iterator[_Plane]:
    """Grey samples are images of their own, unless the second is alpha."""
    count = page.samplesperpixel
    has_alpha = count == 2 and bool({1, 2} & set(page.extrasamples))
    apart = kind in (_BLACK_IS_ZERO, _WHITE_IS_ZERO) and not has_alpha
    samples = [slice(k, k + 1) for k in range(count)] if apart else [slice(0, count)]
    for place in product(range(repeats), range(page.imagedepth), samples):
        yield _Plane(page, kind, *place)


def _channel_warning(plane: _Plane) -> str:
    """tifffile tags any three or four frames as colour, and then stores them one after another."""
    count, page = plane.samples.stop - plane.samples.start, plane.page
    unnamed = count > 4 or (count == 4 and not {1, 2} & set(page.extrasamples))
    if plane.kind != _RGB or not (page.planarconfig == 2 or unnamed):
        return ""
    rest = f", and the other {count - 3} dropped" * (count > 3)
    return f"has {count} planes tagged as colour: 3 are blended to grey{rest}"


def _bands(plane: _Plane) -> str:
    return _BANDS.get(plane.kind, "L").ljust(plane.samples.stop - plane.samples.start, "A")


@contextmanager
def open_pages(path: Path) -> Iterator[Pages]:
    import tifffile

    with quiet_logger("tifffile") as log, tifffile.TiffFile(path) as file:
        pages = _pages(file)
        # tifffile only logs a broken chain of pages, and would return the first few.
        for message in (record.getMessage() for record in log):
            if "TiffPages" in message:
                raise ValueError(message.rpartition("> ")[2])
        if not pages:
            raise ValueError("it holds no image")
        repeats, of_microscope = _repeats(file, pages, path), bool(file.flags & _OF_MICROSCOPES)
        planes: list[_Plane] = []
        for page in pages:
            kind = _kind(page, of_microscope)
            _check(page, kind, path, file.filehandle.size)
            planes += _planes(page, kind, repeats.get(page, 1))
        promised = (file.imagej_metadata or {}).get("images", 1)
        if sum(len(_bands(plane)) for plane in planes) < promised:
            raise ValueError(f"it holds {len(planes)} of its {promised} ImageJ images")

        @lru_cache(1)
        def decoded(page: TiffPage, repeat: int) -> np.ndarray:
            if not repeat:
                return page.asarray(squeeze=False, maxworkers=1)
            dtype, start = file.byteorder + np.dtype(page.dtype).char, page.dataoffsets[0]
            values = file.filehandle.read_array(dtype, page.size, start + repeat * page.nbytes)
            return values.reshape(page.shaped)

        def samples(index: int) -> np.ndarray:
            page, _, repeat, depth, wanted = planes[index]
            layers = decoded(page, repeat)[:, depth]  # (separate samples, H, W, joined samples)
            pixels = np.moveaxis(layers, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
            return upright(pixels[..., wanted], page.tags.valueof(_ORIENTATION))

        def converted(index: int) -> np.ndarray:
            return _colours(samples(index), *planes[index][:2], path)

        def stored(index: int) -> np.ndarray:
            as_shown = _bands(planes[index]) in ("L", "RGB")
            return converted(index) if as_shown else samples(index)

        shapes = [
            upright_shape(page.imagelength, page.imagewidth, page.tags.valueof(_ORIENTATION))
            for page, *_ in planes
        ]
        note = LUT_NOTE * any(it.page.photometric == _PALETTE != it.kind for it in planes)
        bands, warning = list(map(_bands, planes)), max(map(_channel_warning, planes))
        yield Pages(shapes, bands, stored, converted, channel_warning=warning, note=note)
