#!/usr/bin/env bash
# One run as several processes on this machine, which talk over loopback.
#
#   launch/local.sh PROCESSES --config=cifar20_cpu --workdir=runs/first
#
# GPUS_EACH gives each process that many GPUs. On a CPU, JAX_NUM_CPU_DEVICES sets each process's number of devices.
# PYTHON (default: python) and PORT (default: a free one) may be set too.
# It has run with two processes on a CPU.
set -euo pipefail

if ! [[ ${1:-} =~ ^[1-9][0-9]*$ ]]; then
  echo "Usage: $0 PROCESSES --config=CONFIG [FLAG...]" >&2
  exit 2
fi
processes=$1
shift
python=${PYTHON:-python}
port=${PORT:-$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')}
export MUCIL_COORDINATOR=127.0.0.1:$port MUCIL_NUM_PROCESSES=$processes

pids=()
# Pass a stop on to the processes, so that each saves its work and exits.
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' TERM INT
for ((id = 0; id < processes; id++)); do
  (
    if [[ -n ${GPUS_EACH:-} ]]; then
      JAX_LOCAL_DEVICE_IDS=$(seq $((id * GPUS_EACH)) $(((id + 1) * GPUS_EACH - 1)) | paste -sd, -)
      export JAX_LOCAL_DEVICE_IDS
    fi
    MUCIL_PROCESS_ID=$id exec "$python" -m mucil_jax.main --distributed "$@"
  ) &
  pids+=($!)
done

# A process that fails leaves the others waiting for it, so they are ended.
status=0
while [[ -n $(jobs -pr) ]]; do
  for pid in "${pids[@]}"; do
    if ((status == 0)) && ! kill -0 "$pid" 2>/dev/null; then
      wait "$pid" || status=$?
      deadline=$((SECONDS + 20))
    fi
  done
  if ((status != 0 && SECONDS > deadline)); then
    jobs -pr | xargs kill -KILL 2>/dev/null || true
  fi
  sleep 0.2 || true
done
for pid in "${pids[@]}"; do
  ((status != 0)) || wait "$pid" || status=$?
done
exit "$status"
