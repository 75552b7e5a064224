from itertools import product

import pytest

from mca_mpi.data.text import decode
from mca_mpi.errors import InputError

NAMES = [
    "",
    "a,b",
    "µ,€,é",
    "µm,°C,±",
    "Größe,Höhe",
    "名前,値",
    "α,β",
    "“a”,–b,c…",
    "ÄÖÜ,ßß,ÿ",
    "a−",
]
NUMBERS = ["1\n2\n", "1,2,3\n4,5,6", "1.5;-2\n" * 900, "1 2 3\n\x1a", "# coding: latin-1\n1,2\n"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_names_survive_wherever_they_stand(encoding):
    for names, numbers, end in product(NAMES, NUMBERS, ["", "\n"]):
        for text in (f"{names}\n{numbers}{end}", f"{numbers}\n{names}{end}"):
            if text.encode(encoding, "replace").decode(encoding) == text:
                assert decode(text.encode(encoding), "t").read() == text


def test_a_byte_that_windows_leaves_unassigned_spoils_only_itself():
    assert decode(b"gar\x8don,\xb5\r\n1,2", "t").read() == "gar\ufffdon,µ\n1,2"


def test_a_mark_of_utf_8_never_becomes_part_of_a_cell():
    for encoding in (None, "utf-8", "cp1252"):
        assert decode(b"\xef\xbb\xbf,a\n", "t", encoding).read() == ",a\n"
    assert decode(b"\xef\xbb\xbf,\xb5\n", "t").read() == ",µ\n"


def test_what_is_not_text_is_refused():
    with pytest.raises(InputError, match="t is not in a format"):
        decode(b"RIFF\x24\x08\0\0\0\0\0\0WAVE", "t")
