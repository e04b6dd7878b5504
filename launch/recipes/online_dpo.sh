# shellcheck shell=bash
# Online DPO: a question's answers are paired by their rewards, best with worst.

ACTOR+=(
  htsr.dpo_beta=0.1
  actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-sum
  # With a weight of 0, this only makes verl compute the reference's log-probabilities.
  actor_rollout_ref.actor.use_kl_loss=True
  actor_rollout_ref.actor.kl_loss_coef=0
)

ROLLOUT+=(actor_rollout_ref.rollout.n=4)
TRAINER+=(trainer.v1.trainer_mode=online_dpo)
