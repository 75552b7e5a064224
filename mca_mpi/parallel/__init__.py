"""Work across ranks. Imports nothing else of the package, and alone imports mpi4py."""

from mca_mpi.parallel.comm import Comm
from mca_mpi.parallel.failure import on_root, together
from mca_mpi.parallel.threads import spans

__all__ = ["Comm", "on_root", "spans", "together"]
