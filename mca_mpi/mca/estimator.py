"""Where the pickles of version 0.1.0 look for their class."""

from mca_mpi import lazy

__getattr__ = lazy.exports(__name__, {"MCA": "mca_mpi"})[1]
