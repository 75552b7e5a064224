"""What priors, rules and noises share: a name, and parameters that can be stored and held fixed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from mca_mpi.parts.names import KNOWN


@dataclass(frozen=True)
class Part:
    """A frozen dataclass whose fields are its parameters: numbers or arrays.

    A field's name is also its dataset in `model.h5`, its word for `--freeze`, and, with an
    underscore, an attribute of the fitted estimator.

    Attributes
    ----------
    name : str
        What options and files call the part. A class that sets it becomes known under it.
    """

    name: ClassVar[str]
    option: ClassVar[str]
    when_absent: ClassVar[Mapping[str, float | None]] = {}
    """What an estimator and a report show for these parameters under another part."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            taken = KNOWN[cls.option].get(cls.name, cls)
            if not cls.is_built_in() and (isinstance(taken, str) or taken.is_built_in()):
                raise TypeError(f"the name {cls.name!r} is that of a part of mca_mpi")
            KNOWN[cls.option][cls.name] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("mca_mpi.")

    @classmethod
    def parameters(cls) -> tuple[str, ...]:
        return tuple(field.name for field in fields(cls))

    def stored(self) -> dict[str, np.ndarray | float]:
        return {name: getattr(self, name) for name in self.parameters()}

    @classmethod
    def restored(cls, values: Mapping[str, ArrayLike], shape: tuple[int, ...]) -> Self:
        arrays = {name: real_numbers(name, values[name]) for name in cls.parameters()}
        return cls(**arrays).checked(*shape)

    def checked(self, n_units: int, n_features: int) -> Self:
        """Parameters from a file or a user, which arrive as finite arrays, in their usual form.

        Raises
        ------
        ValueError
            If one is out of range. The message names it.
        """
        return self

    def keeping(self, old: Self, frozen: Collection[str]) -> Self:
        return replace(self, **{name: it for name, it in old.stored().items() if name in frozen})


def real_numbers(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "fiub" or not (np.abs(array.astype(float)) < 3e38).all():
        raise ValueError(f"{name} must hold finite real numbers")
    return array
