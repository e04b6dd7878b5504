#!/usr/bin/env bash
# From a fresh clone to a trained model, on a CPU: install, simulate, warm-start, GRPO, merge, evaluate, analyze.
#
#   bash launch/quickstart.sh [Hydra overrides for GRPO]
#
# Everything goes into RUN_DIR (runs/quickstart). Run it again after a failure: finished stages are kept.
# DATA_DIR replaces the simulated data, and WARM_STEPS sets the length of the warm start.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/python.sh"

out=${RUN_DIR:-runs/quickstart}
data=${DATA_DIR:-$out/data}
grpo_settings=(trainer.total_training_steps=18 trainer.total_epochs=3 data.val_max_samples=8)
export HTSR_DEVICE=cpu HTSR_TOWER_CACHE=${HTSR_TOWER_CACHE:-$out/towers}
warm_settings=(data.val_max_samples=4 trainer.test_freq=-1)
if [[ -z ${DATA_DIR:-} ]]; then
  # A new plot takes a CPU three times as long as one that it has seen, so each stage keeps to a few.
  warm_settings+=(data.train_max_samples=64)
  grpo_settings+=(data.train_max_samples=64)
fi
if [[ -z ${DATA_DIR:-} && -z ${RECIPE:-} ]]; then
  # It leaves room only for brief answers.
  export RECIPE=localise
  grpo_settings+=(
    # Two series in three have a fault. At equal costs, GRPO would learn to call a planned stop one too.
    htsr.false_alarm_cost=2
    # One step can tip every verdict, so start gently, forget old gradients soon, and keep sampling both verdicts.
    actor_rollout_ref.actor.optim.lr_warmup_steps=3
    'actor_rollout_ref.actor.optim.betas=[0.7,0.999]'
    actor_rollout_ref.rollout.temperature=0.7
    # There is time to validate on only a few questions, which would show noise. The test below is paired.
    trainer.val_before_train=False trainer.test_freq=-1
  )
fi
if grep -qE 'avx512_bf16|amx_bf16' /proc/cpuinfo; then
  export HTSR_DTYPE=${HTSR_DTYPE:-bfloat16}
fi
# The models are scored here, whatever services the shell names.
unset VLM_BASE_URL VLM_API_KEY JUDGE_BASE_URL JUDGE_API_KEY JUDGE_MODEL EMBEDDING_BASE_URL

htsr() { "$HTSR_PYTHON" -m htsr_npu "$@"; }
stage() { printf '\n== %s (%d min so far)\n' "$1" $((SECONDS / 60)) >&2; }

[[ ${DRY_RUN:-0} == 0 ]] || exec bash "$LAUNCH_DIR/grpo_cpu.sh" "${grpo_settings[@]}" "$@"

stage "1/7 Install"
# From a wheel there is no repository to install, and `htsr-npu launch` has set HTSR_PYTHON.
if [[ -z ${HTSR_PYTHON:-} ]]; then
  bash "$LAUNCH_DIR/install.sh" cpu
  export HTSR_PYTHON=$REPOSITORY/.venv/bin/python
fi

stage "2/7 Simulate a pump"
# A task that a model of 256M parameters can learn in minutes: when a fault happens, and that a planned stop is none.
[[ -n ${DATA_DIR:-} || -d $data ]] ||
  htsr data simulate --out "$data" --series 600 --seed 0 --machine pump --level L2 --language en --brief \
    --channel motor_current --channel pressure --channel flow_rate --length 1000 --max-events 1 --shutdowns 0.5

stage "3/7 Warm start, for the answer's format"
[[ -d $out/warm ]] ||
  htsr warm-start --data "$data" --out "$out/warm" --steps "${WARM_STEPS:-16}" ${MODEL_PATH:+--model "$MODEL_PATH"} \
    "${warm_settings[@]}"

stage "4/7 GRPO"
if [[ ! -f $out/result.txt ]]; then
  DATA_DIR=$data MODEL_PATH=$out/warm RUN_DIR=$out/grpo \
    bash "$LAUNCH_DIR/grpo_cpu.sh" "${grpo_settings[@]}" "$@" >"$out/result.partial"
  mv "$out/result.partial" "$out/result.txt"
fi
htsr report "$out/grpo" --out "$out/report.html" >&2

stage "5/7 Merge"
[[ -d $out/model ]] || htsr merge "$out/grpo" --out "$out/model"

stage "6/7 Evaluate, before and after GRPO"
split="test"
[[ -f $data/test.parquet ]] || split="val"
table=$(htsr evaluate --models "$out/warm" "$out/model" --data-dir "$data" --split "$split" --limit 60 \
  --results-dir "$out/results")

stage "7/7 Analyze a series that training did not see"
# A dataset made elsewhere has no readings. An unusable answer is a result too, and the page shows it.
answers=("$out"/results/*model/predictions.jsonl)
series=$("$HTSR_PYTHON" -c 'import json; print(json.loads(input())["id"])' <"${answers[0]}")
if [[ -f $data/series/$series.parquet ]]; then
  htsr analyze "$data/series/$series.parquet" --model "$out/model" --out "$out/analysis.html" ||
    [[ -f $out/analysis.html ]]
fi

stage "Done: the model is in $out/model"
cat "$out/result.txt"
echo "$table"
