"""Which MPI library is in use, and how srun starts it."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

NO_LIBRARY = (
    "load your site's MPI module (with MVAPICH or Cray's, also build mpi4py against it: "
    "pip install --force-reinstall --no-binary mpi4py mpi4py), or run: pip install mpich"
)
_PLUGINS = {"Open MPI": "pmix", "Cray MPICH": "cray_shasta"}  # the others speak pmi2


def version() -> str:
    """The library's name and version, without starting MPI. RuntimeError if there is none."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    from mpi4py import MPI

    # An mpi4py that was built for MPICH also loads Cray's, and may take it for plain MPICH.
    if cray := re.search(r"CRAY MPICH version (\d+\.\d+\.\d+)", MPI.Get_library_version()):
        return f"Cray MPICH {cray[1]}"
    name, numbers = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, numbers))}"


def _site_plugin() -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        shown = subprocess.run(
            ["scontrol", "show", "config"], input="", capture_output=True, text=True, timeout=30
        )
        if found := re.search(r"(?m)^MpiDefault\s*=\s*(\w+)", shown.stdout):
            return found[1]
    return "none"


def srun_plugin(library: str) -> str:
    """The user's choice of `srun --mpi`, else the site's, else the usual one for the library."""
    if (chosen := os.environ.get("SLURM_MPI_TYPE") or "none") != "none":
        return chosen
    usual, site = _PLUGINS.get(library.rpartition(" ")[0], "pmi2"), _site_plugin()
    # The site chose for its own library. One that pip or conda brought may not speak that plugin.
    is_brought = sys.prefix != "/usr" and any(Path(sys.prefix, "lib").glob("libmpi.so*"))
    is_unfit = {usual, site.partition("_")[0]} == {"pmi2", "pmix"} and is_brought
    return usual if site == "none" or is_unfit else site


def srun_advice(library: str) -> str:
    advice = f"srun --mpi={srun_plugin(library)}"
    if library.startswith("Intel MPI") and "I_MPI_PMI_LIBRARY" not in os.environ:
        advice += ", with I_MPI_PMI_LIBRARY set to the path of SLURM's libpmi2.so"
    return advice
