"""Work across ranks. Imports nothing else of the package, and alone imports mpi4py."""
