#!/usr/bin/env bash
# From a fresh clone to a trained model, on a CPU: install, simulate, warm-start, GRPO, merge.
#
#   bash launch/quickstart.sh [Hydra overrides for GRPO]
#
# Everything goes into RUN_DIR (runs/quickstart). Run it again after a failure: finished stages are kept.
# DATA_DIR replaces the simulated data, and WARM_STEPS sets the length of the warm start.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/python.sh"

out=${RUN_DIR:-runs/quickstart}
data=${DATA_DIR:-$out/data}
grpo_steps=trainer.total_training_steps=5
export HTSR_DEVICE=cpu

htsr() { "$HTSR_PYTHON" -m htsr_npu "$@"; }
stage() { printf '\n== %s (%d min so far)\n' "$1" $((SECONDS / 60)) >&2; }

[[ ${DRY_RUN:-0} == 0 ]] || exec bash "$LAUNCH_DIR/grpo_cpu.sh" "$grpo_steps" "$@"

stage "1/5 Install"
# From a wheel there is no repository to install, and `htsr-npu launch` has set HTSR_PYTHON.
if [[ -z ${HTSR_PYTHON:-} ]]; then
  bash "$LAUNCH_DIR/install.sh" cpu
  export HTSR_PYTHON=$REPOSITORY/.venv/bin/python
fi

stage "2/5 Simulate a pump"
# A task that a model of 256M parameters can learn in minutes: when a fault happens, on three channels.
[[ -n ${DATA_DIR:-} || -d $data ]] ||
  htsr data simulate --out "$data" --series 240 --seed 0 --machine pump --level L2 --language en --brief \
    --channel motor_current --channel pressure --channel flow_rate --length 1000 --max-events 1 --shutdowns 0

stage "3/5 Warm start"
[[ -d $out/warm ]] ||
  htsr warm-start --data "$data" --out "$out/warm" --steps "${WARM_STEPS:-120}" ${MODEL_PATH:+--model "$MODEL_PATH"}

stage "4/5 GRPO"
if [[ ! -f $out/result.txt ]]; then
  [[ ! -d $out/grpo ]] || mv "$out/grpo" "$out/grpo-unfinished-$(date +%s)"
  DATA_DIR=$data MODEL_PATH=$out/warm RUN_DIR=$out/grpo \
    bash "$LAUNCH_DIR/grpo_cpu.sh" "$grpo_steps" "$@" >"$out/result.partial"
  mv "$out/result.partial" "$out/result.txt"
fi

stage "5/5 Merge"
[[ -d $out/model ]] || htsr merge "$out/grpo" --out "$out/model"

stage "Done: the model is in $out/model"
cat "$out/result.txt"
