"""The options of the benchmarks."""

from dataclasses import replace

from mca_mpi.data.options import DataOptions, Preprocessing
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.options import COUNTS, FILE, FOLDER, Groups, Option, number, shown, some_of, whole
from mca_mpi.workflows.options import FROM_PRESET, MATRICES, OVERWRITE, PRESET

SUITES = ("stages", "scaling", "growth", "size", "projection", "race")
"""Those of speed, which `all` stands for."""
CASES: tuple[str, ...] = (
    "signatures",
    "cells",
    "programs-0",
    "programs-6",
    "programs-20",
    "movie",
    "strokes",
)
CASES += ("bars", "mixtures", "spectra", "mnist", "wine")
PASSED_TO_MCA = {"units": "n_components", "iterations": "max_iter"}
PASSED_TO_MCA |= {name: name for name in ("amplitudes", "combine", "noise_model")}
"""The options that the suite `causes` obeys, with the estimator's names for them."""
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
_SIZES += Settings.declared(
    "units", "iterations", "amplitudes", "combine", "noise_model", role="inference"
)
_REPEATS = Option("repeats", 5, whole(), "of each timing")
_PEERS = ("nmf", "cnmf", "sigprofilerextractor")
_CAUSES = [
    Option("cases", None, replace(some_of(*CASES), metavar="NAME,..."), f"of {', '.join(CASES)}"),
    Option("data", None, FOLDER, "where the real data sets are; absent ones are skipped"),
    Option("peers", _PEERS, some_of("none", *_PEERS), "what else to fit"),
    Option("peer_python", None, FILE, "a Python that has cNMF and SigProfilerExtractor"),
    Option("peer_restarts", 20, whole(4), "behind the consensus of each of those two"),
]
CAUSES_ONLY = tuple(option.name for option in _CAUSES)
COUNTS_SIZE = {"cells": 500_000, "genes": 20_000, "units": 30, "filled": 0.05}
_COUNTS = [
    Option("cells", COUNTS_SIZE["cells"], whole(100), "the rows"),
    Option("genes", COUNTS_SIZE["genes"], whole(100, 1_000_000), "the columns"),
    Option("filled", COUNTS_SIZE["filled"], number(0, 0.5, "(]"), "the share that is not 0"),
]
OWN_OPTIONS = {
    "causes": CAUSES_ONLY,
    "counts": tuple(option.name for option in _COUNTS),
    "first": (),
}
"""Of the suites that run alone, on data of their own."""
STUDY: Groups = {
    "": [
        Option("suite", ("stages",), some_of("all", *SUITES, *OWN_OPTIONS), "what to measure"),
        Option("out", None, FOLDER, "write bench.json and plots; a stopped study goes on there"),
        *(OVERWRITE, _REPEATS, replace(PRESET, default="paper"), *Hardware.declared("device")),
        Option("model", None, FILE, "time this trained run, with its sizes"),
        Option("sizes", (100_000, 1_000_000), COUNTS, "N, for the suite `size`"),
        Option("latency", 5.0, number(0, 1e9, "()"), "in µs, to project with"),
        Option("bandwidth", 12.5, number(0, 1e9, "()"), "in GB/s a node, to project with"),
    ],
    "the model that is trained before the timing": shown(_SIZES, FROM_PRESET | WORKLOAD),
    "--suite causes, which fits data with known causes and is not among `all`": _CAUSES,
    "--suite counts, which times a run on a generated .h5ad and is not among `all`": _COUNTS,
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
