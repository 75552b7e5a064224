"""Maximal Causes Analysis and sparse non-negative PCA by EM, on a laptop or over MPI."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"
__all__ = ["EMPCA", "MCA", "InputError", "analysis"]

# Loaded on first use: 64 ranks must not each import scikit-learn to run the command line.
_HOMES = {"MCA": "mca.estimator", "EMPCA": "pca.estimator", "InputError": "errors"}


def __getattr__(name: str) -> Any:
    if name == "analysis":
        return import_module(".analysis", __name__)
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
