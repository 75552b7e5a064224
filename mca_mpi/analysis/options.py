"""What a report measures. Imports nothing heavy, since `--help` needs it."""

import math
from dataclasses import dataclass, fields

from mca_mpi.errors import InputError
from mca_mpi.mca.settings import SettingError, Settings

LINEAR_MODELS = {"ica": "ICA", "sparse": "Sparse coding"}


@dataclass(frozen=True)
class ReportOptions:
    """Each field is the flag of the same name."""

    reverse_correlation: int = 20_000
    probe: bool = True
    aperture: float = 3.0
    figures: bool = True
    linear: bool = False
    linear_models: tuple[str, ...] = tuple(LINEAR_MODELS)
    linear_patches: int = 100_000
    linear_components: int | None = None
    linear_seeds: int = 1
    linear_penalty: float = 2.0
    linear_passes: int | None = None
    compare_selection: str = "greedy"
    compare_candidates: int = 12
    compare_max_active: int = 4

    def __post_init__(self) -> None:
        least = {"reverse_correlation": 0, "linear_patches": 2}
        for field in fields(self):
            value, flag = getattr(self, field.name), "--" + field.name.replace("_", "-")
            if type(value) is int and value < least.get(field.name, 1):
                raise InputError(f"{flag} must be at least {least.get(field.name, 1)}, not {value}")
        if not self.aperture >= 0.1:
            raise InputError(f"--aperture must be at least 0.1, not {self.aperture}")
        if not 0 < self.linear_penalty < math.inf:
            raise InputError(f"--linear-penalty must be positive, not {self.linear_penalty}")
        for name in self.linear_models:
            if name not in LINEAR_MODELS:
                raise InputError(f"--linear-models takes {', '.join(LINEAR_MODELS)}, not {name!r}")
        self.common_settings()

    def common_settings(self) -> Settings:
        """The inference setting under which runs are compared."""
        try:
            return Settings(
                n_units=self.compare_candidates,
                n_candidates=self.compare_candidates,
                max_active=min(self.compare_max_active, self.compare_candidates),
                selection=self.compare_selection,
            )
        except SettingError as error:
            flags = {
                "n_candidates": "--compare-candidates",
                "max_active": "--compare-max-active",
                "selection": "--compare-selection",
            }
            raise InputError(error.worded(flags)) from None
