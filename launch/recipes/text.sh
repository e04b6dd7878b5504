# shellcheck shell=bash
# GRPO for a language model, on questions in plain text.

: "${MODEL_PATH:=$TEXT_MODEL}"

# A text model has no tower, and peft rejects a pattern that matches nothing.
MODEL+=(actor_rollout_ref.model.exclude_modules=null)
