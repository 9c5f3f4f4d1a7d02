#!/bin/bash
# One worker on each node, as the user who owns the dumps. Submit it from a shell that has dumpline on its PATH:
#   sbatch deploy/slurm/workers.sbatch ~/dumpline.env
#SBATCH --job-name=dumpline-workers
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=24:00:00
# Two minutes before the time limit, the workers finish the jobs in hand and stop.
#SBATCH --signal=TERM@120
set -eu

# The settings come from a file, so that no password shows in the job's command line.
set -a
# shellcheck source=/dev/null
. "${1:?name a file of settings, such as a copy of configs/worker.env}"
set +a

exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" dumpline worker --concurrency "$SLURM_CPUS_PER_TASK"
