"""A noise that the package lacks: Bernoulli, for data of zeros and ones.

    python examples/custom_model.py
    mpirun -n 2 python -m mpi4py examples/custom_model.py

It learns known causes, stops and resumes, and saves and loads. It exits 1 if it falls short.
"""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mpi4py import MPI

from mca_mpi import MCA
from mca_mpi.analysis import match
from mca_mpi.parts import Moments, Noise, log


@dataclass(frozen=True)
class Bernoulli(Noise):
    """A value is 1 with the probability that is its mean."""

    name = "bernoulli"
    limits = (0, 1)
    discrete = True
    resting_parameter = "base_rate"
    base_rate: np.ndarray  # each column's probability in a row without causes

    @staticmethod
    def loss(y: float, mean: float, column: np.ndarray) -> float:
        return -log(mean if y else 1 - mean)

    @staticmethod
    def derivatives(y: float, mean: float, column: np.ndarray) -> tuple[float, float]:
        variance = mean * (1 - mean)
        return (y - mean) / variance, 1 / variance

    @classmethod
    def start(cls, moments: Moments) -> "Bernoulli":
        return cls(cls.typical_means(moments) / 2)

    def draw(self, means: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.random(means.shape) < means


def noisy_bars(side: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The bars, and rows in which a pixel is 1 nine times in ten under a bar, else once in 50."""
    rng = np.random.default_rng(0)
    bars = np.vstack([np.repeat(np.eye(side), side, axis=1), np.tile(np.eye(side), side)])
    present = rng.random((n_rows, len(bars))) < 2 / len(bars)
    covered = (present[:, :, None] * bars).max(axis=1)
    return bars, rng.random(covered.shape) < np.where(covered, 0.9, 0.02)


def main(comm: MPI.Comm, folder: Path) -> bool:
    bars, rows = noisy_bars(side=8, n_rows=3000)
    mine = np.array_split(rows, comm.size)[comm.rank]

    def fit(**options: object) -> MCA:
        return MCA(len(bars), noise_model=Bernoulli, comm=comm, **options).fit(mine)

    model = fit()
    found = match(model.components_, bars).found.sum()

    stopped = fit(checkpoint=folder / "run", callback=lambda model: model.n_iter_ == 7)
    resumed = fit(checkpoint=folder / "run")
    resumes = stopped.n_iter_ == 7 and np.array_equal(resumed.components_, model.components_)

    model.save(folder / "bars.h5")
    loaded = MCA.load(folder / "bars.h5")
    loads = np.array_equal(loaded.transform(rows[:100]), model.transform(rows[:100]))

    if comm.rank == 0:
        print(f"found {found} of {len(bars)}")
        print(f"base rate {model.base_rate_.mean():.4f}, free energy {loaded.score(rows):.6f}")
        print(f"resumes to the same bits: {resumes}; loads to the same results: {loads}")
    return found == len(bars) and resumes and loads


if __name__ == "__main__":
    world = MPI.COMM_WORLD
    with tempfile.TemporaryDirectory(dir=".") as own:
        succeeded = main(world, Path(world.bcast(own)))  # all ranks use rank 0's folder
        world.barrier()
    sys.exit(0 if succeeded else 1)
