"""Maximal Causes Analysis and sparse non-negative PCA by EM, on a laptop or over MPI."""

from mca_mpi import lazy

__version__ = "0.3.0"

# Loaded on first use: 64 ranks must not each import scikit-learn to run the command line.
_HOMES = {"MCA": ".estimators.mca", "EMPCA": ".estimators.pca", "InputError": ".errors"}
_HOMES |= {"denoise": ".workflows.denoise.array"}
_HOMES |= {name: f".{name}" for name in ("analysis", "bench", "parts", "workflows")}
__all__, __getattr__, __dir__ = lazy.exports(__name__, _HOMES)
