#!/usr/bin/env bash
# A sweep's unfinished runs as a Slurm job array, one task a run.
#
#   launch/slurm_sweep.sh --gpus-per-node=1 --cpus-per-task=8 --time=4:00:00 -- table1 --data imagenet100=/data/imagenet
#
# Options before `--` go to sbatch, and those after it to `mucil sweep`. AT_ONCE limits the tasks that run together.
# It has run on Slurm 22.05, with two CPU nodes on one machine.
set -euo pipefail

options=()
while (($#)) && [[ $1 != -- ]]; do
  options+=("$1")
  shift
done
if (($# < 2)); then
  echo "Usage: $0 [SBATCH OPTION...] -- SWEEP [FLAG...]" >&2
  exit 2
fi
shift

list=$(mucil sweep "$@" --list)
[[ -n $list ]] || exit 0
# Tasks read it when they start, so each submission has a file of its own.
runs=$(mktemp "$PWD/sweep-XXXXXX.txt")
printf '%s\n' "$list" >"$runs"
count=$(wc -l <"$runs")
sbatch --array="1-$((count))${AT_ONCE:+%$AT_ONCE}" ${options[@]+"${options[@]}"} "$(dirname "$0")/slurm.sh" --runs "$runs"
