#!/usr/bin/env bash
# Run a launch command on every node of a Slurm job. Submitting it again resumes the run.
#
#   export DATA_DIR=/shared/data RUN_DIR=/shared/run
#   sbatch --nodes=2 --gpus-per-node=8 --time=24:00:00 launch/slurm.sbatch bash launch/grpo_h100.sh [Hydra overrides]
#
#SBATCH --job-name=htsr-npu
#SBATCH --ntasks-per-node=1 --exclusive --mem=0
#SBATCH --requeue --open-mode=append
# The warning of the time limit must leave time for a step and a save. B: sends it to this shell alone. Otherwise it
# reaches every process of the job, and Ray's end before they have saved.
#SBATCH --signal=B:USR1@900
set -euo pipefail

refuse() {
  echo "error: $1" >&2
  exit 2
}

[[ -n ${SLURM_JOB_ID:-} && $# -gt 0 ]] || refuse "Submit this as: sbatch [OPTIONS] slurm.sbatch LAUNCH_COMMAND..."
[[ -n ${RUN_DIR:-} ]] || refuse "RUN_DIR is not set, so no later job could resume this one. Name a folder that all nodes share."

export NNODES=$SLURM_JOB_NUM_NODES
if ((NNODES > 1)); then
  # This node's address as the next one sees it. Its own name may mean loopback here.
  MASTER_ADDR=$(srun --nodes=1 --ntasks=1 --relative=1 printenv SLURM_LAUNCH_NODE_IPADDR)
  export MASTER_ADDR
fi

trap 'touch -- "$RUN_DIR/stop" || true' USR1
# In the background, since bash runs no trap while it waits for a command in the foreground.
# shellcheck disable=SC2016  # Each node expands them.
srun --cpu-bind=none bash -c 'NODE_RANK=$SLURM_NODEID exec "$@"' node "$@" &
nodes=$!
# A warning interrupts the wait.
while kill -0 "$nodes" 2>/dev/null; do
  wait "$nodes" || true
done
wait "$nodes"
