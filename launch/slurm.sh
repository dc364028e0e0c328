#!/usr/bin/env bash
# One run on one or more Slurm nodes, with a process on each that uses all its GPUs.
#
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=16 --time=4:00:00 launch/slurm.sh --config=inet100 --workdir=runs/inet
#
# Each process gets all the CPUs that the job has on its node: ask for them with --cpus-per-task, --cpus-per-gpu or
# --exclusive.
# Submit it from an environment where `python` (or PYTHON) has the package. Options before the script's name go to
# Slurm, and those after it to the run. slurm_sweep.sh submits it as a job array, with `--runs FILE`.
# A job that is pre-empted or nears its time limit saves a checkpoint, is queued again, and goes on from there.
# It has run on Slurm 22.05, with two CPU nodes on one machine.
#SBATCH --job-name=mucil
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

: "${SLURM_JOB_ID:?Submit this script with sbatch.}"
python=${PYTHON:-python}
if [[ ${1:-} == --runs ]]; then
  # `mucil sweep --list` has quoted each line for a shell.
  line=$(sed -n "${SLURM_ARRAY_TASK_ID:?--runs is for a job array.}p" "$2")
  eval "set -- ${line#python -m mucil_jax.main}"
fi

if ((SLURM_JOB_NUM_NODES > 1)); then
  nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
  export MUCIL_COORDINATOR=${nodes%%$'\n'*}:${PORT:-$((20000 + SLURM_JOB_ID % 10000))}
  export MUCIL_NUM_PROCESSES=$SLURM_JOB_NUM_NODES
  set -- --distributed "$@"
fi

# Name an array's task as ARRAY_TASK. One task's SLURM_JOB_ID is the array's own, and would signal all its tasks.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
is_late=false
trap 'is_late=true; scancel --signal=TERM "$job"' USR1
# On pre-emption Slurm signals the processes and requeues the job itself. This script only has to outlive them.
trap : TERM

if [[ ${SLURM_CPUS_ON_NODE:-} == 1 ]]; then
  echo "Warning: This job has one CPU a node, which slows reading images. Give sbatch --cpus-per-task or --exclusive." >&2
fi

# With --cpus-per-task, srun would confine the step to that many CPUs. Without it the step has all the job's, and
# --cpu-bind=none keeps a site's default binding from tying the process to one of them.
# shellcheck disable=SC2016 # Each task expands its own number.
srun --cpu-bind=none --wait=120 \
  bash -c 'MUCIL_PROCESS_ID=$SLURM_PROCID exec "$@"' - "$python" -m mucil_jax.main "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do
  wait "$step" || true
done
status=0
wait "$step" || status=$?

if $is_late && ((status != 0)); then
  scontrol requeue "$job"
fi
exit "$status"
