#!/bin/sh
#SBATCH --job-name=dask-rerank
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue

# Usage: sbatch one-node.sbatch build features.zarr --index index
# The command takes its threads and its memory limit from the job, and resumes if requeued.
exec dask-rerank "$@"
