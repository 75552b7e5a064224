"""Time spent in each stage, for `mca-mpi bench`."""

from collections import defaultdict
from time import perf_counter


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._last = perf_counter()

    def restart(self) -> None:
        self._last = perf_counter()

    def lap(self, stage: str) -> None:
        """Charge the time since the last lap or restart to `stage`."""
        now = perf_counter()
        self.seconds[stage] += now - self._last
        self._last = now

    def absorb(self, other: "Stopwatch", weight: float) -> None:
        """Move the times of `other` here, multiplied by `weight`."""
        for stage, seconds in other.seconds.items():
            self.seconds[stage] += seconds * weight
        other.seconds.clear()
