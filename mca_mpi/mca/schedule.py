"""What changes over a run: the data cut comes in while the weight noise goes out."""

import math

from mca_mpi.mca import prior
from mca_mpi.mca.params import Params
from mca_mpi.mca.settings import Settings


def ramp(iteration: int, settings: Settings) -> float:
    """u: 0 in the first third of the schedule, 1 in the last third and beyond."""
    return min(1.0, max(0.0, 3 * (iteration + 1) / settings.n_iterations - 1))


def noise_level(iteration: int, settings: Settings) -> float:
    """The noise added to W after the update, as a fraction of its mean magnitude."""
    return (1 - ramp(iteration, settings)) * settings.weight_noise


def cut_share(iteration: int, settings: Settings) -> float:
    """r: how much of the cut applies."""
    return {"ramp": ramp(iteration, settings), "none": 0.0, "full": 1.0}[settings.cut]


def runaway_warning(n_used: int, n_points: int) -> str | None:
    """Where most points want more than γ causes, π and the cut drive each other up."""
    if 3 * n_used >= n_points:
        return None
    return (
        f"the cut kept only {n_used:,} of {n_points:,} points, so σ and π describe few of them: "
        "allow more active units, or turn the cut off"
    )


def points_to_keep(share: float, settings: Settings, params: Params, n_points: int) -> int:
    """N^cut (Eq. 12)."""
    if share == 0:
        return n_points
    tail = prior.tail(params.unit_pi, settings.max_active)
    return max(1, n_points - math.floor(n_points * share * tail))
