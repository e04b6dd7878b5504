"""The CPU, which every machine has. Its platform for verl is in `verl_ext/cpu`."""

import platform
from collections.abc import Mapping

from htsr_npu._base.finding import Findings, error
from htsr_npu.stack.devices.device_kind import ACTOR, CheckedRun, DeviceKind
from htsr_npu.stack.devices.packages import ACCEPTED_VERSIONS, Stack
from htsr_npu.stack.devices.smi import Chip

PROFILES = {
    "cpu": {
        "kind": "cpu",
        "title": "a CPU",
        "script": "grpo_cpu",
        "backend": "gloo",
        "model": "HuggingFaceTB/SmolVLM-256M-Instruct",
        # Without AMX or AVX512-BF16, bfloat16 is emulated and several times slower.
        "dtype": "float32",
        "warm_start_rate": 2e-3,
        "server": "transformers",
        "ranks_share_device": True,
        "fork_workers": True,
        "tunable_env": {
            "OMP_NUM_THREADS": "{threads}",
            # Without the first three, holes between freed tensors take a gigabyte of the trainer's heap. The others
            # keep freed memory for the next tensor, which glibc does only in its main arena.
            "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:"
            "glibc.malloc.arena_max=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=2000000000",
            "TQ_NUM_THREADS": "1",
            "RAY_worker_niceness": "0",
            # Nothing reads them, and they take a tenth of a core.
            "RAY_enable_metrics_collection": "0",
        },
        # Ray compares this list with the ranks that we declare as GPUs.
        "unset": ["CUDA_VISIBLE_DEVICES"],
        "model_settings": {
            "override_config.attn_implementation": "sdpa",
            "use_remove_padding": False,
            "enable_gradient_checkpointing": False,
        },
        "engine_settings": {"use_torch_compile": False, "mixed_precision.param_dtype": "fp32"},
        "overrides": [
            "actor_rollout_ref.actor.use_torch_compile=False",
            # verl places ranks only on the GPU and NPU resources.
            "++ray_kwargs.ray_init.num_gpus=10",
            "ray_kwargs.ray_init.num_cpus=32",
            "++ray_kwargs.ray_init.object_store_memory=1000000000",
        ],
    }
}


class Cpu(DeviceKind):
    """The host as one device, which all ranks share."""

    name = verl_vendor = "cpu"
    # It is always found, so it comes last.
    detection_order = 100
    is_accelerator = False

    def list_chips(self, environ: Mapping[str, str]) -> list[Chip]:
        # It needs psutil, which the installer does not have.
        from htsr_npu.stack.devices.limits import usable_memory

        return [Chip(f"{platform.machine()} CPU", "cpu", usable_memory() >> 20)]

    def stack(self) -> Stack:
        return Stack.named("cpu", kind=self.name, accepts=dict(ACCEPTED_VERSIONS))

    def check_settings(self, run: CheckedRun) -> Findings:
        if run.get(f"{ACTOR}.strategy") != "fsdp2":
            yield error(
                "strategy",
                "On a CPU only FSDP2 runs: Megatron and FSDP need an accelerator.",
                f"Set {ACTOR}.strategy=fsdp2, and drop RECIPE=megatron.",
            )


KIND = Cpu()
