"""Columns of numbers that name or place their rows, and measure nothing."""

import re
from itertools import takewhile

import numpy as np

from mca_mpi.data.tables.cells import is_text

_THINGS = "gene|entrez|probe|probeset|feature|cell|sample|subject|patient|participant|row|record"
_ID = re.compile(
    r"|#|unnamed: 0|\.\.\.1|index|idx|row\.?names?|no\.?|nr\.?|id|[\w .]+[ _.-]id|id[ _.-]\w+|"
    r"name|barcode|accession|(?:gene[ _.]?)?symbol|"
    rf"(?:{_THINGS}|user|item|tax)+[ _.-]?(?:id|no\.?|nr\.?|number|name)?",
    re.IGNORECASE,
)
_INDEX = re.compile(r"|X(\.\d+)?|Unnamed: 0(\.\d+)?|\.\.\.\d+")
_CHROMOSOME = re.compile(r"chr|chrom|chromosome|seqnames?|contig|scaffold", re.IGNORECASE)
_PLACE = re.compile(r"(chrom|tx|gene)?[ _.]?(start|end|stop|pos|position)", re.IGNORECASE)
_EXTENT = re.compile(r"length|width|strand", re.IGNORECASE)
_OTHER = re.compile(
    r"lat|latitude|lon|lng|longitude|easting|northing|[xyz][ _.]?(coord|pos)\w*|date|timestamp|"
    r"zip|(zip|post)[ _]?code|labels?|class|target|batch|plate|well",
    re.IGNORECASE,
)
_REMARK = re.compile(r"desc|descriptions?|(gene[ _.]?)?(name|symbol)|(comment|note|remark)s?", re.I)
_LEAST_ROWS = 10


def names_rows(heading: str) -> bool:
    return bool(_ID.fullmatch(heading.strip("# ")))


def is_index(heading: str) -> bool:
    """Whether R or pandas heads row numbers so, perhaps after reading its own table again."""
    return bool(_INDEX.fullmatch(heading))


def naming_columns(labels: list[tuple[str, ...]], headings: list[str]) -> range:
    """Of some columns of labels, the first few that tell the rows apart as well as all do.

    Row numbers count only if the others leave the rows mostly alike, as groups do.
    """

    def distinct(columns: range) -> int:
        return len({row[columns.start : columns.stop] for row in labels})

    def are_row_numbers(at: int) -> bool:
        cells = {row[at] for row in labels}
        return not any(map(is_text, cells)) and ("1" in cells or is_index(headings[at]))

    width = len(headings)
    first = len(list(takewhile(are_row_numbers, range(width))))
    first *= 2 * distinct(range(first, width)) > max(len(labels), 2)
    return max((range(first, stop + 1) for stop in range(first, width)), key=distinct)


def is_remark(heading: str) -> bool:
    return bool(_REMARK.fullmatch(heading))


def genome_columns(headings: list[str]) -> set[int]:
    """Those that place a gene or a peak on a chromosome, as featureCounts and BED have them."""
    chromosome, place, extent = (
        {at for at, heading in enumerate(headings) if kind.fullmatch(heading.strip("# "))}
        for kind in (_CHROMOSOME, _PLACE, _EXTENT)
    )
    return chromosome | place | extent if chromosome and place else set()


def is_axis(values: np.ndarray) -> bool:
    """Whether they rise or fall in steps that change only slowly, which sorted data does not."""
    steps = np.diff(values)
    smooth = np.abs(np.diff(steps)) < 0.2 * np.abs(steps[1:])
    return len(steps) > 1 and abs(np.sign(steps).sum()) == len(steps) and smooth.mean() > 0.7


def _is_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _pattern(values: np.ndarray, column: int) -> str | None:
    """What shows that a column was not measured."""
    own = values[:, column]
    levels, steps = np.unique(own), np.diff(own)
    if len(own) < _LEAST_ROWS or len(levels) < 3 or not np.isfinite(own).all():
        return None
    if is_axis(own):
        return "counts the rows" if (steps == 1).all() else "runs in regular steps"
    kinds, counts = np.unique(np.round(steps / np.ptp(own), 6), return_counts=True)
    if len(kinds) == 2 and 2 <= counts.min() <= len(steps) / 3:
        return "runs through a grid, or through groups"
    if len(levels) < len(own) or not _is_whole(own):
        return None
    if (steps > 0).all():
        return "holds rising whole numbers"
    others = np.nan_to_num(np.delete(values[:1000], column, axis=1))
    apart = np.median(np.abs(own)) > 10 * np.median(np.abs(others), axis=0).max()
    alone = column == 0 and not any(map(_is_whole, others.T))
    is_permutation = np.ptp(own) == len(own) - 1
    return "never repeats a whole number" if apart or alone or is_permutation else None


def likely_identifiers(values: np.ndarray, headings: list[str]) -> dict[int, str]:
    """The columns of (N, D) that may be identifiers or coordinates, and why."""
    width = values.shape[1]
    if width < 2:
        return {}
    ends = sorted({*range(width)[:5], *range(width)[-2:]})  # where tables keep them
    with np.errstate(all="ignore"):
        found = {column: why for column in ends if (why := _pattern(values, column))}
    if len(found) == len(ends):  # then the data itself is like that
        found = {}
    for column in ends if headings else ():  # further in, such a heading is a gene or a word
        heading = headings[column]
        is_id = (heading and names_rows(heading)) or _PLACE.fullmatch(heading)
        if _OTHER.fullmatch(heading) or (is_id and _is_whole(values[:, column])):
            found.setdefault(column, "has such a heading")
    return dict(sorted(found.items()))
