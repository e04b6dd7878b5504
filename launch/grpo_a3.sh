#!/usr/bin/env bash
# GRPO for Qwen3-VL-8B on an Ascend A3 node: 8 cards of 2 dies, each with 64 GB.
#
#   DATA_DIR=data/sim bash launch/grpo_a3.sh [Hydra overrides]
#
# DRY_RUN=1 prints the settings. docs/training.md lists the other variables.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/accelerator.sh"

PROFILE=a3
: "${DEVICES_PER_NODE:=16}"

launch "$@"
