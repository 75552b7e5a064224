"""Named sets of defaults. `generated` names the data made without an input."""

from typing import Any

_COLUMNS = ("patches", "patch_size", "units", "candidates", "max_active", "iterations", "selection")
_PUBLISHED = {"method": "published"}


def _preset(*values: Any, generated: str | None = None) -> dict[str, Any]:
    return {**dict(zip(_COLUMNS, values, strict=True)), "generated": generated}


PRESETS = {
    "demo": _preset(20_000, 16, 100, 10, 4, 40, "l2"),
    # The authors' library selects by l1, and so comes nearer their figures than Eq. 8 does.
    "paper": _preset(200_000, 26, 400, 12, 4, 120, "l1") | _PUBLISHED,
    "fast": _preset(200_000, 26, 400, 12, 4, 12, "l1") | {"method": "search"},
    "gabor-control": _preset(150_000, 26, 300, 8, 3, 60, "l2", generated="gabors") | _PUBLISHED,
    "bars": _preset(1_000, 5, 10, 6, 4, 60, "l2", generated="bars") | _PUBLISHED,
}
DENOISING_BY_SEARCH: dict[str, Any] = {
    "patch_size": 8,
    "units": 192,
    "iterations": 8,
    "combine": "sum",
    "unit_priors": True,
}
DENOISING: dict[str, Any] = {
    "method": "published",
    "patch_size": 10,
    "units": 512,
    "candidates": 6,
    "max_active": 6,
    "iterations": 30,
    "selection": "greedy",
    "greedy_rounds": 3,
    "signed": True,
    "unit_priors": True,
    "cut": "none",
    "prune": 0.01,
}
