"""`python -m mca_mpi.run`, the same as `mca-mpi run`."""

import sys

from mca_mpi.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
