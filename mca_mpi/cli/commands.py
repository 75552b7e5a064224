"""Each command: its arguments, the one workflow that it calls, and its exit code.

A workflow is imported only when it is called, so that `--help` answers at once.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

from mca_mpi import bench, workflows
from mca_mpi.bench.options import EXPERIMENT, EXPERIMENTS, STUDY
from mca_mpi.cli.console import Console
from mca_mpi.options import FILE, Groups, Option, one_of
from mca_mpi.parallel.signals import StopRequest
from mca_mpi.parallel.silence import STOPPED
from mca_mpi.workflows import options


class Argument(NamedTuple):
    name: str
    nargs: str | None
    help: str


class Command(NamedTuple):
    arguments: list[Argument]
    options: Groups
    execute: Callable[..., int]
    """Takes the arguments, and as keywords the options, `comm` and `listener`."""


def _plain(package: ModuleType, workflow: str) -> Callable[..., int]:
    def execute(*arguments: object, **given: object) -> int:
        getattr(package, workflow)(*arguments, **given)
        return 0

    return execute


def _run(inputs: list[str], listener: Console, **given: Any) -> int:
    listener.style = given.pop("progress", None)
    with StopRequest(given.get("max_time")) as stop:  # before the imports, which take a while
        run = workflows.train_model(inputs, listener=listener, stop=stop, **given)
    return 0 if run.finished else STOPPED


def _bench(inputs: list[str], **given: object) -> int:
    with StopRequest(catch_interrupt=False) as stop:
        return 0 if bench.run_study(inputs, stop=stop, **given).finished else STOPPED


def _doctor(**given: object) -> int:
    return int(any(finding.fatal for finding in workflows.check_installation(**given)))


_CONFIG = Option("config", None, FILE, "options in TOML, above the preset and below the flags")
_PROGRESS = Option("progress", None, one_of("bar", "lines"), "(default: a bar on a terminal)")
_RUN = {**options.TRAIN, "": [*options.TRAIN[""], _CONFIG, _PROGRESS]}
_ANY = Argument(
    "INPUT", "*", "images, folders, list files, or one matrix (default: the preset's data)"
)
_SOME = Argument("INPUT", "+", "images, folders or list files, or one matrix, table or patch set")
_MATRICES = Argument("INPUT", "*", "matrices, each with a data point a row")
_MODEL = Argument("MODEL", None, "a run's folder, or its model.h5")
_RUNS = Argument("RUN", "+", f"{_MODEL.help}; or the folder of `mca-mpi pca`")
_IMAGE = Argument(
    "IMAGE", None, "an image, a stack or an .npy; or a folder, list or quoted pattern"
)
_EXPERIMENT = Argument("EXPERIMENT", None, "; ".join(map(": ".join, EXPERIMENTS.items())))

SUMMARIES = {
    "run": "learn an MCA model from images or a matrix",
    "patches": "cut and preprocess patches, and store them for reuse",
    "report": "analyse the fields of one or more runs, as an HTML report",
    "infer": "apply a model to new data; images get its own preprocessing",
    "sample": "draw data from a model",
    "denoise": "denoise or inpaint images and stacks, learning from them alone",
    "pca": "sparse and non-negative PCA",
    "bench": "measure speed and scaling",
    "bench pca": "repeat the published experiments on sparse PCA, or time it beside its peers",
    "doctor": "check MPI, threads and the kernel cache; start it as you would start a run",
}
COMMANDS = {
    "run": Command([_ANY], _RUN, _run),
    "patches": Command([_ANY], options.PATCHES, _plain(workflows, "store_patches")),
    "report": Command([_RUNS], options.REPORT, _plain(workflows, "write_report")),
    "infer": Command([_MODEL, _SOME], options.INFER, _plain(workflows, "infer_causes")),
    "sample": Command([_MODEL], options.SAMPLE, _plain(workflows, "draw_samples")),
    "denoise": Command([_IMAGE], options.DENOISE, _plain(workflows, "denoise_file")),
    "pca": Command([_SOME], options.PCA, _plain(workflows, "find_components")),
    "bench": Command([_ANY], STUDY, _bench),
    "bench pca": Command([_EXPERIMENT, _MATRICES], EXPERIMENT, _plain(bench, "run_experiment")),
    "doctor": Command([], options.DOCTOR, _doctor),
}
