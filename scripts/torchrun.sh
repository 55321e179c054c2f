#!/usr/bin/env bash
# For schedulers other than SLURM. Run this once on each node, and again to resume:
#   NODES=2 NODE=0 PER_NODE=4 HEAD=first-node RUN=runs/big torchrun.sh --config vortex_paper.yaml --config a100.yaml
# RUN must be on a disk that all nodes share.
set -euo pipefail
exec torchrun --nnodes "$NODES" --node-rank "$NODE" --nproc-per-node "$PER_NODE" \
    --master-addr "$HEAD" --master-port "${PORT:-29500}" \
    -m lit_node fit "$@" --run_dir "$RUN" --trainer.num_nodes "$NODES" --trainer.devices "$PER_NODE"
