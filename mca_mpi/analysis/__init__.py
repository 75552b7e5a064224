"""Receptive fields, their shapes, figures and the report."""

from importlib import import_module
from typing import Any

# Loaded on first use: a run imports `picture` alone, and must not pay for the rest.
_HOMES = {
    "DogFit": "dog",
    "GaborFit": "gabor",
    "all_bars_found": "recovery",
    "fit_dog": "dog",
    "fit_gabor": "gabor",
    "match": "recovery",
    "receptive_fields": "receptive",
    "write_fields": "picture",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
