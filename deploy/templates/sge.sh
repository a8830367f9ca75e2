#!/bin/bash
# A whole run on one SGE node. Queue it with qsub, and again to continue after the time limit.
# Sites name their one-node parallel environment differently: see qconf -spl.
#$ -N mcdist
#$ -pe smp 16
#$ -l s_rt=03:55:00,h_rt=04:00:00
#$ -S /bin/bash
#$ -cwd
#$ -j y

source .venv/bin/activate
# With exec, the SIGUSR1 at the soft limit reaches mcdist, which checkpoints.
exec mcdist train data.csv --target y --time 20h --run runs/mine --continue
