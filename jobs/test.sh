#!/usr/bin/env bash
# Install into .venv if need be, then run the linters, the type checker, the manual's build and every
# test: alone, under MPICH and under Open MPI.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
cd "$ROOT"
export OPENBLAS_NUM_THREADS=1
unset PYTHONDONTWRITEBYTECODE # the tests start hundreds of interpreters
# Open MPI's own way to say --allow-run-as-root --oversubscribe.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# `under_mpi VENV RANKS [TESTS]`. `-m mpi4py` and -x make a failure on one rank end the others.
under_mpi() {
    echo "== $1 on $2 ranks"
    timeout --kill-after 10 600 "$1/bin/mpirun" -n "$2" "$1/bin/python" -m mpi4py \
        -m pytest --with-mpi -x -q -p no:cacheprovider "${3:-tests/mpi}" </dev/null
}

prepare_venv "$ROOT/.venv" docs,mpich,nvrtc,test
prepare_venv "$ROOT/.venv-openmpi" openmpi,test &
installing=$!
.venv/bin/python -m tests.warm general &
compiling=$!
.venv/bin/ruff check mca_mpi tests examples/*.py docs/conf.py
.venv/bin/ruff format --check mca_mpi tests examples/*.py docs/conf.py
.venv/bin/mypy
.venv/bin/lint-imports --no-cache --no-logo
.venv/bin/sphinx-build -q -W -E docs build/manual
.venv/bin/python -m tests.warm integer
wait "$installing"
wait "$compiling"
.venv/bin/python -m pytest -q -n 2 --dist loadfile --ignore tests/mpi --durations 10
under_mpi .venv 3
under_mpi .venv 7 tests/mpi/test_collectives.py
under_mpi .venv-openmpi 2
.venv-openmpi/bin/python -m pytest -q -n 2 --dist loadfile tests/cli -m "launcher and not any_mpi"

if [ -n "${MCA_MPI_TEST_LONG:-}" ]; then
    echo "== the job scripts under Open MPI"
    .venv-openmpi/bin/python -m pytest -q -n 2 --dist loadfile tests/jobs -m "launcher and not any_mpi"
    echo "== compiled for the plainest processor of this kind, which rounds differently"
    NUMBA_CPU_NAME=generic .venv/bin/python -m pytest -q -n 2 --dist loadfile --ignore tests/mpi -m learning
    echo "== at the lowest declared versions"
    prepare_venv "$ROOT/.venv-lowest" mpich,test
    # Each `name>=version` of install_requires, as `name==version.*`, whose first release may be withdrawn.
    sed -n '/^install_requires/,/^$/s/^ *\(.*\)>=\(.*\)/\1==\2.*/p' setup.cfg >.venv-lowest/lowest.txt
    .venv-lowest/bin/python -m pip install --quiet -r .venv-lowest/lowest.txt imagecodecs
    MCA_MPI_TEST_LONG= .venv-lowest/bin/python -m pytest -q -n 2 --dist loadfile --ignore tests/mpi
fi
