"""Names that are imported only when they are asked for."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def exports(package: str, homes: Mapping[str, str]) -> tuple[list[str], Callable, Callable]:
    """A package's `__all__`, `__getattr__` and `__dir__`. `homes` has the module of each name."""

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = import_module(homes[name], package)
        return home if home.__name__ == f"{package}.{name}" else getattr(home, name)

    return list(homes), attribute, lambda: list(homes)


class MovedModules:
    """An importer of modules by the paths that they had in a release, which pickles hold too."""

    def __init__(self, homes: Mapping[str, str]) -> None:
        self._homes = homes

    def find_spec(self: Any, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._homes else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make an empty one, which `exec_module` replaces."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._homes[module.__name__])
