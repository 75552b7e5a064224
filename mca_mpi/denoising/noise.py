"""A channel's noise: how its variance depends on the light, and a scale on which it does not."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Noise:
    """A pixel whose true value is m has the variance max(gain·m + base, least)."""

    gain: float
    """What one photon adds to a pixel; 0 if the noise is constant."""
    base: float
    least: float
    kind: str = "constant"

    @classmethod
    def given(cls, level: float, gain: float, offset: float) -> "Noise":
        """With the variance gain·(m − offset) + level²."""
        kind = "both" if gain and level**2 > gain * offset else "shot" if gain else "constant"
        return cls(gain, level**2 - gain * offset, level**2 or gain**2 / 100, kind)

    def variance(self, level: float | np.ndarray) -> np.ndarray:
        return np.maximum(self.gain * level + self.base, self.least)

    def scaled(self, factor: float) -> "Noise":
        """With so many times the variance."""
        return Noise(self.gain * factor, self.base * factor, self.least * factor, self.kind)

    @property
    def _knee(self) -> tuple[float, float]:
        """The value below which the noise is constant, and the scale's step there."""
        knee = (self.least - self.base) / self.gain if self.gain else 0.0
        return knee, math.sqrt(self.least + 3 / 8 * self.gain**2)

    def stabilised(self, values: np.ndarray) -> np.ndarray:
        """With noise of about 1 at any level: Anscombe's root, and a line below the knee."""
        knee, step = self._knee
        above = values.astype(float) - knee
        return 2 * above / (np.sqrt(self.gain * np.maximum(above, 0) + step**2) + step)

    def slope(self, level: np.ndarray) -> np.ndarray:
        """Of `restored`, where it gives this level."""
        return np.sqrt(self.variance(level) + 3 / 8 * self.gain**2)

    def restored(self, stabilised: np.ndarray) -> np.ndarray:
        """The inverse of `stabilised`."""
        knee, step = self._knee
        return knee + stabilised * (step + self.gain / 4 * np.maximum(stabilised, 0))

    def __str__(self) -> str:
        if not self.gain:
            return "constant"
        if self.kind == "both":
            return f"shot noise with gain {self.gain:.4g}, and a constant σ {self.base**0.5:.4g}"
        offset = f" above an offset of {-self.base / self.gain:.4g}" * (self.base < 0)
        return f"shot noise with gain {self.gain:.4g}{offset}"
