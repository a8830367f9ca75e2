#!/bin/bash
#SBATCH --job-name=mcdist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --output=mcdist-%j.out
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --no-kill

cd -- . || exit 1

# USR1 is Slurm's warning before the time limit. TERM is scancel, which must end the job for good.
driver= ending=
trap 'ending=${ending:-USR1}; [ -z "$driver" ] || kill -USR1 "$driver"' USR1
trap 'ending=TERM; [ -z "$driver" ] || kill -TERM "$driver"' TERM
source .venv/bin/activate

status=75
if [ -z "$ending" ]; then
  mcdist train data.csv --target y --time 20h --run runs/mine --continue --cluster=srun &
  driver=$!
  # A trapped signal ends `wait` early, while the driver is still writing its checkpoint.
  while kill -0 "$driver" 2>/dev/null; do wait "$driver"; done
  wait "$driver"
  status=$?
  driver=
fi

# Above 128, the signal came before the driver could catch it.
if [ "$ending" = USR1 ] && { [ $status = 75 ] || [ $status -gt 128 ]; }; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
