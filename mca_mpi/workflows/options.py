"""The options of each workflow: its own, and those of the parts that it uses."""

from dataclasses import dataclass, replace
from numbers import Real

from mca_mpi.analysis.options import ReportOptions
from mca_mpi.data.options import DataOptions, MatrixOptions, Preprocessing
from mca_mpi.data.synthetic_options import Gabors
from mca_mpi.mca.settings import Hardware, Settings
from mca_mpi.options import (
    COUNTS,
    DURATION,
    SWITCH,
    Groups,
    Kind,
    Options,
    number,
    one_of,
    option,
    path,
    shown,
    whole,
)
from mca_mpi.pca.settings import Settings as PcaSettings
from mca_mpi.workflows.presets import DENOISING, PRESETS

_FILE, _FOLDER, _IMAGE = path("FILE"), path("DIR"), path("IMAGE")
_HELD_OUT = Kind(
    "a file, a folder or a fraction",
    lambda value: _FILE.accepts(value) or isinstance(value, Real),
    metavar="INPUT|FRACTION",
    how={"nargs": "?", "const": "0.1"},
)


@dataclass(frozen=True)
class Output(Options):
    overwrite: bool = option(False, SWITCH, "replace a result that is already there")


@dataclass(frozen=True)
class Train(Output):
    out: str = option("mca-run", _FOLDER, "the run's folder")
    preset: str = option("demo", one_of(*PRESETS), "a set of defaults")
    init: str | None = option(None, _FILE, "start from a model.h5, or an .npz of W, sigma, pi")
    validation: str | None = option(
        None,
        _HELD_OUT,
        "score held-out data: a file or folder, or a fraction (0.1 if none follows)",
    )
    checkpoint_every: float = option(60, DURATION, "seconds, or 15m, 2h")
    max_time: float | None = option(None, DURATION, "checkpoint and exit 75 before this has passed")
    extend: int | None = option(None, whole(), "add iterations to a finished run")


@dataclass(frozen=True)
class Patches(Output):
    out: str = option("patches.h5", _FILE, "the patch set")
    preset: str = option(
        "demo",
        one_of(*(name for name, preset in PRESETS.items() if not preset["generated"])),
        "the number and size of patches of this `run` preset",
    )


@dataclass(frozen=True)
class Report(Output):
    out: str | None = option(None, _FOLDER, "(default: RUN/report, or mca-report for several runs)")
    overlay: str | None = option(None, path("TABLE"), "in-vivo nx/ny points or bins, to overlay")


@dataclass(frozen=True)
class Infer(Output):
    out: str = option("inference.h5", _FILE, "the result")
    states: int = option(1, whole(0), "likeliest states to store")
    means: bool = option(False, SWITCH, "store each point's posterior mean")
    truncation: bool = option(False, SWITCH, "measure the mass that the truncated states hold")


@dataclass(frozen=True)
class Sample(Output):
    out: str = option("samples.h5", _FILE, "a patch set; a picture is written beside it")
    count: int = option(1000, replace(whole(), short="-n"), "points")
    noise: bool = option(True, SWITCH, "add the model's noise")


@dataclass(frozen=True)
class Denoise(Output):
    out: str | None = option(
        None, _FILE, "a .png, .tif or .npy (default: NAME-denoised here, at the same depth)"
    )
    mask: str | None = option(None, _IMAGE, "not zero (white) where a pixel is missing")
    keep_observed: bool = option(False, SWITCH, "with --mask, change only the missing pixels")
    reference: str | None = option(None, _IMAGE, "a clean copy, for the PSNR")
    add_noise: float | None = option(None, number(0, 1e30), "IMAGE is clean: add this σ first")
    compare: bool = option(False, SWITCH, "also score scikit-image's non-local means")
    patch_size: int = option(10, whole(), "a patch's side in pixels")
    patches: int = option(100_000, whole(), "the most to learn from")


@dataclass(frozen=True)
class Pca(Output):
    out: str = option("pca-run", _FOLDER, "the folder of results")
    path: tuple[int, ...] | None = option(
        None, COUNTS, "also trace the first component's variance over these K: 5,10,20 or 10:100:10"
    )
    weights: str | None = option(None, _FILE, "one weight for each row")
    covariance: bool = option(False, SWITCH, "INPUT is a covariance or correlation matrix")


HARDWARE = shown(Hardware.declared(), {"threads": "1 under a launcher, else all cores"})
THREADS, SEED = HARDWARE[:1], DataOptions.declared("seed")
TRUNCATION = Settings.declared(role="inference")
MATRICES: Groups = {"matrices and tables (FILE:NAME chooses an array)": MatrixOptions.declared()}
DATA: Groups = {
    "images": DataOptions.declared("patches", "exclude", "as_images", "preprocess"),
    "preprocessing of images, in the order that it is applied": Preprocessing.declared(),
    **MATRICES,
}
FROM_PRESET = dict.fromkeys(PRESETS["demo"], "the preset's")
GENERATED = [it for it in Gabors.declared() if it.name.startswith(("gen", "wave", "shape"))]

TRAIN: Groups = {
    "": [*Train.declared(), *HARDWARE],
    "model": shown(Settings.declared(), FROM_PRESET),
    **{heading: shown(group, FROM_PRESET) for heading, group in DATA.items()},
    "generated data (presets bars and gabor-control)": shown(
        GENERATED, {"generator_noise": "2 for bars, else 0"}
    ),
}
PATCHES: Groups = {"": [*Patches.declared(), *SEED, *THREADS], **DATA}
REPORT: Groups = {"": [*Report.declared(), *THREADS], "measurements": ReportOptions.declared()}
INFER: Groups = {
    "": [*Infer.declared(), *SEED, *THREADS],
    "truncation": shown(TRUNCATION, {it.name: "the model's" for it in TRUNCATION}),
    **DATA,
}
SAMPLE: Groups = {"": [*Sample.declared(), *Settings.declared("seed")]}
DENOISE: Groups = {
    "": [*Denoise.declared(), *HARDWARE],
    "model": shown(
        Settings.declared("units", "iterations", "seed", role="inference"),
        DENOISING | {"units": "512, or one for 100 patches if that is fewer"},
    ),
}
PCA: Groups = {"": Pca.declared(), "components": PcaSettings.declared(), **DATA}
DOCTOR: Groups = {"": THREADS}
