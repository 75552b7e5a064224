#!/usr/bin/env bash
# Install into .venv if need be, then run MCA with one rank a core. The arguments are those of
# `mca-mpi run`; RANKS sets another number of ranks.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
prepare_venv "$ROOT/.venv" mpich
bin="$ROOT/.venv/bin"
ranks=${RANKS:-$("$bin/python" -c 'from mca_mpi.parallel.launch import usable_cores as n; print(n())')}
exec "$bin/mpirun" -n "$ranks" "$bin/python" -m mca_mpi.run "$@"
