"""Compile one of two sets of kernels. Two test workers would each compile both.

python -m tests.warm general|integer
"""

import sys

from mca_mpi.mca.em import compile_kernels
from mca_mpi.mca.settings import Settings

SETS = {
    "general": [
        {"combine": "sum", "noise_model": "poisson"},
        {"amplitudes": "graded"},
        {"amplitudes": "graded", "combine": "sum", "noise_model": "negative-binomial"},
    ],
    "integer": [
        {"outliers": False},
        {"combine": "sum", "outliers": False},
        {"noise_model": "poisson", "row_sizes": False, "outliers": False},
    ],
}

if __name__ == "__main__":
    for options in SETS[sys.argv[1]]:
        compile_kernels(Settings.chosen(options | {"units": 8}, {}, of_matrix=True), 32)
