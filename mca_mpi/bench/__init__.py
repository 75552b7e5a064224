"""Measurements of speed and scaling. They are called as the workflows are."""

from mca_mpi import lazy

_HOMES = {"run_study": ".mca.study", "run_experiment": ".pca.job"}
__all__, __getattr__, __dir__ = lazy.exports(__name__, _HOMES)
