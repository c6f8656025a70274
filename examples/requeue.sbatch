#!/usr/bin/env bash
# Evaluates on a pre-emptible partition: sbatch examples/requeue.sbatch --suite calvin --policy udvla
#SBATCH --gpus=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60

# SLURM requeues a pre-empted job by itself, under the same id. At the time limit it does not, so
# this script asks a minute before.
udvla-bench run --gpus "$SLURM_GPUS_ON_NODE" --out "runs/slurm-$SLURM_JOB_ID" "$@" &
run=$!
trap 'kill -TERM "$run"; wait "$run"; scontrol requeue "$SLURM_JOB_ID"' USR1
trap 'kill -TERM "$run"; wait "$run"' TERM
wait "$run"
