"""Huawei's Ascend NPUs: their profiles, their stack, how they are detected, and doctor's checks of them."""

import os
import platform
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Findings, error, ok, warning
from htsr_npu.stack.devices.device_kind import (
    ACCELERATOR_FIELDS,
    ENOUGH_RAY_CPUS,
    MERGE_REMEDY,
    MERGED_WEIGHTS,
    MODEL,
    ROLLOUT,
    AttentionKernel,
    CheckedRun,
    DeviceKind,
    torch_cuda_version,
)
from htsr_npu.stack.devices.host import find_in, find_in_file, older, output_of
from htsr_npu.stack.devices.packages import (
    ACCEPTED_VERSIONS,
    CUDA_LIBRARIES,
    TORCH,
    LockRules,
    Pin,
    Stack,
    Step,
    uv_pip,
)
from htsr_npu.stack.devices.smi import Chip, run_smi

if TYPE_CHECKING:
    import torch

CANN_HOME = "/usr/local/Ascend/ascend-toolkit/latest"
# Each script that sets up CANN, by a variable that it sets.
CANN_SCRIPTS = {
    "ASCEND_HOME_PATH": "/usr/local/Ascend/ascend-toolkit/set_env.sh",
    "ATB_HOME_PATH": "/usr/local/Ascend/nnal/atb/set_env.sh",
}
# vllm-ascend's image for every A3 is built for this one.
A3_SOC = "ascend910_9391"
# From this rank, vllm-ascend uses plain torch operations in place of its LoRA kernels.
ASCEND_KERNEL_RANK = 128
# npu_fusion_attention's causal mode in which the last query sees the last key. It takes this mask for any length.
BOTTOM_RIGHT_CAUSAL, CAUSAL_MASK_SHAPE = 3, (2048, 2048)
VENDOR_STACK = ("torch-npu", "vllm", "vllm-ascend")
# A vendor's builds of these fit each other and CANN, whatever their metadata says.
HELD = (*VENDOR_STACK, *TORCH, "triton", "triton-ascend", "numpy", "fastapi")

_BUS_ID = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d|NA", re.IGNORECASE)
_A2_NAME = re.compile(r"(Ascend)?910B\d\S*|.*A2G.*")
_A3_NAME = re.compile(r"Ascend910_93.*")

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
    ],
}
PROFILES = {"a2": A2, "a3": A2 | {"title": "Ascend A3 NPUs", "script": "grpo_a3", "vllm_build": "A3"}}


class Ascend(DeviceKind):
    """Ascend NPUs. A device is one die, and an A3 card has two."""

    name, verl_vendor = "npu", "huawei"
    detection_order = 10
    smi, visible_variable = "npu-smi", "ASCEND_RT_VISIBLE_DEVICES"
    usual_profile, supported_chips = "a3", "Ascend A2 and A3"
    vendor_packages, torch_plugins = ("torch-npu", "vllm-ascend"), ("torch_npu",)
    supports_torch_compile = False
    has_own_flash_attention = True
    fused_attention_types = ("bfloat16", "float16", "float32")
    host_findings = (*DeviceKind.host_findings, "cann")

    def list_chips(self, environ: Mapping[str, str]) -> list[Chip]:
        return parse_npu_smi(run_smi(self.smi, ("info",), environ))

    def fused_attention(
        self, query_ends: Sequence[int], key_ends: Sequence[int], device: "torch.device"
    ) -> AttentionKernel:
        """It takes the lengths as plain numbers, so nothing is copied to the die."""
        from torch_npu import npu_fusion_attention

        layout = {"actual_seq_qlen": tuple(query_ends), "actual_seq_kvlen": tuple(key_ends), "input_layout": "TND"}
        causal = {"atten_mask": _causal_mask(device), "sparse_mode": BOTTOM_RIGHT_CAUSAL}
        return lambda query, key, value, scale: npu_fusion_attention(
            query, key, value, query.shape[1], scale=scale, **layout, **causal
        )[0]

    def visible_chips(self, listing: str, chips: list[Chip]) -> list[int]:
        # torch_npu stops at the first character that is no digit or comma, a space included.
        dies = super().visible_chips(re.split(r"[^0-9,]", listing)[0], chips)
        if any(first >= second for first, second in pairwise(dies)):
            raise HtsrError(f"List each die once, in ascending order: {','.join(map(str, sorted(set(dies))))}")
        return dies

    def driver_version(self, environ: Mapping[str, str]) -> str:
        return find_in(output_of(self.smi, "info", environ=environ), r"Version:\s*(\d\S*)")

    def stack(self) -> Stack:
        own = {"torch": ">=2.10", "torch-npu": ">=2.10", "vllm": ">=0.19,<0.24", "vllm-ascend": ">=0.19,<0.24"}
        return AscendStack.named(
            "ascend",
            kind=self.name,
            accepts=ACCEPTED_VERSIONS | own,
            glibc="2.34",
            image_python="3.12",
            cann="9.1.0",
            driver="26.0",
            ipc_driver="25.3",
        )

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


class AscendStack(Stack):
    """The stack as the vendor's image builds it, since no resolver accepts it as its packages declare it."""

    image_packages, held_in_image = VENDOR_STACK, HELD
    # On x86-64 the public builds of torch are for CUDA, and torch_npu does not import beside them.
    needs_own_venv = True
    built_from_source: ClassVar[dict[str, str]] = {
        "vllm": "its wheel is for CUDA, so it must be built with VLLM_TARGET_DEVICE=empty",
        "vllm-ascend": "it must be built for the chip, with CANN; the published wheel serves an A2 alone",
    }
    built_for_chip, installed_last = ("vllm-ascend",), ("triton-ascend",)

    def lock_rules(self) -> LockRules:
        return LockRules(
            extra="modelscope",
            # vLLM is built for no device, which takes these tools.
            requirements=("vllm", "vllm-ascend", "setuptools>=77.0.3,<81", "setuptools-rust"),
            requirement_files=("launch/verl-requirements.txt",),
            # vLLM's wheel names another torch, and an OpenCV that needs numpy 2.
            overrides=("torch", "torchvision", "torchaudio==2.10.0", "opencv-python-headless"),
            excludes=(
                # CUDA kernels that only vLLM's wheel asks for.
                *("fastsafetensors", "flashinfer-cubin", "flashinfer-python", "humming-kernels", "quack-kernels"),
                *("nvidia-cudnn-frontend", "nvidia-cutlass-dsl", "tilelang", "tokenspeed-mla"),
                # A speculative decoder that we never turn on, and that has no wheel.
                "arctic-inference",
                # Its folder belongs to triton-ascend.
                "triton",
            ),
            # verl asks for numpy 2, and triton-ascend is only on Huawei's index.
            unresolved=("verl", "triton-ascend"),
            # On x86-64, the CPU build of torch is installed, which needs none of the CUDA build's libraries.
            dropped_prefixes=CUDA_LIBRARIES,
        )

    def check_host(self, driver: str) -> list[str]:
        if not (cann := cann_version()):
            raise HtsrError(f"{cann_file()} is missing. Install CANN {self.cann}, or source its set_env.sh.")
        if older(cann, self.cann):
            raise HtsrError(f"CANN is {cann}, and this stack needs {self.cann}. Upgrade it, or use the vendor's image.")
        return []

    def chip_to_build_for(self) -> str:
        """vllm-ascend's SOC_VERSION, or nothing where its published wheel serves: that has an A2's kernels alone."""
        if stated := os.environ.get("SOC_VERSION", "").strip().lower():
            return "" if "910b" in stated else stated
        listing = output_of("npu-smi", "info")
        return A3_SOC if "Ascend910_93" in listing or ("Phy-ID" in listing and "Ascend910 " in listing) else ""

    def install_steps(self, install: list[str], extras: list[str], venv: Path, for_driver: list[str]) -> list[Step]:
        # Nothing is resolved, since these packages' own lists contradict each other. The lock has all that they need.
        install = [*install, "--no-deps"]
        later = (*self.built_from_source, *self.installed_last)
        pins = [pin for pin in self.locked("dev" in extras) if pin.name not in later]
        cpu_torch = ["--torch-backend=cpu"] if platform.machine() == "x86_64" else []
        libraries = [*install, *cpu_torch, "-r", "/dev/stdin", "-e", "."]
        vllm, plugin = (name + self.pins[name] for name in ("vllm", "vllm-ascend"))
        # uv's cache does not know which device a build was for.
        build = [*install, "--no-build-isolation", "--no-cache", "--reinstall", "--no-binary", ":all:"]
        if chip := self.chip_to_build_for():
            with_cmake = f"{venv / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
            variables = {"SOC_VERSION": chip, "PATH": with_cmake}
            plugin_step = Step(f"vllm-ascend, built for {chip}", with_cann([*build, plugin]), variables)
        else:
            title = "vllm-ascend as published, for an A2; SOC_VERSION names another chip"
            plugin_step = Step(title, [*install, "--reinstall", plugin])
        # The build imports torch, which would load torch_npu, which needs CANN.
        no_device = {"VLLM_TARGET_DEVICE": "empty", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
        return [
            Step(f"htsr-npu, torch, verl and the rest of {self.lock}", libraries, pins=pins),
            Step("vLLM from source, since its wheel is for CUDA", [*build, vllm], no_device),
            plugin_step,
            *self.triton_steps(venv),
        ]

    def triton_steps(self, venv: Path) -> list[Step]:
        """Install triton-ascend. It writes the same folder as triton, so only it may be there, and whole."""
        install = [*uv_pip(venv), "--no-deps", f"triton-ascend{self.pins['triton-ascend']}"]
        return [
            Step("no other triton", [*uv_pip(venv, "uninstall"), "--quiet", "triton", "triton-ascend"]),
            Step("triton-ascend, which is only on Huawei's index", install),
        ]

    def build_for(self, pin: Pin, architecture: str) -> Pin:
        return replace(pin, version=f"{pin.version}+cpu") if architecture == "x86_64" and pin.name in TORCH else pin

    def other_index(self, pin: Pin) -> str:
        if pin.version.endswith("+cpu"):
            return "PyTorch's index of CPU builds"
        return "Huawei's index" if pin.name == "triton-ascend" else ""

    def last_offline_steps(self, venv: Path) -> list[Step]:
        remove, add = self.triton_steps(venv)
        return [remove, replace(add, title="triton-ascend", command=[*add.command, "--no-index"])]


def parse_npu_smi(output: str) -> list[Chip]:
    """Read the dies from `npu-smi info`. Each takes two rows: its name, then its bus id and memory."""
    has_physical_ids = "Phy-ID" in output
    rows = [
        [cell.strip() for cell in line.strip().strip("|").split("|")] for line in output.splitlines() if "|" in line
    ]
    chips = []
    for above, row in pairwise(rows):
        card = re.fullmatch(r"\d+\s+(\S+)", above[0])
        # The rows of processes have no bus id.
        if card and len(row) >= 3 and _BUS_ID.fullmatch(row[1]):
            totals = re.findall(r"/\s*(\d+)", row[-1])
            chips.append(Chip(card[1], _family(card[1], has_physical_ids), max(map(int, totals), default=None)))
    return chips


@cache
def _causal_mask(device: "torch.device") -> "torch.Tensor":
    import torch

    return torch.ones(CAUSAL_MASK_SHAPE, dtype=torch.bool).triu(1).to(device)


def _family(name: str, has_physical_ids: bool) -> str | None:
    if _A3_NAME.fullmatch(name) or (name == "Ascend910" and has_physical_ids):
        return "a3"
    # A bare 910B is the first generation, with 32 GB.
    return "a2" if _A2_NAME.fullmatch(name) else None


def has_npu_card(card: int, environ: Mapping[str, str] = os.environ) -> bool:
    """Whether npu-smi knows the card, which is what verl asks as its rollout starts."""
    return "Software Version" in output_of("npu-smi", "info", "-t", "board", "-i", str(card), environ=environ)


def cann_file(environ: Mapping[str, str] = os.environ) -> Path:
    """The file that verl reads CANN's version from, and fails without."""
    home = Path(environ.get("ASCEND_HOME_PATH", CANN_HOME))
    return home / f"{platform.machine()}-linux" / "ascend_toolkit_install.info"


def cann_version(environ: Mapping[str, str] = os.environ) -> str:
    return find_in_file(cann_file(environ), r"^version=(\S+)")


def with_cann(command: list[str]) -> list[str]:
    """A command that runs `command` after those of CANN's scripts that the shell has not sourced."""
    scripts = [path for variable, path in CANN_SCRIPTS.items() if variable not in os.environ and Path(path).is_file()]
    # A sourced script inherits the arguments, and CANN's reject any that they do not know.
    line = " && ".join([*(f"source {shlex.quote(path)}" for path in scripts), f"exec {shlex.join(command)}"])
    return ["bash", "-c", line] if scripts else command


KIND = Ascend()
