#!/usr/bin/env bash
# GRPO for Qwen3-VL-8B on 2 NVIDIA A800s, each with 80 GB.
#
#   DATA_DIR=data/sim bash launch/grpo_a800.sh [Hydra overrides]
#
# DRY_RUN=1 prints the settings. docs/training.md lists the other variables.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/accelerator.sh"

PROFILE=cuda
: "${DEVICES_PER_NODE:=2}"

DATA+=(data.train_batch_size=16)

launch "$@"
