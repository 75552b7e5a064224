#!/usr/bin/env bash
# The paper's run on 64 ranks:  sbatch jobs/paper.slurm IMAGES [OPTIONS OF mca-mpi run]
#SBATCH --job-name=mca-paper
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

until_done run --threads "$THREADS" --preset paper --out mca-paper "$@"
