"""Doctor's checks of a run on Ascend."""

import re

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Findings, error, ok, warning
from htsr_npu.stack.devices.device_kind import (
    MERGE_REMEDY,
    MODEL,
    ROLLOUT,
    CheckedRun,
    DeviceKind,
    torch_cuda_version,
)
from htsr_npu.stack.devices.host import find_in_file, older
from htsr_npu.stack.devices.kinds.ascend.host import cann_file, cann_version, has_npu_card

# From this rank, vllm-ascend uses plain torch operations in place of its LoRA kernels.
ASCEND_KERNEL_RANK = 128


class AscendChecks(DeviceKind):
    """The part of `Ascend` that doctor calls."""

    def check_toolkit(self, run: CheckedRun) -> Findings:
        """Check CANN as a run gets it, once the launcher has sourced its scripts."""
        needed = run.stack.cann
        try:
            environ = run.profile.with_toolkit(run.environ, run.uses_vllm)
        except HtsrError as problem:
            message, _, remedy = str(problem).partition("\n")
            yield error("cann", message, remedy or f"Install CANN {needed}.")
            return
        if not (version := cann_version(environ)):
            remedy = f"Install CANN {needed}, or source its set_env.sh."
            yield error("cann", f"verl reads {cann_file(environ)}, which is missing.", remedy)
        elif older(version, needed):
            yield error("cann", f"CANN {version} is too old for this stack.", f"Install CANN {needed}.")
        else:
            yield ok("cann", f"CANN {version}")

    def check_vllm_build(self, run: CheckedRun) -> Findings:
        # Each build of vllm-ascend has the kernels of one chip, and the published wheel is for A2.
        plugin, needed = run.package("vllm-ascend"), run.profile.vllm_build
        if not (plugin and needed):
            return
        built = find_in_file(plugin.folder / "_build_info.py", r"^__device_type__ = ['\"]_?(\w+)")
        if built and built != needed:
            yield error(
                "vllm-ascend-build",
                f"This vllm-ascend was built for {built}, and does not start on {run.profile.title}.",
                f"Use vllm-ascend's image for {needed}. "
                "Or build vllm-ascend from its source on this machine, as docs/ascend.md says.",
            )

    def check_packages(self, run: CheckedRun) -> Findings:
        reinstall = run.stack.reinstall_remedy
        if torch_cuda_version(run):
            message = "torch_npu does not import beside this CUDA build of torch."
            yield error("torch-build", message, f"{reinstall} --venv DIR")
        for base_name, plugin_name in (("torch", "torch-npu"), ("vllm", "vllm-ascend")):
            base, plugin = run.package(base_name), run.package(plugin_name)
            if base and plugin and base.version.split(".")[:2] != plugin.version.split(".")[:2]:
                message = f"{plugin_name} {plugin.version} does not go with {base_name} {base.version}."
                yield error(f"pair-{plugin_name}", message, reinstall)
        verl = run.package("verl")
        if verl and verl.within("<0.8") and run.package("flash-attn"):
            yield error(
                "flash-attn-stub",
                "A flash_attn module makes vLLM look for kernels that an NPU lacks.",
                "Remove it, or move to verl 0.9.1.",
            )

    def check_variables(self, run: CheckedRun) -> Findings:
        if re.search("[^0-9,]", listing := run.environ.get(self.visible_variable, "")):
            yield warning(
                "visible-devices",
                f"torch_npu reads {listing!r} only up to its first space or letter.",
                "Use digits and commas alone.",
            )

    def check_settings(self, run: CheckedRun) -> Findings:
        if run.get(f"{MODEL}.use_liger"):
            yield error("liger", "Liger's kernels do not run on an NPU.", f"Set {MODEL}.use_liger=False")
        if not run.uses_vllm:
            return
        if "expandable_segments:true" in (run.variable("PYTORCH_NPU_ALLOC_CONF") or "").lower():
            yield error(
                "expandable-segments",
                "vLLM's sleep allocator rejects expandable segments.",
                "Remove PYTORCH_NPU_ALLOC_CONF; verl switches it itself.",
            )
        if run.variable("VLLM_ASCEND_ENABLE_NZ") != "0" or run.get(
            f"{ROLLOUT}.engine_kwargs.vllm.additional_config.weight_nz_mode", 0
        ):
            yield error(
                "nz-format",
                "vLLM cannot wake up with weights in the NZ format.",
                "Leave VLLM_ASCEND_ENABLE_NZ and weight_nz_mode at 0.",
            )
        # verl gives vLLM the first in place of the second.
        queue = (
            "VLLM_ASCEND_TASK_QUEUE_ENABLE" if run.variable("VLLM_ASCEND_TASK_QUEUE_ENABLE") else "TASK_QUEUE_ENABLE"
        )
        for name, value in ((queue, "2"), ("ASCEND_LAUNCH_BLOCKING", "1")):
            if run.variable(name) == value and not run.get(f"{ROLLOUT}.enforce_eager"):
                yield error(
                    "graph-mode",
                    f"{name}={value} does not work with vLLM's graph mode.",
                    f"Unset it, or set {ROLLOUT}.enforce_eager=True",
                )
        for name in ("HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_NPU_SOCKET_PORT_RANGE"):
            if not re.search("auto|[-,]", run.variable(name) or ""):
                yield error(
                    "hccl-ports",
                    f"The trainer and vLLM share each NPU, and {name} gives them one port.",
                    "Set it to a range, or unset it.",
                )
        if run.hardware.renumbered and run.variable("RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES"):
            yield warning(
                "device-ids",
                "verl would take Ray's device ids for local ones, and the visible list does not start at 0.",
                "Unset RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES.",
            )

    def check_lora_in_vllm(self, run: CheckedRun, narrowest_slice: int | None) -> Findings:
        if narrowest_slice and narrowest_slice < run.lora_rank < ASCEND_KERNEL_RANK:
            yield error(
                "lora-slice",
                f"Ascend's LoRA kernels need a rank of at most {narrowest_slice}, this model's narrowest slice.",
                MERGE_REMEDY,
            )
        else:
            yield warning(
                "ascend-adapter",
                "vllm-ascend does not list LoRA for Qwen3-VL as supported, and it can hang with tensor parallelism.",
                MERGE_REMEDY,
            )

    def needs_patch(self, run: CheckedRun, required_for: str | None) -> bool:
        if required_for == "npu-without-card-1":
            return run.uses_vllm and bool(run.hardware.chips) and not has_npu_card(1, run.environ)
        return run.uses_vllm if required_for == "npu" else super().needs_patch(run, required_for)

    def syncs_through_host(self, run: CheckedRun) -> bool:
        return bool(run.hardware.chips) and older(self.driver_version(run.environ), run.stack.ipc_driver)
