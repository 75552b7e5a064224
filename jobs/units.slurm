#!/usr/bin/env bash
# The paper's run for H = 200, 400 and 800, each into OUT/H200 and so on:
#   sbatch jobs/units.slurm IMAGES [--out OUT] [OPTIONS OF mca-mpi run]
# The array's indices are the values of H, so `sbatch --array=100,300` chooses others.
#SBATCH --job-name=mca-units
#SBATCH --array=200,400,800
#SBATCH --ntasks=64
#SBATCH --mem-per-cpu=500M
#SBATCH --time=00:30:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# sbatch runs a copy of this file, so ask SLURM where the original lies.
original=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.slurm.*|\1|p')
MCA_MPI_JOBS=${MCA_MPI_JOBS:-${original%%$'\n'*}}
source "${MCA_MPI_JOBS:?set it to the folder that holds slurm.sh}/slurm.sh"

take_out mca-units "$@"
until_done run --threads "$THREADS" --preset paper "${OTHERS[@]}" \
    --units "$SLURM_ARRAY_TASK_ID" --out "$OUT_FOLDER/H$SLURM_ARRAY_TASK_ID"
