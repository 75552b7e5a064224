#!/usr/bin/env bash
# Strong and weak scaling on 1, 2, 4, ... of the job's ranks:
#   sbatch jobs/scaling.slurm [IMAGES] [--out OUT] [OPTIONS OF mca-mpi bench]
# Each finished measurement is stored, so a requeued job goes on with the next.
#SBATCH --job-name=mca-scaling
#SBATCH --ntasks=64
#SBATCH --mem-per-cpu=1G
#SBATCH --time=00:30:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# sbatch runs a copy of this file, so ask SLURM where the original lies.
original=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's|^ *Command=\(.*\)/[^/]*\.slurm.*|\1|p')
MCA_MPI_JOBS=${MCA_MPI_JOBS:-${original%%$'\n'*}}
source "${MCA_MPI_JOBS:?set it to the folder that holds slurm.sh}/slurm.sh"

until_done bench --suite stages,scaling,projection --out mca-scaling "$@"
