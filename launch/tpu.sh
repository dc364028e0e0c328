#!/usr/bin/env bash
# One run on every worker of a Cloud TPU VM that exists already. Run it on your own machine, in a checkout.
#
#   launch/tpu.sh NAME ZONE install
#   launch/tpu.sh NAME ZONE run --config=cifar100 --config.train.precision=bfloat16 --workdir=runs/cifar
#   launch/tpu.sh NAME ZONE results runs/cifar
#
# `install` copies the last commit, and needs Python 3.11 or later on the workers (TPU_PYTHON; default: python3).
# Paths in flags are paths on the workers. The workers need no common disk: only host 0 holds the workdir.
# It has run only with a stand-in for `gcloud`.
set -euo pipefail

if (($# < 3)); then
  echo "Usage: $0 NAME ZONE install | run FLAG... | results WORKDIR" >&2
  exit 2
fi
name=$1 zone=$2 action=$3
shift 3

on_workers() {
  gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker="$1" --command="$2"
}

case $action in
  install)
    folder=$(mktemp -d)
    trap 'rm -r "$folder"' EXIT
    git -C "$(dirname "$0")/.." archive --prefix=mucil/ --output="$folder/mucil.tar.gz" HEAD
    gcloud compute tpus tpu-vm scp "$folder/mucil.tar.gz" "$name:" --zone="$zone" --worker=all
    on_workers all "$(printf %q "${TPU_PYTHON:-python3}") -m venv mucil-env && mucil-env/bin/pip install './mucil.tar.gz[tpu]'"
    ;;
  run)
    on_workers all "mucil-env/bin/python -m mucil_jax.main --distributed $(printf '%q ' "$@")"
    ;;
  results)
    # JAX numbers the workers in its own way, so any of them may have been host 0.
    results=$(printf %q "${1:?Name the workdir.}/results.json")
    on_workers all "if [ -f $results ]; then hostname >&2; cat $results; fi"
    ;;
  *)
    echo "Unknown action '$action'. Choose install, run or results." >&2
    exit 2
    ;;
esac
