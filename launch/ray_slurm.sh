#!/usr/bin/env bash
# Runs `mucil learn`, `predict` or `sort` on a Ray cluster made of a Slurm job's nodes. See docs/clusters.md.
#
#   sbatch --nodes=4 --exclusive launch/ray_slurm.sh predict model /shared/photos --out answers.parquet
#
# Add --gpus-per-node for GPUs. After a time limit, submit the same line again: the command goes on where it stopped.
# PYTHON names the Python that has mucil-jax[ray] on every node, and PORT the head's port.
#
#SBATCH --job-name=mucil-ray
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
set -euo pipefail

if [[ ! ${1:-} =~ ^(learn|predict|sort)$ || -z ${SLURM_JOB_ID:-} ]]; then
  echo "Usage: sbatch [OPTIONS] $0 learn|predict|sort ARGUMENTS..." >&2
  exit 2
fi

export PYTHON=${PYTHON:-python}
port=${PORT:-$((20000 + SLURM_JOB_ID % 10000))}
# Whoever reaches Ray can run code as you. So the job has a token of its own, which is never on a command line.
RAY_AUTH_TOKEN=$("$PYTHON" -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# For Ray's sockets and logs, on each node's own disk. Ray opens its folder to everyone, so that lies in a private one.
private=$(mktemp -u /tmp/rayXXXXXXXX)

address_of() {
  getent ahostsv4 "$1" | awk 'NR == 1 { print $1 }'
}

steps=()
trap 'kill "${steps[@]}" 2>/dev/null; wait' EXIT

# Starts Ray on a node, with the cores that Slurm has given the job there.
start_on() {
  local node=$1
  shift
  # shellcheck disable=SC2016 # The node expands these.
  srun --nodes=1 --ntasks=1 --nodelist="$node" --export=ALL --cpu-bind=none bash -c \
    'mkdir -m 700 "$0" && trap "rm -rf $0" EXIT &&
     "$PYTHON" -m mucil_jax.runtime.ray_start --block --temp-dir="$0/r" --num-cpus="$SLURM_CPUS_ON_NODE" "$@"' \
    "$private" --node-ip-address="$(address_of "$node")" "$@" >&2 &
  steps+=($!)
}

# Waits until a number of nodes have joined, for five minutes at most.
wait_for() {
  timeout 300 "$PYTHON" - "$address" "$1" >&2 <<'PYTHON' || { echo "Ray did not start on $1 nodes." >&2 && exit 1; }
import contextlib, socket, sys, time
import ray

address, count = sys.argv[1:]
while True:
    with contextlib.suppress(OSError), socket.create_connection(address.split(":")):
        break
    time.sleep(1)
ray.init(address, logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(count):
    time.sleep(1)
PYTHON
}

# This script runs on the job's first node, which is therefore the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=$(address_of "${nodes[0]}"):$port
start_on "${nodes[0]}" --head --port="$port"
wait_for 1
for node in "${nodes[@]:1}"; do
  start_on "$node" --address="$address"
done
wait_for "${#nodes[@]}"

"$PYTHON" -c 'import sys; from mucil_jax.cli.commands import main; sys.exit(main())' "$@" --ray="$address"
