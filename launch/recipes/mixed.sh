# shellcheck shell=bash
# Exact questions together with those whose labels say only fault or normal.
# htsr.false_alarm_cost says how many missed faults one false alarm is worth.

ALGORITHM+=(
  ++htsr.false_alarm_cost=1
  # Dividing by a group's spread would cancel that cost, and make a last digit count as much as a verdict.
  algorithm.norm_adv_by_std_in_grpo=False
)

# A verdict teaches only if a group's answers differ on it.
ROLLOUT+=(actor_rollout_ref.rollout.temperature=1.0)
