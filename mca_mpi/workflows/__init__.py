"""What each command does, as a function. `listener` describes the arguments that all share."""

from mca_mpi import lazy

_HOMES = {
    "Listener": ".listener",
    "train_model": ".train.job",
    "store_patches": ".patches",
    "write_report": ".report",
    "infer_causes": ".infer",
    "draw_samples": ".sample",
    "denoise_file": ".denoise",
    "find_components": ".pca.job",
    "check_installation": ".doctor",
}
__all__, __getattr__, __dir__ = lazy.exports(__name__, _HOMES)
