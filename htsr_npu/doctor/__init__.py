"""Checks of an environment and a run's settings. None imports torch, verl or vLLM, which may be broken."""

from collections.abc import Collection

from htsr_npu.doctor import (
    additions,
    capacity,
    data,
    literals,
    lora,
    recipes,
    rollout,
    settings,
    sizes,
    software,
    toolkit,
)
from htsr_npu.doctor.situation import Situation
from htsr_npu.finding import Finding

__all__ = ["Finding", "Situation", "examine"]

ENVIRONMENT_CHECKS = (
    software.hardware,
    software.host,
    toolkit.cann,
    toolkit.vllm_build,
    toolkit.compiler,
    software.versions,
    software.modules,
    software.patches,
    software.variables,
)
RUN_CHECKS = (
    settings.keys,
    literals.paths,
    settings.ignored,
    settings.training,
    settings.ascend,
    additions.options,
    recipes.model,
    recipes.online_dpo,
    recipes.separate,
    recipes.megatron,
    rollout.engine,
    rollout.adapter,
    lora.adapters,
    sizes.divisions,
    data.model,
    data.files,
    data.answers,
    capacity.device_memory,
    capacity.host_memory,
    capacity.ray_cpus,
    capacity.disk,
    capacity.shared_memory,
)


def examine(situation: Situation, waived: Collection[str] = (), environment_only: bool = False) -> list[Finding]:
    checks = ENVIRONMENT_CHECKS + (() if environment_only else RUN_CHECKS)
    findings = [finding for check in checks for finding in check(situation)]
    return [finding.waived() if finding.id in waived else finding for finding in findings]
