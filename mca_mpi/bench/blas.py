"""The BLAS that the yardstick runs in."""

import os

from threadpoolctl import threadpool_info

_RESTRAINTS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR")


def kernel_name() -> str:
    """SciPy may bring a second library, so that of NumPy's own folder comes first."""
    found = [it for it in threadpool_info() if it["user_api"] == "blas"]
    for it in sorted(found, key=lambda it: "numpy" not in it["filepath"].lower()):
        return f"{it['internal_api']} {it['version']}, kernel {it.get('architecture', 'not told')}"
    return "a BLAS that does not tell its name"


def restraint() -> str | None:
    """A warning, if the environment overrides the library's own choice."""
    found = [f"{name}={os.environ[name]}" for name in _RESTRAINTS if os.environ.get(name)]
    if not found:
        return None
    return (
        f"the environment has {' and '.join(found)}, which may hold BLAS back to half its speed, "
        "and so flatter every ratio to a product. Unset that for a benchmark"
    )
