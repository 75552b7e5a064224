"""What every reader shares: opening a file, and turning any failure into one message."""

import logging
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mca_mpi.errors import InputError, cause

_ARRAY = "with numpy.save"
_KINDS = {
    "wav flac ogg oga opus mp3 m4a aac aif aiff au wma": (
        f"is sound: save its spectrogram, a frame a row, {_ARRAY}"
    ),
    "mp4 m4v mov avi mkv webm mpg mpeg wmv": "is a video: save its frames as TIFF or PNG",
    "czi nd2 lif oib oir vsi dv mrc dm3 dm4 dcm nii nrrd mha fits fit heic avif psd exr hdr "
    "cr2 cr3 nef arw svg eps": "is an image in a format that is not read: save it as TIFF",
    "xls xlsb ods numbers": "is a spreadsheet that is not read: save it as .xlsx or CSV",
    "parquet feather arrow orc sav dta sas7bdat sqlite db mdb accdb json jsonl xml fcs": (
        "holds records in a format that is not read: export them as CSV"
    ),
    "rds rda rdata qs": "is one of R's objects: export it with write.csv or Matrix::writeMM",
    "pt pth joblib safetensors nc cdf edf zarr": f"holds arrays: save one of them {_ARRAY}",
    "pdf doc docx odt rtf ppt pptx html htm": "is a document: copy its table to a CSV file",
    "fastq fq fasta fa bam sam cram": "holds sequences: count them first, and give the counts",
    "zip tar tgz 7z rar zst lz4": "is an archive: unpack it",
}
_ADVICE = {f".{suffix}": text for suffixes, text in _KINDS.items() for suffix in suffixes.split()}
_READ_UNPACKED = (".npy", ".h5", ".hdf5", ".h5ad", ".mat", ".xlsx", ".tif", ".tiff", ".png")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Report any failure as an InputError that names the file.

    Decoders raise nearly every kind of exception on damaged bytes, so all are caught.
    """
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"cannot read {name}: it needs more memory than there is") from error
    except Exception as error:
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            raise InputError(f"cannot read {name}: {cause(error)}") from error
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"cannot read {name}: it is damaged or truncated ({detail})") from error


def first_bytes(path: Path, count: int = 1024) -> bytes:
    """The start of an ordinary, non-empty file."""
    with reading(path):
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"{path} is a folder, where a file is needed")
        if not stat.S_ISREG(mode):  # opening a pipe could wait for ever
            raise InputError(f"{path} is a pipe or a device: save the data to a file first")
        with path.open("rb") as stream:
            head = stream.read(count)
    if not head:
        raise InputError(f"{path} is empty")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data: run `git lfs pull`")
    return head


def refuse_by_kind(path: Path) -> None:
    """For a file that could not be read. Its name is asked only then, as many an .xls is text."""
    packed = path.suffix.lower() in (".gz", ".bz2", ".xz")
    suffix = Path(path.stem if packed else path.name).suffix.lower()
    if packed and suffix in _READ_UNPACKED:
        raise InputError(f"{path} is compressed: unpack it")
    if suffix in _ADVICE:
        raise InputError(f"{path} {_ADVICE[suffix]}")


def stamp(path: Path) -> tuple[int, ...] | None:
    """What changes when a file is written to or replaced. None if it is not there."""
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def split_name(text: str) -> tuple[Path, str | None]:
    """`FILE:NAME` as its two parts. A file whose own name has a colon is taken whole."""
    text = os.path.expanduser(text)
    if not os.path.lexists(text):
        for at in reversed(range(len(text))):
            if text[at] == ":" and os.path.isfile(text[:at]):
                return Path(text[:at]), text[at + 1 :] or None
    return Path(text), None


def printable(name: str) -> str:
    """A file's name, with escapes for bytes that are not text and for control characters."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


def counted(n: int, noun: str, plural: str | None = None) -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def some(names: list[str], most: int = 5) -> str:
    """The first few of a list, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


@contextmanager
def quiet_logger(name: str) -> Iterator[list[logging.LogRecord]]:
    """Collect what a library logs, which every rank would otherwise print."""
    records: list[logging.LogRecord] = []

    def collect(record: logging.LogRecord) -> bool:
        records.append(record)
        return False

    logging.getLogger(name).addFilter(collect)
    try:
        yield records
    finally:
        logging.getLogger(name).removeFilter(collect)
