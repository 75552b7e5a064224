"""From the names that the user gave to a list of image files, in an order that never varies."""

import glob
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mca_mpi.data.files import first_bytes, reading, split_name
from mca_mpi.data.images import pixels as images
from mca_mpi.data.matrices import containers, market
from mca_mpi.data.text import open_text
from mca_mpi.errors import InputError

DEMO_PHOTOGRAPHS = ("grass", "gravel", "camera", "chelsea", "coffee", "astronaut")
_LIST_SUFFIXES = (".lst", ".list")
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")
_RUN_FILES = {"model.h5", "model.previous.h5", "model.damaged.h5", "basis.png", "run.log"}
_OF_CUBES = {"causes.png", "maps.tif"}
_RUN_FILES |= {"points.h5", "fields.csv", "amplitudes.csv", *_OF_CUBES}
_PCA_FILES = {"pca.h5", "loadings.png", "path.png", *_OF_CUBES}
_PCA_FILES |= {f"{name}.csv" for name in ("loadings", "scores", "variance", "path")}
_RESULTS = {
    "model.h5": _RUN_FILES,
    "model.previous.h5": _RUN_FILES,
    "pca.h5": _PCA_FILES,
    "report.html": {"figures"},
}
"""What the commands write beside each of these files."""


@dataclass(frozen=True)
class Source:
    """An image file, or an array of images in a file or in memory."""

    path: Path
    stack: bool = False
    array: str | None = None
    values: np.ndarray | None = field(default=None, compare=False)
    """The array, if it is in memory. `path` is then only its name in messages."""


@dataclass
class Listing:
    sources: list[Source] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)
    lists: list[Path] = field(default_factory=list)
    """The list files that were read."""
    n_excluded: int = 0
    unmatched_patterns: list[str] = field(default_factory=list)
    """Those of `--exclude` that matched nothing."""


def demo_photographs() -> list[str]:
    """The photographs that ship inside scikit-image, found without importing it."""
    package = find_spec("skimage")
    folder = Path(package.origin or "").parent / "data" if package else Path("skimage")
    paths = [folder / f"{name}.png" for name in DEMO_PHOTOGRAPHS]
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"the demo needs {path.name} from scikit-image, which is not in {folder}: "
                "run `pip install scikit-image`, or name your own images"
            )
    return list(map(str, paths))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """A list file's entries, with their line numbers."""
    with reading(path), open_text(path) as stream:
        for number, line in enumerate(stream, 1):
            if (entry := line.strip().strip('"')) and not entry.startswith("#"):
                yield number, entry


def _locate(entry: str, list_file: Path) -> str | None:
    """A list's entry: beside the list, or else in the working folder."""
    as_on_disk = os.fsdecode(entry.encode())  # differs in an ASCII locale, as batch jobs may have
    for text in (os.path.expanduser(entry), entry.replace("\\", "/"), as_on_disk):
        for place in (os.path.join(list_file.parent, text), text):
            if os.path.exists(split_name(place)[0]):
                return place
    return None


def _is_list(path: Path) -> bool:
    if path.suffix.lower() in _LIST_SUFFIXES:
        return True
    if path.suffix.lower() not in (".txt", "") or containers.container_format(path):
        return False
    _, first = next(_lines(path), (0, ""))
    if re.fullmatch(r"[^,;\t]+", first) and Path(first).suffix.lower() in images.SUFFIXES:
        return True
    return 0 < len(first) < 1000 and not first.isdigit() and _locate(first, path) is not None


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in images.SUFFIXES or first_bytes(path).startswith(_IMAGE_SIGNATURES)


def _matches(text: str) -> list[str]:
    """A pattern that no shell has expanded, as in a config file."""
    if os.path.lexists(split_name(text)[0]):
        return []
    return sorted(glob.glob(os.path.expanduser(text), recursive=True), key=_order)


def names_images(text: str) -> bool:
    """Whether an input is a folder, an image, a pattern or a list of them, and not a matrix."""
    if not text:
        raise InputError("an input's name is empty")
    path, _ = split_name(text)
    if os.path.isdir(path):
        return market.matrix_in(path) is None
    return bool(_matches(text)) or _is_image(path) or _is_list(path)


def is_result(path: Path) -> bool:
    """The pictures of an earlier command must not become the data of the next."""
    marks = (mark for mark, names in _RESULTS.items() if path.name in names)
    return any(os.path.exists(path.parent / mark) for mark in marks)


def _order(name: str) -> tuple[str, str]:
    # macOS stores accents apart from their letters; other systems do not.
    return unicodedata.normalize("NFC", name), name


class _Search:
    def __init__(self, exclude: Sequence[str], stacks: bool) -> None:
        self.found, self.stacks = Listing(), stacks
        self.seen: set[tuple[str, str | None]] = set()
        self.used: dict[str, bool] = {}
        for pattern in exclude:
            if pattern.startswith("@"):
                self.found.lists.append(path := Path(pattern[1:]))
                self.used |= {line: False for _, line in _lines(path)}
            else:
                self.used[pattern] = False

    def _excluded(self, path: Path) -> bool:
        whole = _order(os.path.abspath(path))[0].lower()
        for pattern in self.used:
            text = _order(os.path.normpath(pattern.replace("\\", "/")))[0].lower()
            for name in (whole, os.path.splitext(whole)[0]):
                exact = name.endswith("/" + text) or name == os.path.abspath(text).lower()
                tail = "/".join(name.split("/")[-1 - text.count("/") :])
                if exact or fnmatchcase(tail, text):
                    self.used[pattern] = True
                    self.found.n_excluded += 1
                    return True
        return False

    def _wanted(self, path: Path, array: str | None = None) -> bool:
        """Each real file counts once, which also ends a loop of links."""
        identity = (os.path.realpath(path), array)
        new = identity not in self.seen
        self.seen.add(identity)
        return new and not self._excluded(path)

    def add(self, text: str) -> None:
        if matches := _matches(text):
            for match in matches:
                self._add_found(Path(match))
            return
        path, array = split_name(text)
        if not self._wanted(path, array):
            return
        if any(os.path.exists(path / mark) for mark in (".zgroup", ".zarray", "zarr.json")):
            raise InputError(
                f"{path} is a Zarr store, which is not read: convert AnnData with "
                "anndata.read_zarr(FOLDER).write_h5ad, or save an array with numpy.save"
            )
        if os.path.isdir(path):
            self._add_folder(path)
        elif _is_image(path):
            if array is not None:
                raise InputError(f"{path} is an image, with no named arrays: leave out ':{array}'")
            self.found.sources.append(Source(path))
        elif _is_list(path):
            self.found.lists.append(path)
            for number, entry in _lines(path):
                place = _locate(entry, path)
                if place is None:
                    raise InputError(f"{path}, line {number}: there is no file or folder {entry}")
                self.add(place)
        elif containers.container_format(path) is None:
            self.found.strays.append(path.name)  # as `folder/*` brings along
        elif self.stacks:
            self.found.sources.append(Source(path, True, array))
        else:
            raise InputError(
                f"{path} is a matrix file, which must be the only input. "
                "If it holds images, add --as-images"
            )

    def _add_folder(self, folder: Path) -> None:
        with reading(folder):
            names = sorted(os.listdir(folder), key=_order)
        for name in names:
            self._add_found(folder / name)

    def _add_found(self, path: Path) -> None:
        suffix = path.suffix.lower()
        stack = self.stacks and suffix in containers.SUFFIXES
        hidden = path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")
        results = is_result(path) or any(
            os.path.exists(path / name) for name in ("model.h5", "pca.h5")
        )
        folder = os.path.isdir(path)
        if hidden or results or not (folder or stack or suffix in images.SUFFIXES):
            self.found.strays.append(path.name)
        elif self._wanted(path):
            if folder:
                self._add_folder(path)
            else:
                self.found.sources.append(Source(path, stack))


def list_images(inputs: Sequence[str], exclude: Sequence[str], stacks: bool) -> Listing:
    """Inputs and list files keep their own order; a folder is sorted by code point."""
    search = _Search(exclude, stacks)
    for text in inputs:
        if len(inputs) > 1 and is_result(Path(text)):  # as `folder/*` brings along
            search.found.strays.append(Path(text).name)
        else:
            search.add(text)
    search.found.unmatched_patterns = [pattern for pattern, used in search.used.items() if not used]
    return search.found
