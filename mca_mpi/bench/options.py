"""The options of the benchmarks."""

from dataclasses import replace

from mca_mpi.data.options import DataOptions, Preprocessing
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.options import COUNTS, FILE, FOLDER, Groups, Option, number, shown, some_of, whole
from mca_mpi.workflows.options import FROM_PRESET, MATRICES, OVERWRITE, PRESET

SUITES = ("stages", "scaling", "growth", "size", "projection", "race")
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
_SIZES = DataOptions.declared("patches") + Preprocessing.declared("patch_size")
_SIZES += Settings.declared("units", "iterations", "combine", "noise_model", role="inference")
_REPEATS = Option("repeats", 5, whole(), "of each timing")
STUDY: Groups = {
    "": [
        Option("suite", ("stages",), some_of("all", *SUITES), "what to measure"),
        Option("out", None, FOLDER, "write bench.json and plots; a stopped study goes on there"),
        *(OVERWRITE, _REPEATS, replace(PRESET, default="paper"), *Hardware.declared("device")),
        Option("model", None, FILE, "time this trained run, with its sizes"),
        Option("sizes", (100_000, 1_000_000), COUNTS, "N, for the suite `size`"),
        Option("latency", 5.0, number(0, 1e9, "()"), "in µs, to project with"),
        Option("bandwidth", 12.5, number(0, 1e9, "()"), "in GB/s a node, to project with"),
    ],
    "the model that is trained before the timing": shown(_SIZES, FROM_PRESET | WORKLOAD),
}
EXPERIMENT: Groups = {
    "": [
        Option("out", None, FOLDER, "also write EXPERIMENT.csv, and its figure"),
        *(OVERWRITE, replace(_REPEATS, default=3), *Settings.declared("seed")),
        Option("cardinality", None, COUNTS, "K, in place of the usual values"),
        Option("labels", None, FILE, "for genes: a class a line, or an .npz with `labels`"),
        Option("rows", (100_000, 1_000_000), COUNTS, "for growth"),
    ],
    **MATRICES,
}
