"""Register with verl, in every process of a run."""

# ruff: noqa: F401, I001
# The platform comes first: verl's other modules look it up as they are imported.
import htsr_npu.verl_ext.cpu_platform
import htsr_npu.verl_ext.compat
import htsr_npu.verl_ext.rendezvous
import htsr_npu.verl_ext.engine
import htsr_npu.verl_ext.rollout
import htsr_npu.verl_ext.agent_loop
import htsr_npu.verl_ext.trainer
import htsr_npu.verl_ext.tool_loop
import htsr_npu.verl_ext.reward_manager
import htsr_npu.verl_ext.critic
import htsr_npu.verl_ext.online_dpo
import htsr_npu.verl_ext.gloo_transport
