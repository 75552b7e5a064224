"""The parts by their names. Those of the package are imported when they are first asked for."""

from importlib import import_module
from typing import Any

from mca_mpi.options import Kind

KNOWN: dict[str, dict[str, Any]] = {
    "amplitudes": {"binary": ".binary", "graded": ".graded"},
    "combine": {"max": ".maximum", "sum": ".summed"},
    "noise_model": {
        "gaussian": ".gaussian",
        "poisson": ".poisson",
        "negative-binomial": ".negative_binomial",
    },
}
"""Under the option that chooses it, each part's class; or its module, which puts the class here."""
_IN_FORMAT_2 = ("max", "sum", "gaussian", "poisson")


def find(option: str, name: str) -> Any:
    if isinstance(module := KNOWN[option][name], str):
        import_module(module, __package__)
    return KNOWN[option][name]


def kind(option: str) -> Kind:
    """The values of the option that chooses a part: a name, or a class that has one."""
    known = KNOWN[option]
    return Kind(
        f"one of {', '.join(known)}, or a part that this program has defined",
        lambda value: value in known or value in known.values(),
        lambda value: getattr(value, "name", value),
        how={"choices": known.keys()},
        since=lambda name: 2 if name in _IN_FORMAT_2 else 3,
    )
