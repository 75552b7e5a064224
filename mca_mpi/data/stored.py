"""What each of the package's HDF5 files says of itself and of its data.

It stands here and not in `store` because a patch set is also an input.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mca_mpi import __version__
from mca_mpi.data.dataset import Description, Layout
from mca_mpi.data.options import DataOptions, Normalisation, Preprocessing
from mca_mpi.errors import InputError
from mca_mpi.options import Option, Options, flag

if TYPE_CHECKING:
    from h5py import File


@dataclass(frozen=True)
class Format:
    """A file gets the oldest version that has every option in use, so none is ever misread."""

    kind: str
    options: tuple[type[Options], ...] = ()
    """Those that give its contents their meaning, beside the data's."""
    least_version: int = 1
    """Raise it for a change that older releases would misread in every file."""

    def _declared(self) -> list[Option]:
        owners: tuple[type[Options], ...] = (Preprocessing, DataOptions, *self.options)
        return [option for owner in owners for option in owner.declared()]

    def versions(self) -> dict[str, int]:
        """Each option, and the version that brings it."""
        return {option.name: option.since for option in self._declared()}

    def write_header(
        self,
        file: "File",
        config: Mapping[str, object],
        about: Description | None,
        **attributes: object,
    ) -> None:
        used = dict(config)
        if about is not None:
            used |= (about.preprocessing or {}) | (about.normalisation or {})
            used |= {"rows": about.layout.rows} if about.layout.rows else {}
        needed = [
            max(it.since, it.kind.since(used[it.name]))
            for it in self._declared()
            if it.name in used
        ]
        file.attrs.update(kind=self.kind, format_version=max([self.least_version, *needed]))
        file.attrs.update(package_version=__version__, config=json.dumps(config), **attributes)
        if about is not None:
            layout: dict[str, object] = {"shape": about.layout.shape, "on_off": about.layout.on_off}
            if about.layout.rows:
                layout |= {"rows": about.layout.rows, "scene": about.layout.scene}
            file.attrs["layout"] = json.dumps(layout)
            file.attrs["preprocessing"] = json.dumps(about.preprocessing)
            if about.normalisation:
                file.attrs["normalisation"] = json.dumps(about.normalisation)
            write_texts(file, "feature_names", about.feature_names)

    def check_version(self, file: "File", path: object) -> None:
        version = int(file.attrs["format_version"])
        if version > (newest := max(self.least_version, *self.versions().values())):
            raise InputError(
                f"{path} has format version {version}, and this mca-mpi reads up to {newest}: "
                "upgrade mca-mpi"
            )


def refuse_unknown(stored: Iterable[str], known: Iterable[str], path: object) -> None:
    """An option that is dropped would silently give another model, or other rows."""
    if unknown := ", ".join(map(flag, sorted({*stored} - {*known}))):
        raise InputError(f"{path} was made with {unknown}, which this mca-mpi lacks: upgrade it")


def write_texts(file: "File", name: str, texts: Sequence[str] | None) -> None:
    import h5py

    if texts:  # a file's name need not be valid UTF-8
        encoded = [text.encode("utf-8", "backslashreplace") for text in texts]
        file.create_dataset(name, data=encoded, dtype=h5py.string_dtype())


def read_texts(file: "File", name: str) -> tuple[str, ...] | None:
    return tuple(file[name].asstr()[()]) if name in file else None


def read_description(file: "File", path: object) -> Description:
    layout, steps = (json.loads(file.attrs[name]) for name in ("layout", "preprocessing"))
    refuse_unknown(steps or (), (option.name for option in Preprocessing.declared()), path)
    counts = json.loads(file.attrs.get("normalisation", "null"))
    refuse_unknown(counts or (), (option.name for option in Normalisation.declared()), path)
    shape, scene = (layout.get(key) and tuple(layout[key]) for key in ("shape", "scene"))
    drawn = Layout(shape, layout["on_off"], layout.get("rows"), scene)
    return Description(drawn, steps, read_texts(file, "feature_names"), counts)
