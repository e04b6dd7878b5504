# shellcheck shell=bash
# Several turns, with tools. query_rag is offered once htsr.documents or htsr.retrieval_url is set.

DATA+=(
  'htsr.tools=[zoom,analyze_interval,query_rag]'
  htsr.turns=3
  # The tools' descriptions count as prompt, and what they return as response.
  data.max_prompt_length=1536
  data.max_response_length=2560
)

ACTOR+=(actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1)
