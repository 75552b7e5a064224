"""Where the pickles of version 0.1.0 look for their class."""

from mca_mpi import lazy

_, __getattr__, _ = lazy.exports(__name__, {"MCA": "mca_mpi"})
