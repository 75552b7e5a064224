"""Pairing the rows or columns of two inputs by their names."""

import re
from collections import Counter
from collections.abc import Sequence

from mca_mpi.data.files import some
from mca_mpi.errors import InputError

_SUBSTITUTION = re.compile(r"([CT])>([ACGT])[ _:.,-]([ACGT])\1([ACGT])")
_MUTATION = re.compile(
    r"([NTUBQ]:)?[ACGT]{1,2}\[[CT]>[ACGT]\][ACGT]{1,2}|[ACGT]{2}>[ACGT]{2}|\d:(Del|Ins):[CTRM]:\d"
)


def spelling(name: str) -> str:
    """One form for names that differ only by convention: `C>A ACG` is `A[C>A]G`, 400.0 is 400."""
    if found := _SUBSTITUTION.fullmatch(name):
        return "{2}[{0}>{1}]{3}".format(*found.groups())
    return name.rstrip("0").rstrip(".") if re.fullmatch(r"\d+\.\d+", name) else name


def are_mutation_types(names: Sequence[str] | None) -> bool:
    """Substitutions in their context, doublets or indels, as a catalogue's rows name them."""
    return bool(names) and all(_MUTATION.fullmatch(spelling(name)) for name in names or ())


def are_numbers(names: Sequence[str]) -> bool:
    """Whether they only count, as pandas and R do where there are no names."""
    return any(all(it == str(at) for at, it in enumerate(names, first)) for first in (0, 1))


def order_by_name(
    found: Sequence[str] | None, wanted: Sequence[str] | None, source: object, other: str
) -> list[int] | None:
    """Where each `wanted` name is in `found`. None if in the same order, or if either has none."""
    if not found or not wanted or tuple(found) == tuple(wanted):
        return None
    if Counter(found) != Counter(wanted) and (are_numbers(found) or are_numbers(wanted)):
        return None
    ours, theirs = Counter(map(spelling, found)), Counter(map(spelling, wanted))
    faults = {
        f"lacks {{}}, which {other} has": theirs - ours,
        f"has {{}}, which {other} lacks": ours - theirs,
        f"has another order than {other}, and {{}} more than once": ours - Counter({*found}),
    }
    for fault, names in faults.items():
        if names:
            listed = some(list(map(repr, names)))
            raise InputError(
                f"{source} cannot be matched by name: it {fault.format(listed)}. "
                f"Its names are {some(list(map(repr, found)))}"
            )
    return places_by_name(found, wanted, source, other)


def places_by_name(
    found: Sequence[str], wanted: Sequence[str], source: object, other: str
) -> list[int]:
    """Where each `wanted` name is in `found`, which may hold further ones."""
    if tuple(found) == tuple(wanted):
        return list(range(len(found)))
    places = {spelling(name): at for at, name in enumerate(found)}
    counts = Counter(map(spelling, found))
    if absent := [repr(name) for name in wanted if spelling(name) not in places]:
        raise InputError(
            f"{source} lacks {some(absent)}, which {other} has. "
            f"Its names are {some(list(map(repr, found)), 10)}"
        )
    if repeated := [repr(name) for name in dict.fromkeys(wanted) if counts[spelling(name)] > 1]:
        raise InputError(f"{source} has {some(repeated)} more than once, so it cannot be matched")
    return [places[spelling(name)] for name in wanted]
