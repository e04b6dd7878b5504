# shellcheck shell=bash
# Put the LoRA adapter on the vision tower too. Its features can then no longer be kept from step to step.

MODEL+=(actor_rollout_ref.model.exclude_modules=null)
