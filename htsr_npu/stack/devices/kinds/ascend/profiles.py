"""The defaults, variables and verl settings of a run on an A2 or an A3."""

import os
import platform

from htsr_npu.stack.devices.device_kind import (
    ACCELERATOR_FIELDS,
    ENOUGH_RAY_CPUS,
    MERGED_WEIGHTS,
)

# On ARM, vllm-ascend binds its threads to cores. Where it may, as root outside a container, it then also stops the
# host's irqbalance and moves interrupts, and never undoes either.
BINDING_CHANGES_HOST = platform.machine() == "aarch64" and os.access("/proc/irq", os.W_OK)
NO_BINDING_IN_SERVER = '--additional-config={"enable_cpu_binding":false}'
NO_BINDING_IN_ROLLOUT = "++actor_rollout_ref.rollout.engine_kwargs.vllm.additional_config.enable_cpu_binding=False"

A2 = {
    **ACCELERATOR_FIELDS,
    "kind": "npu",
    "title": "Ascend A2 NPUs (910B1 to 910B4)",
    "script": "grpo_a2",
    "backend": "hccl",
    "memory_gib": 64,
    "megatron_modules": ["megatron", "mbridge", "mindspeed"],
    "vllm_build": "A2",
    "compilers": ["g++", "clang++"],
    "server_arguments": [
        "--mm-processor-cache-gb=0",
        '--compilation-config={"cudagraph_mode":"FULL_DECODE_ONLY","cudagraph_capture_sizes":[1,2,4,8,16,32,64]}',
        *([NO_BINDING_IN_SERVER] if BINDING_CHANGES_HOST else []),
    ],
    # Graph capture refuses 2, which guides to training on Ascend recommend.
    "server_env": {"TASK_QUEUE_ENABLE": "1"},
    "source": ["ascend-toolkit/set_env.sh", "nnal/atb/set_env.sh"],
    "source_root": "/usr/local/Ascend",
    "root_variable": "HTSR_ASCEND_ROOT",
    "vllm_scripts": {"nnal/atb/set_env.sh": "ATB_HOME_PATH"},
    "toolkit_variable": "ASCEND_HOME_PATH",
    "ray_resource": "NPU",
    "interface_variables": ["HCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"],
    "forwarded": ["HCCL_", "VLLM_ASCEND_"],
    "cluster_env": {"HCCL_CONNECT_TIMEOUT": "3600", "HCCL_EXEC_TIMEOUT": "3600"},
    "env": {
        # vLLM cannot wake up with weights in the NZ format.
        "VLLM_ASCEND_ENABLE_NZ": "0",
    },
    "tunable_env": {
        "HCCL_CONNECT_TIMEOUT": "1500",
        # The trainer and vLLM share each die, so each needs ports of its own.
        "HCCL_HOST_SOCKET_PORT_RANGE": "60000-60050",
        "HCCL_NPU_SOCKET_PORT_RANGE": "61000-61050",
        # Graph mode does not work with 2.
        "TASK_QUEUE_ENABLE": "1",
    },
    # With this set, verl takes Ray's device id for a local index.
    "unlisted_env": {"RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES": "1"},
    # vLLM's sleep allocator rejects expandable segments, and its graph mode rejects blocking launches.
    "unset": ["PYTORCH_NPU_ALLOC_CONF", "ASCEND_LAUNCH_BLOCKING"],
    # verl's defaults, since transformers has its own flash attention for an NPU.
    "model_settings": {},
    "engine_settings": {"use_torch_compile": False},
    "overrides": [
        ENOUGH_RAY_CPUS,
        "actor_rollout_ref.actor.use_torch_compile=False",
        # vllm-ascend does not list LoRA for Qwen3-VL as supported, so vLLM gets merged weights.
        MERGED_WEIGHTS,
        "++actor_rollout_ref.rollout.engine_kwargs.vllm.mm_processor_cache_gb=0",
        "++actor_rollout_ref.rollout.engine_kwargs.vllm.additional_config.weight_nz_mode=0",
        # One graph for each size. verl's default also captures each layer at each of 35 sizes.
        "++actor_rollout_ref.rollout.engine_kwargs.vllm.compilation_config.cudagraph_mode=FULL_DECODE_ONLY",
        # Our scripts give a die up to 64 answers. The larger sizes are for fewer dies, and for validation.
        "actor_rollout_ref.rollout.cudagraph_capture_sizes=[1,2,4,8,16,32,48,64,128,256]",
        *([NO_BINDING_IN_ROLLOUT] if BINDING_CHANGES_HOST else []),
    ],
}
PROFILES = {"a2": A2, "a3": A2 | {"title": "Ascend A3 NPUs", "script": "grpo_a3", "vllm_build": "A3"}}
