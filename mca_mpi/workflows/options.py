"""The options of each workflow: its own, and those of the parts that it uses."""

from dataclasses import replace
from numbers import Real

from mca_mpi import options
from mca_mpi.analysis.options import ReportOptions
from mca_mpi.data.options import (
    DataOptions,
    Holdout,
    MatrixOptions,
    Normalisation,
    Preprocessing,
    patch_size_kind,
)
from mca_mpi.data.synthetic_options import Gabors
from mca_mpi.mca.settings import PUBLISHED_ONLY, Hardware, Settings
from mca_mpi.options import COUNTS, FILE, FOLDER, SWITCH, Groups, Kind, Option, one_of, shown, whole
from mca_mpi.pca.settings import Settings as PcaSettings
from mca_mpi.workflows.presets import DENOISING, DENOISING_BY_SEARCH, PRESETS

OVERWRITE = Option("overwrite", False, SWITCH, "replace a result that is already there")
MAX_MEMORY = Option(
    "max_memory",
    None,
    options.SIZE,
    "for a rank, such as 600M or 2G; data beyond it stays on disk (default: what is free)",
)
PRESET = Option("preset", "demo", one_of(*PRESETS), "a set of defaults")
FROM_PRESET = dict.fromkeys(PRESETS["demo"], "the preset's")
GENERATED = [it for it in Gabors.declared() if it.name.startswith(("gen", "wave", "shape"))]
MATRICES: Groups = {"matrices and tables (FILE:NAME chooses an array)": MatrixOptions.declared()}
_DATA: Groups = {
    "images": DataOptions.declared("patches", "exclude", "as_images", "as_frames", "preprocess"),
    "preprocessing of images, in the order that it is applied": Preprocessing.declared(),
    **MATRICES,
    "movies and spectral cubes": DataOptions.declared("rows"),
    "normalisation of counts, in the order that it is applied": Normalisation.declared(),
}
_DATA_OF_PRESET = {heading: shown(group, FROM_PRESET) for heading, group in _DATA.items()}
_THREADS, _DEVICE = shown(Hardware.declared(), {"threads": "1 under a launcher, else all cores"})
(_BLAS_THREADS,) = shown(
    Hardware.declared("threads"),
    {"threads": "1, or OPENBLAS_NUM_THREADS; for --certify all cores, unless under a launcher"},
)
_INFERENCE = Settings.declared(role="inference")
_PUBLISHED = [option for option in _INFERENCE if option.name in PUBLISHED_ONLY]
_BY_METHOD = {
    "method": "search, unless the preset or an option needs the other",
    "max_active": "the preset's; under search, no cap but for filtered images",
    "refine": "on under search",
    "units": "auto for a matrix, else the preset's",
    "amplitudes": "chosen from a matrix, else binary",
    "combine": "chosen from a matrix, else max",
    "noise_model": "chosen from a matrix, else gaussian",
}
_BY_MODEL = {
    "generator_noise": "2 for bars, else 0",
    "generator_amplitude": "10; 5 for counts",
    "generator_combine": "as --combine",
    "generator_background": "0.5 under --noise-model poisson",
}
STRIDE = Option(
    "stride", None, patch_size_kind(1), "cover each image with patches, so many pixels apart"
)
_HELD_OUT = Kind(
    "a file, a folder or a fraction",
    lambda value: FILE.accepts(value) or isinstance(value, Real),
    metavar="INPUT|FRACTION",
    how={"nargs": "?", "const": "0.1"},
)


def _output(default: str | None, kind: Kind, text: str, *more: Option) -> Groups:
    return {"": [Option("out", default, kind, text), OVERWRITE, *more]}


TRAIN: Groups = {
    **_output("mca-run", FOLDER, "the run's folder", PRESET, _THREADS, _DEVICE),
    "model": [
        *shown(Settings.declared(), FROM_PRESET | _BY_METHOD),
        Option("init", None, FILE, "start from a model.h5, or an .npz of the same parameters"),
        Option("known", None, FILE, "reference causes to hold fixed; further ones are learnt"),
        Option(
            "groups",
            None,
            replace(FILE, metavar="LABELS"),
            "each row's batch: a file, a column or an obs key",
        ),
        Option("validation", None, _HELD_OUT, "score held-out data, or a share (alone: 0.1)"),
        *Holdout.declared(),
    ],
    "running (none of these has to be the same on a resume)": [
        Option("checkpoint_every", 60, options.DURATION, "seconds, or 15m, 2h"),
        Option(
            "max_time", None, options.DURATION, "checkpoint and exit 75 before this long has passed"
        ),
        MAX_MEMORY,
        Option("extend", None, whole(), "add iterations to a finished run"),
    ],
    **_DATA_OF_PRESET,
    "generated data": shown(GENERATED, _BY_MODEL),
}
_OF_IMAGES = one_of(*(name for name, preset in PRESETS.items() if not preset["generated"]))
PATCHES: Groups = {
    **_output(
        "patches.h5", FILE, "the patch set", replace(PRESET, kind=_OF_IMAGES), _THREADS, MAX_MEMORY
    ),
    "places": DataOptions.declared("seed"),
    **_DATA_OF_PRESET,
}
REPORT: Groups = {
    **_output(None, FOLDER, "(default: RUN/report, or mca-report for several runs)", _THREADS),
    "measurements": ReportOptions.declared(),
    "in vivo": [Option("overlay", None, FILE, "a table of nx/ny points or bins, to overlay")],
    "causes and data points": [
        Option("reference", None, FILE, "a table of known causes, to name the learnt ones by"),
        Option("labels", None, FILE, "a label a row: FILE, FILE:NAME, or a column of the input"),
        Option("points", None, FILE, "show the rows of this .h5 from `infer --fit`"),
    ],
}
INFER: Groups = {
    **_output(
        "inference.h5",
        FILE,
        "the result: .h5, .h5ad, .csv or .tsv",
        _THREADS,
        MAX_MEMORY,
        *DataOptions.declared("seed"),
    ),
    "what to store": [
        STRIDE,
        Option("states", 1, whole(0), "the likeliest states"),
        Option("means", False, SWITCH, "each point's posterior mean"),
        Option("fit", False, SWITCH, "each point's size, and how well its mean fits it"),
        Option("truncation", False, SWITCH, "the posterior mass that the truncated states hold"),
    ],
    "inference": shown(_INFERENCE, {it.name: "the model's" for it in _INFERENCE}),
    **_DATA,
}
SAMPLE: Groups = {
    **_output("samples.h5", FILE, "a patch set; a picture is written beside it"),
    "points": [
        Option("count", 1000, replace(whole(), short="-n"), "how many"),
        Option("noise", True, SWITCH, "add the model's noise"),
        *Settings.declared("seed"),
    ],
}
_ANY_PATCH = replace(Preprocessing.declared("patch_size")[0], kind=patch_size_kind(1))
_AXES = Kind("letters, such as TCYX", str.isalpha, metavar="LETTERS")
DENOISE_ARRAY: Groups = {
    "": [_THREADS, _DEVICE, OVERWRITE],
    "the image": [
        Option("axes", None, _AXES, "such as TCYX; C is channels, S colours (default: the file's)"),
        Option("keep_hot_pixels", False, SWITCH, "leave hot and dead pixels as they are"),
        Option("keep_observed", False, SWITCH, "change only the pixels that --mask marks"),
    ],
    "noise, of variance gain × (value − offset) + level²; measured for each channel unless given": [
        Option("noise", "auto", one_of("auto", "constant", "shot", "both"), "the kind to measure"),
        Option("noise_level", None, options.numbers(0), "σ of the constant noise"),
        Option("gain", None, options.numbers(0), "what one photon adds to a pixel"),
        Option("offset", None, options.numbers(-1e30), "a pixel's value in the dark"),
    ],
    "model": [
        Option("model", None, FILE, "use one that --save-model wrote, and learn none"),
        Option("save_model", None, FILE, "write the model to this .h5"),
        *shown([_ANY_PATCH], DENOISING_BY_SEARCH),
        Option("patches", 100_000, whole(), "the most to learn from"),
        *shown(Settings.declared("units"), {"units": "192, or one for 100 patches if fewer"}),
        *shown(Settings.declared("iterations", "seed"), DENOISING_BY_SEARCH),
        *shown(Settings.declared("max_active"), {"max_active": "no cap"}),
        *shown(Settings.declared("method"), {"method": "search, but for a flag below or a GPU"}),
    ],
    "the published method, with the largest magnitude for a sum": shown(_PUBLISHED, DENOISING),
}
DENOISE: Groups = {
    **DENOISE_ARRAY,
    "": [
        Option("out", None, FILE, "a .png, .tif or .npy, or a folder (default: NAME-denoised)"),
        Option("float", False, SWITCH, "write 32-bit floats, not the input's depth"),
        *DENOISE_ARRAY[""],
    ],
    "inpainting": [
        Option("mask", None, FILE, "an image that is not zero (white) where a pixel is missing"),
        Option("invert_mask", False, SWITCH, "the mask's other pixels are the missing ones"),
    ],
    "scoring": [
        Option("reference", None, FILE, "a clean copy, or a folder of them, for the PSNR"),
        Option(
            "add_noise", None, options.number(0, 1e30), "IMAGE is clean: add noise of this σ first"
        ),
        Option("peak", None, options.number(0, ends="()"), "of the PSNR (default: white)"),
        Option(
            "compare", False, SWITCH, "also score a blur, non-local means, and bm3d if it imports"
        ),
    ],
}
PCA: Groups = {
    **_output("pca-run", FOLDER, "the folder of results", _BLAS_THREADS, MAX_MEMORY),
    "components": [
        *PcaSettings.declared(),
        Option("path", None, COUNTS, "also the first component at these K: 5,10 or 10:100:10"),
        Option("weights", None, FILE, "one weight for each row"),
        Option("covariance", False, SWITCH, "INPUT is a covariance or correlation matrix"),
    ],
    **_DATA,
}
DOCTOR: Groups = {"": [_THREADS]}
