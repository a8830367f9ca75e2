#!/bin/bash
# A whole run on one PBS node. Queue it with qsub, and again to continue after the time limit.
#PBS -N mcdist
#PBS -l select=1:ncpus=16:mem=16GB
#PBS -l walltime=04:00:00
#PBS -j oe
#PBS -r y

cd "$PBS_O_WORKDIR" || exit 1
source .venv/bin/activate
# With exec, the SIGTERM at the time limit reaches mcdist, which checkpoints.
exec mcdist train data.csv --target y --time 20h --run runs/mine --continue
