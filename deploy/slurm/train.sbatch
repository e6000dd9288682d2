#!/bin/bash
# A torchrun job with every rank watched. It needs no root and no daemon.
#   sbatch train.sbatch train.py --epochs 3
#   rankscope why --data rankscope-JOBID      # from the login node, during the job or after it
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
##SBATCH --gpus-per-node=8
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# The first node hosts the coordinator. Every node must see the same ~/.config/rankscope/key.
srun rankscope run --coordinator auto --data "rankscope-$SLURM_JOB_ID" -- \
    torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${RANKS_PER_NODE:-gpu}" \
    --rdzv-backend c10d --rdzv-endpoint "$head:29500" --rdzv-id "$SLURM_JOB_ID" "$@"
