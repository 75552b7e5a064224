"""The flags that shape generated data: the `bars` and `gabor-control` presets."""

import argparse

from mca_mpi.data.synthetic_options import DEFAULTS

_FLAGS = {
    "generators": ("G", "number of generating Gabors"),
    "generator_pi_h": ("X", "mean number of generators in a patch"),
    "generator_noise": ("SIGMA", "standard deviation of the added noise"),
    "generator_amplitude": ("A", "height of a bar, or of a Gabor's envelope"),
    "wave_number": ("K", "of the Gabors, in radians a pixel"),
    "shape_angle": (
        "DEGREES",
        "the line in the nx/ny plane along which the shapes lie; the paper's controls: 25, 65",
    ),
    "shape_min": ("N", "lower end of that line: nx and ny there, at 45 degrees"),
    "shape_max": ("N", "upper end of that line"),
    "shape_spread": ("S", "standard deviation of log nx and log ny about the line"),
}


def add_synthetic_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("generated data (presets bars and gabor-control)")
    for key, (metavar, text) in _FLAGS.items():
        usual = ", ".join(f"{kind}: {of[key]:g}" for kind, of in DEFAULTS.items() if key in of)
        group.add_argument(
            "--" + key.replace("_", "-"),
            type=type(DEFAULTS["gabors"][key]),
            default=argparse.SUPPRESS,
            metavar=metavar,
            help=f"{text} ({usual})",
        )
