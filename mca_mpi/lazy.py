"""Names that are imported only when they are asked for."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def exports(package: str, homes: Mapping[str, str]) -> tuple[list[str], Callable, Callable]:
    """A package's `__all__`, `__getattr__` and `__dir__`. `homes` has the module of each name."""

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = import_module(homes[name], package)
        return home if home.__name__ == f"{package}.{name}" else getattr(home, name)

    return list(homes), attribute, lambda: list(homes)
