"""Pairing the rows or columns of two inputs by their names."""

from collections import Counter
from collections.abc import Sequence

from mca_mpi.data.files import some
from mca_mpi.errors import InputError


def _are_numbers(names: Sequence[str]) -> bool:
    """Whether they only count, as pandas and R do where there are no names."""
    return any(all(it == str(at) for at, it in enumerate(names, first)) for first in (0, 1))


def order_by_name(
    found: Sequence[str] | None, wanted: Sequence[str] | None, source: object, other: str
) -> list[int] | None:
    """Where each `wanted` name is in `found`. None if in the same order, or if either has none."""
    if not found or not wanted or tuple(found) == tuple(wanted):
        return None
    ours, theirs = Counter(found), Counter(wanted)
    if ours != theirs and (_are_numbers(found) or _are_numbers(wanted)):
        return None
    faults = {
        f"lacks {{}}, which {other} has": theirs - ours,
        f"has {{}}, which {other} lacks": ours - theirs,
        f"has another order than {other}, and {{}} more than once": ours - Counter({*found}),
    }
    for fault, names in faults.items():
        if names:
            listed = some(list(map(repr, names)))
            raise InputError(f"{source} cannot be matched by name: it {fault.format(listed)}")
    places = {name: at for at, name in enumerate(found)}
    return [places[name] for name in wanted]
