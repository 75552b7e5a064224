"""The options of the benchmarks."""

from dataclasses import dataclass

from mca_mpi.data.options import DataOptions, Preprocessing
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.options import COUNTS, Groups, like, number, option, path, shown, some_of, whole
from mca_mpi.pca.settings import Settings as PcaSettings
from mca_mpi.workflows.options import FROM_PRESET, MATRICES, Output, Train

SUITES = ("stages", "scaling", "growth", "size", "projection")
WORKLOAD = {"patches": 20_000, "iterations": 15}
EXPERIMENTS = {
    "variance": "variance against cardinality",
    "iterations": "EM iterations against D and K",
    "parts": "non-negative parts of pictures",
    "genes": "gene selection, scored by k-means",
    "peers": "time and variance beside nsprcomp and SparsePCA",
    "joint": "joint optimisation beside deflation",
    "growth": "time and memory against the number of rows, on synthetic data",
}
_RATE, _SIZES = number(0, 1e9, "()"), (100_000, 1_000_000)


@dataclass(frozen=True)
class Study(Output):
    suite: tuple[str, ...] = option(("stages",), some_of("all", *SUITES), "what to measure")
    out: str | None = option(None, path("DIR"), "for bench.json and plots; a study goes on there")
    preset: str = like(Train, "preset", "paper")
    model: str | None = option(None, path("RUN"), "time this trained model, with its sizes")
    repeats: int = option(5, whole(), "of each timing")
    sizes: tuple[int, ...] = option(_SIZES, COUNTS, "N, for the suite `size`")
    latency: float = option(5.0, _RATE, "in µs, to project with")
    bandwidth: float = option(12.5, _RATE, "in GB/s a node, to project with")


@dataclass(frozen=True)
class Experiment(Output):
    out: str | None = option(None, path("DIR"), "also write EXPERIMENT.csv, and its figure")
    cardinality: tuple[int, ...] | None = option(None, COUNTS, "K, in place of the usual values")
    labels: str | None = option(
        None, path("FILE"), "for genes: a class a line, or an .npz with `labels` (default: INPUT)"
    )
    rows: tuple[int, ...] = option(_SIZES, COUNTS, "for growth")
    repeats: int = like(Study, "repeats", 3)
    seed: int = like(PcaSettings, "seed", 0)


_SIZED = DataOptions.declared("patches") + Preprocessing.declared("patch_size")
_SIZED += Settings.declared("units", "iterations", role="inference")
STUDY: Groups = {
    "": [*Study.declared(), *Hardware.declared("device")],
    "the model that is trained before the timing": shown(_SIZED, FROM_PRESET | WORKLOAD),
}
EXPERIMENT: Groups = {"": Experiment.declared(), **MATRICES}
