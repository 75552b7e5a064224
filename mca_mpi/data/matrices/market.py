"""Matrix Market files, through SciPy, alone or in Cell Ranger's folder."""

import codecs
import io
import re
from dataclasses import replace
from pathlib import Path

from mca_mpi.data.dataset import Notes
from mca_mpi.data.files import reading, some
from mca_mpi.data.limits import check_matrix_size, shape_text
from mca_mpi.data.matrices.arrays import Dense, Entry, Sparse, entry
from mca_mpi.data.matrices.cell_ranger import by_feature_type
from mca_mpi.data.text import open_text, unpacked
from mca_mpi.errors import InputError

BANNER = re.compile(rb"(?:\xef\xbb\xbf)?\s*%+MatrixMarket", re.IGNORECASE)
_STRAY = re.compile(rb"(?:\s*%.*)*+[-+.\s\deEnNaAiIfF]*+.")
_NAME = re.compile(r"(?!\.)(.*)matrix\.mtx(?:\.gz|\.bz2|\.xz)?", re.IGNORECASE)


def matrix_in(folder: Path) -> Path | None:
    """The counts in a folder of Cell Ranger's. GEO puts each sample's name before its files'."""
    if not folder.is_dir():
        return None
    with reading(folder):
        found = sorted(path for path in folder.iterdir() if _NAME.fullmatch(path.name))
    found = [path for path in found if any(name_files(path))]
    if len({path.name.partition(".mtx")[0] for path in found}) > 1:
        listed = some([path.name for path in found])
        raise InputError(f"{folder} holds several matrices: {listed}. Name one of them")
    return found[0] if found else None


def name_files(path: Path) -> list[Path | None]:
    """The files of cells and of features that lie beside a matrix."""
    if not (match := _NAME.fullmatch(path.name)):
        return [None, None]
    beside = {other.name.lower(): other for other in path.parent.iterdir()}
    wanted = (
        [f"{match[1].lower()}{name}{end}" for name in names for end in ("", ".gz", ".bz2", ".xz")]
        for names in (["barcodes.tsv"], ["features.tsv", "genes.tsv", "peaks.bed", "motifs.tsv"])
    )
    return [next(filter(None, map(beside.get, names)), None) for names in wanted]


def _records(path: Path) -> list[list[str]]:
    with reading(path), open_text(path) as stream:
        lines = [line for line in map(str.strip, stream) if line and not line.startswith("#")]
        if "peaks.bed" in path.name.lower():
            return [["{}:{}-{}".format(*line.split())] for line in lines]
        return [[it.strip('" ') for it in line.split("\t")][:3] for line in lines]


def list_market(path: Path) -> dict[str, Entry]:
    from scipy.io import mminfo, mmread

    with unpacked(path) as stream:
        banner, content = stream.readline().removeprefix(codecs.BOM_UTF8), stream.read()
    # SciPy would read the "integer" 1e+05, which R writes, as 1.
    kind = re.sub(rb"(unsigned-)?integer", b"real", BANNER.sub(b"", banner).lower())
    content = b"%%MatrixMarket" + kind + content
    # It would also read 1,5 as 1.
    if stray := _STRAY.match(content):
        line = content[content.rfind(b"\n", 0, stray.end()) + 1 :][:80].partition(b"\n")[0]
        raise InputError(f"{path}: {line.decode(errors='replace')!r} is no line of plain numbers")
    *shape, n_stored = mminfo(io.BytesIO(content))[:3]
    check_matrix_size(path, shape, n_stored)
    values = mmread(io.BytesIO(content))
    if not hasattr(values, "tocsr"):
        return {"": entry(Dense.of(values))}
    cells_file, features_file = name_files(path)
    if cells_file and features_file:
        cells, features = [row[0] for row in _records(cells_file)], _records(features_file)
        if shape not in ([len(features), len(cells)], [len(cells), len(features)]):
            raise InputError(
                f"{path} is {shape_text(shape)}, but {features_file.name} names {len(features):,} "
                f"features and {cells_file.name} {len(cells):,} cells"
            )
        by_cell = values.T if shape[0] == len(features) else values
        return by_feature_type(Sparse.of(by_cell), cells, features)
    if cells_file or features_file:
        absent = "features.tsv" if cells_file else "barcodes.tsv"
        raise InputError(f"{path} has {(cells_file or features_file)} beside it, but no {absent}")
    if b"%metadata_json" in content[:200]:  # Cell Ranger's, without its names
        return {"": entry(replace(Sparse.of(values.T), notes=Notes(summary="; a cell a row")))}
    return {"": entry(Sparse.of(values))}
