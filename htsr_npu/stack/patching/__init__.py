"""Versioned diffs for the installed verl, EasyR1, vLLM and vllm-ascend. Nothing here imports those packages."""

from htsr_npu.stack.patching.apply import apply_patches, revert_patches
from htsr_npu.stack.patching.packages import Site
from htsr_npu.stack.patching.states import Status, survey, unknown_versions

__all__ = ["Site", "Status", "apply_patches", "revert_patches", "survey", "unknown_versions"]
