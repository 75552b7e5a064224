"""From image inputs to this rank's patches. A rank decodes only the images that it cuts from."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from mca_mpi.data import preprocess
from mca_mpi.data.copies import refuse_differing_copies
from mca_mpi.data.dataset import Dataset, Origins
from mca_mpi.data.files import counted, some
from mca_mpi.data.images.catalogue import Picture, catalogue, decode, open_source
from mca_mpi.data.images.cutting import Patches, Recut, cut_patches, deal
from mca_mpi.data.images.listing import Listing, Source, demo_photographs, list_images
from mca_mpi.data.limits import check_matrix_size, shape_text
from mca_mpi.data.matrices.containers import last_axis_warnings
from mca_mpi.data.options import Preprocessing
from mca_mpi.data.preprocess.signs import split_signs
from mca_mpi.data.request import Request
from mca_mpi.errors import InputError
from mca_mpi.parallel import on_root, together


@dataclass
class _Findings:
    """What only decoding shows. Pictures are given by their index."""

    flat: set[int] = field(default_factory=set)
    dim: set[int] = field(default_factory=set)
    depths: set[str] = field(default_factory=set)


def _cut_shard(
    pictures: list[Picture], bounds: list[int], steps: Preprocessing, out: Patches, request: Request
) -> _Findings:
    comm, options, found = request.comm, request.options, _Findings()
    span = comm.share(options.patches)
    parts = {
        index: range(max(bounds[index], span.start), min(bounds[index + 1], span.stop))
        for index in range(len(pictures))
    }
    mine = [index for index, part in parts.items() if part]
    with together(comm), ThreadPoolExecutor(request.threads) as pool:
        for source, indices in groupby(mine, lambda index: pictures[index].source):
            with open_source(source, options) as pages:
                for index in indices:
                    picture, part = pictures[index], parts[index]
                    grey, depth, is_dim = decode(picture, pages, steps)
                    found.depths.add(depth)
                    if is_dim:
                        found.dim.add(index)
                    target = out[part.start - span.start : part.stop - span.start]
                    if cut_patches(grey, part.start, options.seed, steps, target, pool):
                        target.corners[:] += (steps.margin, steps.margin + pages.filler)
                    else:
                        found.flat.add(index)
    for other in comm.allgather(found):
        found.flat |= other.flat
        found.dim |= other.dim
        found.depths |= other.depths
    return found


def _skipped(listing: Listing, n_small: int = 0, n_flat: int = 0) -> str:
    counts = (
        (len(listing.strays), "stray file", None),
        (listing.n_excluded, "excluded name", None),
        (n_small, "image smaller than a patch", "images smaller than a patch"),
        (n_flat, "flat image", None),
    )
    parts = [counted(*count) for count in counts if count[0]]
    return "; skipped " + ", ".join(parts) if parts else ""


def _converted(pictures: list[Picture]) -> str:
    coloured = sum(picture.bands[0] != "L" for picture in pictures)
    with_alpha = sum("A" in picture.bands for picture in pictures)
    text = f"; {coloured:,} in colour, blended to grey" * bool(coloured)
    return text + f"; alpha dropped from {with_alpha:,}" * bool(with_alpha)


def _usable_pictures(
    name: str, listing: Listing, steps: Preprocessing, request: Request
) -> tuple[list[Picture], int]:
    """The pictures that a window fits in, and the number of the others."""
    if not listing.sources:
        strays = f" ({some(listing.strays, 3)})" if listing.strays else ""
        raise InputError(f"no images in {name}{_skipped(listing)}{strays}")
    pictures = catalogue(listing.sources, request.options, request.comm)
    usable = [picture for picture in pictures if picture.places(steps.window)]
    if not usable:
        best = max(pictures, key=lambda picture: min(picture.height, picture.width))
        hint = ". If a stack's images lie along its last axis, add --transpose" * best.source.stack
        raise InputError(
            f"every image is smaller than a patch: --patch-size {steps.patch_size} with the "
            f"filter's margin needs {shape_text(steps.window)} pixels, and the largest, "
            f"{best.name}, has {best.height} × {best.width}{hint}"
        )
    return usable, len(pictures) - len(usable)


def _warnings(
    listing: Listing, pictures: list[Picture], found: _Findings, steps: Preprocessing, n: int
) -> list[str]:
    files: dict[str, list[str]] = {}
    for picture in pictures:
        if picture.warning and not picture.page:
            files.setdefault(picture.warning, []).append(str(picture.source.path))
    warnings = [
        f"{'each of ' * (len(names) > 1)}{some(names, 3)} {text}" for text, names in files.items()
    ]
    if listing.unmatched_patterns:
        warnings.append(f"--exclude matched nothing: {some(listing.unmatched_patterns)}")
    if found.dim:
        warnings.append(
            f"no value in {pictures[min(found.dim)].name} is above --log-offset "
            f"{steps.log_offset:g}, so the logarithm does little: lower the offset"
        )
    if len(found.depths) > 1 and steps.gain != "patch" and not steps.log_intensity:
        warnings.append(
            f"the images differ in depth ({', '.join(sorted(found.depths))}), and without "
            "--gain patch so do the scales of their patches"
        )
    places = sum(picture.places(steps.window) for picture in pictures)
    if n > places:
        warnings.append(f"the images hold {places:,} different patches, so the {n:,} repeat")
    return warnings


def find_images(inputs: Sequence[str], request: Request) -> tuple[str, Listing]:
    """Collective. What to call the images, and where they are."""
    comm, options = request.comm, request.options
    if request.arrays:
        names = [f"images[{n}]" for n in range(len(request.arrays))]
        named = zip(names if len(names) > 1 else ["images"], request.arrays, strict=True)
        return "images", Listing([Source(Path(name), True, values=it) for name, it in named])
    listing = on_root(
        comm, lambda: list_images(inputs or demo_photographs(), options.exclude, options.as_images)
    )
    refuse_differing_copies((source.path for source in listing.sources), comm)
    return some(list(inputs), 3) or "the demo photographs", listing


def load_images(inputs: Sequence[str], request: Request) -> Dataset:
    """Patches of the inputs, or of the demo photographs if there are none. Collective."""
    comm, options, steps = request.comm, request.options, request.preprocessing()
    n_total = options.patches
    check_matrix_size("--patches", (n_total, steps.n_features))
    name, listing = find_images(inputs, request)
    pictures, n_small = _usable_pictures(name, listing, steps, request)
    split, steps, span = steps.on_off, replace(steps, on_off=False), comm.share(n_total)
    rows = request.allocate("--patches", (n_total, steps.n_features), split, request.few_passes)
    out = Patches(rows, np.empty((len(span), 2), np.int32), np.empty(len(span), np.float32))
    preprocess.compile_kernel(comm)
    flat: list[str] = []
    while True:  # a flat image's share goes to the others
        bounds = deal(n_total, [picture.places(steps.window) for picture in pictures], options.seed)
        found = _cut_shard(pictures, bounds, steps, out, request)
        if not found.flat:
            break
        flat += [pictures[index].name for index in sorted(found.flat)]
        pictures = [picture for index, picture in enumerate(pictures) if index not in found.flat]
        if not pictures:
            raise InputError(f"no image yields a patch that is not flat: {some(flat)}")
    steps = preprocess.settle_gain(rows, out.peaks, steps, comm)
    image = np.searchsorted(bounds, np.arange(span.start, span.stop), "right") - 1
    names = tuple(picture.name for picture in pictures)
    origins = Origins(
        names, image.astype(np.int32), out.corners, preprocess.gains(out.peaks, steps)
    )
    signed = Recut(pictures, origins, out.peaks, steps, request) if rows is None else rows
    warnings = [f"left out, as they yield only flat patches: {some(flat)}"] if flat else []
    for first in (picture for picture in pictures if picture.source.stack and not picture.page):
        shape = (first.n_pages, first.height, first.width)
        warnings += last_axis_warnings(first.source.path, shape, options.transpose)
    n_used = int(np.count_nonzero(np.diff(bounds)))
    of_all = f"{n_used:,} of " if n_used < len(pictures) else ""
    return Dataset(
        split_signs(signed) if split else signed,
        span.start,
        n_total,
        preprocess.describe(replace(steps, on_off=split)),
        summary=f"{name}: {counted(n_total, 'patch', 'patches')} of "
        f"{shape_text(steps.shape)} pixels from {of_all}{counted(len(pictures), 'image')}"
        f"{_converted(pictures)}{_skipped(listing, n_small, len(flat))}",
        warnings=(*warnings, *_warnings(listing, pictures, found, steps, n_total)),
        origins=origins,
    )
