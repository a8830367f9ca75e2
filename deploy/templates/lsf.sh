#!/bin/bash
# A whole run on one LSF host. Queue it with bsub < lsf.sh, and again to continue after the limit.
#BSUB -J mcdist
#BSUB -n 16
#BSUB -R "span[hosts=1]"
#BSUB -W 04:00
#BSUB -wa USR1
#BSUB -wt 3
#BSUB -o mcdist-%J.out

source .venv/bin/activate
# With exec, the warning three minutes before the limit reaches mcdist, which checkpoints.
exec mcdist train data.csv --target y --time 20h --run runs/mine --continue
