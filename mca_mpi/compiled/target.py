"""The processor that kernels are compiled for."""

import platform
from functools import cache
from typing import Any

import numba
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

from mca_mpi import __version__

_config: Any = numba.config


def cpu_name() -> str:
    return _config.CPU_NAME or binding.get_host_cpu_name()


@cache
def cpu_features() -> tuple[str, ...]:
    listed = get_host_cpu_features() if _config.CPU_FEATURES is None else _config.CPU_FEATURES
    return tuple(sorted(name[1:] for name in listed.split(",") if name.startswith("+")))


def vector_instructions() -> tuple[str, int]:
    """The name of the widest vector instructions, and how many float32 values they hold."""
    for feature, name, lanes in (
        ("avx512f", "AVX-512", 16),
        ("avx2", "AVX2", 8),
        ("avx", "AVX", 8),
    ):
        if feature in cpu_features():
            return name, lanes
    baselines = {"x86_64": "SSE2", "aarch64": "NEON", "arm64": "NEON"}
    return baselines.get(platform.machine(), "generic"), 4


def has_fma() -> bool:
    return platform.machine() != "x86_64" or "fma" in cpu_features()


def platform_record() -> dict[str, str]:
    """What the exact bits of a result depend on, beside its data and options."""
    import numpy

    return {
        "cpu": cpu_name(),
        "vectors": vector_instructions()[0],
        "mca_mpi": __version__,
        "numba": numba.__version__,
        "numpy": numpy.__version__,
    }
