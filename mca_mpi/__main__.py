"""`python -m mca_mpi COMMAND`."""

import sys

from mca_mpi.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
